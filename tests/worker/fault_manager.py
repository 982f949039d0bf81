"""The workflow of the fault test: a program, so that it can be killed.

Arguments: a folder of versions, a URL, the manager's port, a relay's port, and the versions to use.
It appends a line to `verdicts` for each task: right, wrong, or failed.
"""

import hashlib
import sys
from pathlib import Path

import vinecache.taskvine as vine
from vinecache.service.wire import Ticket

COMMAND = "cat file url tree/link tree/*/* | sha256sum"


def expected(version):
    files = [version / "file", version / "url", version / "tree/link"]
    data = b"".join(path.read_bytes() for path in files + sorted(version.glob("tree/*/*")))
    return hashlib.sha256(data).hexdigest()


def main(folder, url, port, relay_port, *versions):
    def through_relay(ticket, encode=Ticket.encode):
        (folder / "service-port").write_text(str(ticket.port))
        return encode(ticket._replace(port=int(relay_port)))

    folder = Path(folder)
    Ticket.encode = through_relay
    with vine.Manager(port=int(port), run_info_path=str(folder / "runs")) as manager:
        manager.tune("transient-error-interval", 1)
        for number in versions:
            version = folder / number
            inputs = {
                "file": manager.declare_file(str(version / "file"), cache="forever"),
                "tree": manager.declare_file(str(version / "tree"), cache="forever"),
                "url": manager.declare_url(f"{url}{number}", cache="forever"),
            }
            for _ in range(2):
                task = vine.Task(f"export LC_ALL=C; {COMMAND}")
                for name, file in inputs.items():
                    task.add_input(file, name)
                manager.submit(task)
            while not manager.empty():
                if task := manager.wait(1):
                    verdict = f"failed {task.result}"
                    if task.successful():
                        right = task.std_output.startswith(expected(version))
                        verdict = "right" if right else f"wrong {number} {task.std_output!r}"
                    with open(folder / "verdicts", "a") as verdicts:
                        print(verdict, file=verdicts)


if __name__ == "__main__":
    main(*sys.argv[1:])
