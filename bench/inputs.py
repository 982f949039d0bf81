"""Inputs that suites share. Each is made once for a scratch folder."""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable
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
