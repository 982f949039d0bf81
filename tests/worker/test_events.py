"""What the guard relies on fanotify for, asked of the real kernel."""

import os
from pathlib import Path

import pytest

from tests.support.scribbling import numbered_files
from vinecache_worker.guard import events
from vinecache_worker.guard.events import Tally
from vinecache_worker.guard.fanotify import ATTRIBUTES


def marks():
    """Those of the whole process."""
    infos = list(Path("/proc/self/fdinfo").iterdir())
    return sum(path.read_text().count("fanotify ino:") for path in infos if path.exists())


@pytest.mark.parametrize("count", [1, 1100])
def test_a_chmod_counts_through_any_link_and_linking_does_not(tmp_path, count):
    files, before = list(map(str, numbered_files(tmp_path / "in", count).iterdir())), marks()
    tally = Tally(files, ATTRIBUTES)
    other = Tally([str(numbered_files(tmp_path / "other", 1) / "0")], ATTRIBUTES)
    os.link(files[0], link := tmp_path / "link")
    with open(link) as stream:
        link.unlink()
        assert (tally.complete, tally.count()) == (True, 0)
        os.chmod(stream.fileno(), 0o700)
    assert (tally.count(), other.count()) == (1, 0)
    tally.close(files)
    assert marks() == before + 1


def test_a_file_stays_marked_until_its_last_tally_closes(tmp_path):
    files, before = [str(numbered_files(tmp_path, 1) / "0")], marks()
    first, second = Tally(files, ATTRIBUTES), Tally(files, ATTRIBUTES)
    first.close(files)
    os.utime(files[0])
    assert second.count() == 1
    second.close(files)
    assert marks() == before


def test_events_that_are_lost_count_for_all(tmp_path):
    files = list(map(str, numbered_files(tmp_path / "in", 130).iterdir()))
    busy, quiet = Tally(files[1:], ATTRIBUTES), Tally(files[:1], ATTRIBUTES)
    queue = int(Path("/proc/sys/fs/fanotify/max_queued_events").read_text())
    with events._common.lock:
        for round in range(queue // 128):
            (folder := tmp_path / str(round)).mkdir()
            for number, file in enumerate(files[1:]):
                os.link(file, folder / str(number))
                os.utime(folder / str(number))
    assert quiet.count(ATTRIBUTES) == 1
    busy.close(files)
    quiet.close(files)
