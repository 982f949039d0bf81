"""Which submitted task is yet to produce which file."""

import bisect
from collections.abc import Hashable, Iterator
from operator import attrgetter

from vinecache.errors import VinecacheError
from vinecache.taskvine.file import File, MinitaskFile, PathFile, Signature, signature_at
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
        self._first: dict[str, int] = {}  # For each path, the number of its first producer.
        self._latest = 0
        # Paths that a producer left as they were: the cause, what is there, and the last job then.
        self.failed: dict[str, tuple[str, Signature | None, int]] = {}

    def add(self, job: Job) -> None:
        self._latest = job.number
        for file, *_ in job.plan.outputs:
            self._jobs.setdefault(file.place, []).append(job)
            file.first_producer = file.first_producer or job.number
            if isinstance(file, PathFile) and not file.internal:
                self._first.setdefault(file.place, job.number)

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
        for file in files_read(inputs[::-1]):  # The last is likely to be ready last.
            jobs = self._jobs.get(file.place) or self._around(file)
            if not jobs:
                continue
            earlier = bisect.bisect_left(jobs, job.number, key=_number)
            if earlier:
                return jobs[earlier - 1]
            # A later task may be the file's maker, unless it only updates what is there.
            first = self._first.get(file.place) if isinstance(file, PathFile) else None
            made_before = 0 < (first or file.first_producer) <= job.number
            updates = any(read.place == file.place for read in files_read(jobs[0].plan.inputs))
            if not (made_before or updates or jobs[0] is job):
                return jobs[0]
        return None

    def _around(self, file: File) -> list[Job] | None:
        """The producers of a directory that the file lies in."""
        return next((self._jobs[place] for place in _places(file) if place in self._jobs), None)

    def left_none(self, job: Job, mount: Mount, why: str) -> None:
        """What lies at the output's path is not this job's result, so no consumer gets it."""
        file = mount.file
        if job.remakes or any(read.place == file.place for read in files_read(job.plan.inputs)):
            return
        left = signature_at(file.path) if isinstance(file, PathFile) else None
        file.unmade = f"{file.label}: {why}", left
        if isinstance(file, PathFile) and left:
            self.failed[file.place] = *file.unmade, self._latest

    def check(self, job: Job) -> None:
        """The same for other declarations, if the job was submitted before the failure."""
        for file in files_read(job.plan.inputs):
            for place in filter(self.failed.__contains__, _places(file)):
                cause, left, latest = self.failed[place]
                if 0 < job.number <= latest and signature_at(place) == left:
                    raise VinecacheError(cause)


def _places(file: File) -> Iterator[str]:
    """A user's path, and the directories that it lies in."""
    if isinstance(file, PathFile) and not file.internal:
        place = file.place
        while place.strip("/"):
            yield place
            place = place.rpartition("/")[0]
