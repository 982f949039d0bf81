"""How a task's shell reaches the guard without starting a process.

It claims a slot by creating its file, opens the slot's FIFO, and rings a bell. The guard keeps that
FIFO for its answer, and at once frees the slot with a new one. An answer that does not name the
task's own sandbox, or none, fails the check.

It need not ask about files that have vouchers. Their names end in x for executable files.
"""

import contextlib
import os
import shlex
import time
from collections.abc import Iterator
from typing import NamedTuple

from vinecache.service.orders import CALLS, REPORT, RESULTS, STDOUT
from vinecache.store.scratch import remove
from vinecache_worker.guard.vouchers import LISTENER

_SLOTS = 16
_STALE_SECONDS = 20  # For a claim whose shell was killed before it rang.
_MOST_REPORTED = 400  # So that an answer fits into its FIFO.

# Each `return` has a status: in a trap, bash would give that from before the trap.
# Modes are tested before the listener, for a `chmod` that has not returned, and vouchers after.
# FIFOs are opened both ways first, since otherwise that would wait for a guard that has died.
# A report is a new file, since a task wrapper such as `time` goes on writing to the old one.
_FUNCTIONS = f"""vinecache_name=${{PWD##*/}}
read -r vinecache_guard < "$vinecache_desk/pid"
vinecache_vouched() {{
    test -n "$2" || return 1
    for vinecache_e in $2; do
        case $1$vinecache_e in start:*) continue; esac
        vinecache_f=../cache/${{vinecache_e%%:*}}
        test ! -x "$vinecache_f" || vinecache_e=${{vinecache_e}}x
        test -r "$vinecache_f" || return 1
        test "/proc/$vinecache_guard/cwd/$vinecache_e" -ef "$vinecache_f" || return 1
    done
}}
vinecache_heard() {{
    read -r vinecache_wait 2> /dev/null < "/proc/$vinecache_guard/cwd/{LISTENER}"
    case $vinecache_wait in *poll*) return 0; esac
    return 1
}}
vinecache_check() {{
    unset IFS vinecache_wait
    if test "$1" = start; then
        vinecache_unseen=1
        vinecache_vouched "$@" || {{ vinecache_unseen= && vinecache_ask start "$2"; }}
    elif vinecache_vouched "$@" && vinecache_heard && vinecache_vouched "$@"; then
        return 0
    elif test -z "$vinecache_unseen"; then
        vinecache_ask end
    else
        vinecache_ask "since $vinecache_guard" "$2"
    fi
}}
vinecache_claim() {{
    until test -e "/proc/$vinecache_guard/cwd"; do
        test -e "/proc/$vinecache_launcher/cwd" || return 1
        command -p sleep 0.01
        read -r vinecache_guard < "$vinecache_desk/pid"
    done
    vinecache_try=0
    until vinecache_slot=$((($$ + vinecache_try) % {_SLOTS}))
        {{ true > "$vinecache_desk/$vinecache_slot"; }} 2> /dev/null
    do
        test $((vinecache_try += 1)) -lt {_SLOTS * 1000} || return 1
        test $((vinecache_try % {_SLOTS})) != 0 || command -p sleep 0.05
    done
    return 0
}}
vinecache_ask() {{
    vinecache_answer=
    set -C
    vinecache_claim || vinecache_slot=
    set +C
    test -z "$vinecache_slot" || {{ {{
        exec > /dev/null
        test -z "$2" || printf %s "$2" >> "$vinecache_desk/$vinecache_slot" || set -- void
        echo "$vinecache_slot $vinecache_name $1" 1<> "$vinecache_desk/bell"
        read -r vinecache_answer
    }} < "$vinecache_desk/$vinecache_slot.answer"; }} 1<> "$vinecache_desk/$vinecache_slot.answer"
    test "$vinecache_answer" = "$vinecache_name" && return 0
    command -p rm -f {STDOUT}
    printf '%s\\n' "{REPORT}${{vinecache_answer#"$vinecache_name"}}" > {STDOUT}
    return 1
}}
vinecache_relay() {{
    vinecache_ask "library /proc/$$/fd/$2 /proc/$$/fd/$3" "$1" && exec 8< {CALLS} 9> {RESULTS}
}}
"""


class Request(NamedTuple):
    sandbox: str
    words: list[str]
    orders: str
    descriptor: int | None  # None: nobody waits for an answer.

    def answer(self, spoiled: list[str] | None) -> None:
        """With None, there is no telling."""
        if self.descriptor is None:
            return
        try:
            if spoiled is not None:
                line = " ".join([self.sandbox, *spoiled[:_MOST_REPORTED]])
                os.write(self.descriptor, f"{line}\n".encode())
        finally:
            os.close(self.descriptor)


class Desk:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def create(self) -> str:
        """Gives the shell's side. While this process lives, a shell waits for a guard."""
        os.mkdir(self.folder)
        for name in ("bell", *(f"{slot}.answer" for slot in range(_SLOTS))):
            os.mkfifo(f"{self.folder}/{name}")
        self._write_pid("none")
        folder = shlex.quote(self.folder)
        return f"vinecache_desk={folder} vinecache_launcher={os.getpid()} {_FUNCTIONS}"

    def announce_tree(self, entry: str) -> None:
        """The guard can then take its leases while the worker links the tree into a sandbox."""
        with contextlib.suppress(OSError):
            bell = os.open(f"{self.folder}/bell", os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(bell, f"- - expect {entry}\n".encode())
            finally:
                os.close(bell)

    def move_in(self) -> None:
        remove(vouchers := f"{self.folder}/vouchers")
        os.mkdir(vouchers)
        os.chdir(vouchers)

    def _write_pid(self, guard: str) -> None:
        with open(draft := f"{self.folder}/draft", "w") as stream:
            print(guard, file=stream)
        os.rename(draft, f"{self.folder}/pid")

    def requests(self) -> Iterator[Request]:
        answers = {str(slot): self._open(f"{slot}.answer") for slot in range(_SLOTS)}
        with open(self._open("bell"), errors="replace") as bell:
            self._write_pid(str(os.getpid()))
            for line in bell:
                slot, sandbox, *words = line.split()
                if slot not in answers:
                    yield Request(sandbox, words, "", None)
                    continue
                descriptor, orders = answers[slot], ""
                if words != ["end"]:
                    with contextlib.suppress(OSError), open(f"{self.folder}/{slot}") as claim:
                        orders = claim.read()
                os.unlink(f"{self.folder}/{slot}.answer")
                answers[slot] = self._open(f"{slot}.answer")
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(f"{self.folder}/{slot}")
                yield Request(sandbox, words, orders, descriptor)

    def _open(self, name: str) -> int:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(f"{self.folder}/{name}")
        return os.open(f"{self.folder}/{name}", os.O_RDWR)

    def free_stale_slots(self) -> None:
        for slot in range(_SLOTS):
            with contextlib.suppress(FileNotFoundError):
                if (
                    os.lstat(claim := f"{self.folder}/{slot}").st_mtime
                    < time.time() - _STALE_SECONDS
                ):
                    os.unlink(claim)
