"""Which submitted task is yet to produce which file."""

import bisect
import os
from collections.abc import Hashable, Iterator
from operator import attrgetter

from vinecache.taskvine.file import File, MinitaskFile, PathFile
from vinecache.taskvine.job import Job
from vinecache.taskvine.plan import Mount

_number = attrgetter("number")


def files_read(mounts: list[Mount]) -> Iterator[File]:
    for mount in mounts:
        if isinstance(mount.file, MinitaskFile):
            yield from files_read(mount.file.plan.inputs)
        else:
            yield mount.file


class Producers:
    def __init__(self) -> None:
        self._jobs: dict[Hashable, list[Job]] = {}  # Each in order of submission.
        self._first: dict[Hashable, int] = {}  # The number of the first ever.

    def add(self, job: Job) -> None:
        for mount in job.plan.outputs:
            self._jobs.setdefault(mount.file.place, []).append(job)
            if not mount.file.internal:
                self._first.setdefault(mount.file.place, job.number)

    def remove(self, job: Job) -> None:
        for mount in job.plan.outputs:
            place = mount.file.place
            jobs = self._jobs[place]
            del jobs[bisect.bisect_left(jobs, job.number, key=_number)]
            if not jobs:
                del self._jobs[place]

    def blocker(self, job: Job, inputs: list[Mount]) -> Job | None:
        """A job that must finish before this one can name its inputs."""
        if not self._jobs or job.impatient or not job.number:
            return None
        for file in files_read(inputs):
            jobs = self._jobs.get(file.place) or self._around(file)
            if not jobs:
                continue
            earlier = bisect.bisect_left(jobs, job.number, key=_number)
            if earlier:
                return jobs[earlier - 1]
            # A later task may be the file's maker, unless it only updates what is there.
            made_before = self._first.get(file.place, job.number + 1) <= job.number
            updates = any(read.place == file.place for read in files_read(jobs[0].plan.inputs))
            if not (made_before or updates or jobs[0] is job):
                return jobs[0]
        return None

    def _around(self, file: File) -> list[Job] | None:
        """The producers of a directory that the file lies in."""
        if isinstance(file, PathFile) and not file.internal:
            folder = file.place
            while len(folder := os.path.dirname(folder)) > 2:
                if folder in self._jobs:
                    return self._jobs[folder]
        return None
