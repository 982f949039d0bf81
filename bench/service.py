"""The service beside nginx under wrk, with 1,000 connections open. One process each."""

import os
import re
import resource
import subprocess
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from bench.harness import Row, medians
from tests.support.nginx import Nginx
from vinecache import Namer
from vinecache.service.child import ChildService
from vinecache.service.client import Remote

CONNECTIONS = 1000
SECONDS = 6
LOOKUPS = 100_000
BULK = 10 << 30
FILE_SIZE = 64 << 20

# The token stays off the command line.
_SCRIPT = """
wrk.headers["Authorization"] = "Bearer " .. os.getenv("TOKEN")
function done(summary)
  local e = summary.errors
  io.write(string.format("RESULT %.0f %.0f %.0f %.0f\\n", summary.duration, summary.requests,
    summary.bytes, e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def _seconds(url: str, script: Path, token: str, bulk: bool) -> float:
    """For the standard amount of work, at the rate that wrk measures."""
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "--timeout", "60s"]
    output = subprocess.check_output(
        [*command, "-s", script, url], env={**os.environ, "TOKEN": token}, text=True
    )
    microseconds, requests, size, errors = map(int, re.findall(r"RESULT (.*)", output)[0].split())
    if errors:
        raise RuntimeError(f"wrk saw {errors} errors:\n{output}")
    return microseconds / 1e6 * (BULK / size if bulk else LOOKUPS / requests)


def run(scratch: Path) -> Iterable[Row]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    script = scratch / "service.lua"
    script.write_text(_SCRIPT)
    service = ChildService(
        host="127.0.0.1", ports=None, manager_port=None, tls=None, status_port=None
    )
    with closing(service), Nginx(scratch / "service-nginx", log=False) as nginx:
        bulk_url = nginx.put("bulk", os.urandom(FILE_SIZE))
        with Namer(scratch / "service-cache") as namer:
            name = namer.path(nginx.root / "bulk")
        service.offer_file(name, nginx.root / "bulk", fan_out=False)
        service.flush()
        with Remote(service.ticket).request("GET", f"names/{name}") as reply:
            lookup_url = nginx.put("lookup", reply.rest())
        base = f"http://127.0.0.1:{service.ticket.port}/v1"
        for work, ours, theirs, bulk, target in (
            (f"serve {BULK >> 30} GiB", f"{base}/files/{name}", bulk_url, True, 0.8),
            (f"answer {LOOKUPS:,} look-ups", f"{base}/names/{name}", lookup_url, False, 0.1),
        ):
            measure = partial(_seconds, script=script, token=service.ticket.token, bulk=bulk)
            contenders = {"ours": partial(measure, ours), "nginx": partial(measure, theirs)}
            seconds = medians(contenders, rounds=3)
            amount, unit = (BULK / 2**30, "GiB") if bulk else (LOOKUPS, "requests")
            rates = " against ".join(f"{amount / each:,.{int(bulk)}f}" for each in seconds.values())
            note = f"{rates} {unit} a second; {CONNECTIONS:,} connections, no errors"
            yield Row(work, seconds["ours"], "nginx", seconds["nginx"], target, note)
