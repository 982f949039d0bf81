"""Inputs that suites share. Each is made once for a scratch folder."""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

TOOL = Path(__file__).resolve().parent.parent / "tools" / "conda_env.py"


def _once(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        partial = path.with_name(f"{path.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        make(partial)
        partial.rename(path)
    return path


def big_file(scratch: Path, size: int = 1 << 30) -> Path:
    """Random bytes, by default 1 GiB."""

    def make(path: Path) -> None:
        with path.open("wb") as stream:
            for start in range(0, size, 1 << 24):
                stream.write(os.urandom(min(1 << 24, size - start)))

    return _once(scratch / f"big-{size}", make)


def conda_env(scratch: Path) -> Path:
    """A private copy of a real conda environment, with Python and TaskVine.

    It is installed from conda-forge, unless BENCH_CONDA_ENV names one to copy.
    """

    def make(path: Path) -> None:
        source = os.environ.get("BENCH_CONDA_ENV")
        installed = scratch / "conda-env-installed"
        if not source:
            python = Path(sys.prefix, "bootstrap", "bin", "python")
            packages = ["python 3.11.*", "ndcctools ==7.16.4"]
            subprocess.run([python, TOOL, installed, *packages], check=True, stdout=sys.stderr)
        # An installed environment is made of hard links into the package cache.
        shutil.copytree(source or installed, path, symlinks=True)
        shutil.rmtree(installed, ignore_errors=True)
        for entry in list(path.rglob("*")):
            if not entry.exists():
                entry.unlink()  # A dangling link, at which dvc-data stops.

    return _once(scratch / "conda-env", make)


def small_files(scratch: Path, count: int, per_directory: int = 100) -> Path:
    """Different files of 0.2 to 8 kB, in two levels of directories, or one if they fit."""

    def make(root: Path) -> None:
        numbers = random.Random(count)
        noise = numbers.randbytes(1 << 20)
        folder = str(root)
        root.mkdir()
        for number in range(count):
            group, position = divmod(number, per_directory)
            if not position and count > per_directory:
                folder = f"{root}/d{group // 100:03}/d{group % 100:02}"
                os.makedirs(folder)
            start = numbers.randrange(len(noise) - 8000)
            with open(f"{folder}/file-{number:07}.dat", "wb", buffering=0) as stream:
                stream.write(b"%08d" % number + noise[start : start + numbers.randint(192, 7992)])

    return _once(scratch / f"small-{count}-{per_directory}", make)


def deep_tree(scratch: Path, depth: int = 250, per_directory: int = 20) -> Path:
    """One chain of directories with small files in each. Its longest path has 3,800 bytes."""

    def make(folder: Path) -> None:
        width = min(255, (3800 - len(bytes(folder))) // depth - 1)
        for level in range(depth + 1):
            folder.mkdir()
            for number in range(per_directory):
                (folder / f"file-{number}").write_bytes(b"%d %d\n" % (level, number) * 100)
            folder /= "d" * width

    return _once(scratch / f"deep-{depth}-{per_directory}", make)


def sparse_file(scratch: Path, size: int = 1 << 30) -> Path:
    """Holes, but for 1 MiB of random bytes in every 64."""

    def make(path: Path) -> None:
        with path.open("wb", buffering=0) as stream:
            stream.truncate(size)
            for start in range(0, size, 64 << 20):
                os.pwrite(stream.fileno(), os.urandom(min(1 << 20, size - start)), start)

    return _once(scratch / f"sparse-{size}", make)


def _entries(root: Path, count: int, make_entry: Callable[[str], object]) -> Path:
    def make(top: Path) -> None:
        for number in range(count):
            folder = f"{top}/d{number // 100:04}"
            if not number % 100:
                os.makedirs(folder)
            make_entry(f"{folder}/entry-{number:07}")

    return _once(root, make)


def empty_files(scratch: Path, count: int = 20_000) -> Path:
    return _entries(scratch / f"empty-files-{count}", count, lambda path: Path(path).touch())


def empty_directories(scratch: Path, count: int = 20_000) -> Path:
    return _entries(scratch / f"empty-directories-{count}", count, os.mkdir)


def symlinks(scratch: Path, count: int = 20_000) -> Path:
    """Each directory has one file, and 99 links to it."""

    def make(path: str) -> None:
        if path.endswith("00"):
            Path(path).write_text(os.path.basename(path))
        else:
            os.symlink(f"{os.path.basename(path)[:-2]}00", path)

    return _entries(scratch / f"symlinks-{count}", count, make)


def medium_files(scratch: Path, count: int = 200) -> Path:
    """Different files of 1 to 4 MB."""
    numbers = random.Random(count)

    def make(path: str) -> None:
        Path(path).write_bytes(os.urandom(numbers.randint(1_000_000, 4_000_000)))

    return _entries(scratch / f"medium-{count}", count, make)


def regular_files(path: Path) -> Iterator[str]:
    """Those in a tree, or the file itself."""
    if not path.is_dir():
        yield str(path)
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from regular_files(Path(entry))
            elif entry.is_file(follow_symlinks=False):
                yield entry.path


def evict(path: Path) -> None:
    """Drop the bytes of a file or a tree from the page cache. Inodes and names stay cached."""
    subprocess.run(["sync", "--file-system", path], check=True)  # Dirty pages would stay.
    for file in regular_files(path):
        with open(file, "rb", buffering=0) as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
