"""Naming many URLs on a slow origin, and the cost of checking a download."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from bench.harness import Row, medians, timed
from tests.support.nginx import Nginx
from tests.support.origin import Page, ScriptedOrigin
from vinecache.naming.namer import Namer
from vinecache.naming.origins.download import download
from vinecache.naming.origins.probe import probe

COUNT = 200
DELAY = 0.02
DOWNLOAD_MIB = 512

# Each round is a new process, so ours pays for importing requests and for every connection.
STOCK = """
import sys, time
import ndcctools.taskvine as vine
manager = vine.Manager(0, run_info_path="runs")
start = time.perf_counter()
files = [manager.declare_url(url, cache="worker") for url in sys.argv[1:]]
print(time.perf_counter() - start)
"""
OURS = """
import sys, time
import vinecache
namer = vinecache.Namer("cache")
start = time.perf_counter()
origins = namer.origins([(url, None) for url in sys.argv[1:]])
print(time.perf_counter() - start)
assert all(origin.name.basis == "etag" for origin in origins)
"""


def run(scratch: Path) -> Iterable[Row]:
    os.environ["no_proxy"] = "127.0.0.1"
    folder = scratch / "urls"
    yield _naming(folder)
    yield _downloading(folder)


def _naming(folder: Path) -> Row:
    with ScriptedOrigin(folder / "origin") as origin:
        urls = [
            origin.put(f"/{n}", Page(b"data", {"ETag": f'"{n}"'}, delay=DELAY))
            for n in range(COUNT)
        ]

        def seconds(program: str) -> float:
            before = len(origin.requests())
            output = subprocess.check_output([sys.executable, "-c", program, *urls], cwd=folder)
            assert len(origin.requests()) - before == COUNT
            return float(output)

        result = medians({"ours": lambda: seconds(OURS), "stock": lambda: seconds(STOCK)}, 3)
    work = f"name {COUNT} URLs on an origin that waits {DELAY * 1000:.0f} ms"
    return Row(work, result["ours"], "stock declare_url", result["stock"], 10)


def _downloading(folder: Path) -> Row:
    with Nginx(folder / "nginx") as nginx:
        url = nginx.put("big", os.urandom(1 << 20) * DOWNLOAD_MIB)
        origin, copy = probe(url, Namer(folder / "cache")), folder / "copy"

        def ours() -> None:
            with copy.open("xb") as stream:
                download(origin, stream, "blake3")
            copy.unlink()

        def curl() -> None:
            subprocess.run(["curl", "-sSf", "-o", copy, url], check=True)
            copy.unlink()

        result = medians({"ours": timed(ours), "curl": timed(curl)})
        (nginx.root / "big").unlink()
    work = f"download {DOWNLOAD_MIB} MiB from nginx"
    return Row(work, result["ours"], "curl", result["curl"], note="ours also hashes it")
