"""One TaskVine workflow, run three times with vinecache and three times without.

The software is a copy of Python's standard library. The data is a tarball of it, behind a URL.
"""

import functools
import http.server
import multiprocessing
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from pathlib import Path

import ndcctools.taskvine

import vinecache.taskvine

PACKAGES = ["asyncio", "email", "json", "unittest"]


def workflow(vine, manager, software_path, url):
    """An ordinary TaskVine program. Returns what its tasks printed."""
    software = manager.declare_file(str(software_path), cache="forever")
    data = manager.declare_untar(manager.declare_url(url, cache="forever"), cache="forever")
    for package in PACKAGES:
        task = vine.Task(f"tail -n 1 lib/this.py; cat data/lib/{package}/*.py | wc -l")
        task.add_input(software, "lib")
        task.add_input(data, "data")
        task.set_cores(1)
        manager.submit(task)

    printed = []
    while not manager.empty():
        if task := manager.wait(5):
            if not task.successful():
                sys.exit(f"task {task.id} failed: {task.result}: {task.output}")
            printed.append(task.output)
    return sorted(printed)


def run(vine, worker_program, folder, software, origin):
    """With a new manager and a new worker. Returns the seconds, the bytes moved and the output."""
    downloaded = origin.sent.value
    start = time.perf_counter()
    with vine.Manager(port=0, run_info_path=tempfile.mkdtemp(dir=folder)) as manager:
        flags = ["--single-shot", "--workspace", folder / worker_program, "--keep-workspace"]
        command = [worker_program, *flags, "localhost", str(manager.port)]
        worker = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        printed = workflow(vine, manager, software, origin.url)
        seconds = time.perf_counter() - start
        moved = manager.stats.bytes_sent + origin.sent.value - downloaded
        if vine is vinecache.taskvine:
            moved += manager.cache_stats.bytes_served
    worker.wait()
    return seconds, moved, printed


class Origin:
    """An HTTP server for one file, in a process of its own. It counts the bytes that it sends."""

    def __init__(self, file):
        self.sent = sent = multiprocessing.Value("q")

        class Handler(http.server.SimpleHTTPRequestHandler):
            def copyfile(self, source, destination):
                sent.value += file.stat().st_size
                super().copyfile(source, destination)

            def log_message(self, *_):
                pass

        handler = functools.partial(Handler, directory=file.parent)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}/{file.name}"
            fork = multiprocessing.get_context("fork")
            fork.Process(target=server.serve_forever, daemon=True).start()


def make_inputs(folder):
    software, tarball = folder / "lib", folder / "www" / "lib.tar.gz"
    skipped = shutil.ignore_patterns("site-packages")
    shutil.copytree(sysconfig.get_path("stdlib"), software, ignore=skipped)
    tarball.parent.mkdir()
    with tarfile.open(tarball, "w:gz", compresslevel=1) as archive:
        archive.add(software, "lib")
    # A modification time identifies content only once its second has passed.
    os.utime(tarball, (time.time() - 60,) * 2)
    return software, tarball


def main(folder):
    os.environ["VINECACHE_DIR"] = str(folder / "cache")
    os.environ["VINECACHE_NODE_DIR"] = str(folder / "node")
    os.environ["no_proxy"] = "127.0.0.1"
    software, tarball = make_inputs(folder)
    origin = Origin(tarball)
    files = [path for path in software.rglob("*") if path.is_file()]
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    print(f"software: {len(files):,} files, {megabytes:.0f} MB", end="; ")
    print(f"data: a tarball of {tarball.stat().st_size / 1e6:.0f} MB\n")
    print(f"{'run':<16}{'vinecache':>31}{'stock TaskVine':>31}")

    moved = []
    for label in ("cold", "again", "after one edit"):
        if label == "after one edit":
            with open(software / "this.py", "a") as module:
                module.write("# edited\n")
        ours = run(vinecache.taskvine, "vinecache-worker", folder, software, origin)
        stock = run(ndcctools.taskvine, "vine_worker", folder, software, origin)
        cells = (f"{seconds:8.2f} s {size:14,} bytes" for seconds, size, _ in (ours, stock))
        print(f"{label:<16}{''.join(cells)}")
        moved.append(ours[1])

    saw_edit = all(output.startswith("# edited") for output in ours[2])
    print(f"\nThe second run moved {moved[1] / moved[0]:.4%} of the first one's bytes.")
    print(f"The third run {'saw' if saw_edit else 'MISSED'} the edit.")
    return 0 if saw_edit and moved[1] < moved[0] / 100 else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="vinecache-demo-") as scratch:
        sys.exit(main(Path(scratch)))
