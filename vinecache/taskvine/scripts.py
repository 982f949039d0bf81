"""The shell that runs on workers around users' commands. POSIX sh and ordinary tools only."""

import re
from collections.abc import Sequence
from shlex import quote

from vinecache.service.orders import NOTES
from vinecache.service.wire import HOOK_VARIABLE

TICKET = ".vinecache-ticket"
RAW = ".vinecache-raw"  # Bytes that are not checked yet.
PRODUCT = ".vinecache-product"  # A minitask's output, before it is accepted.
ACCEPTED = ".vinecache-accepted"  # What TaskVine caches. It ignores a minitask's exit status.

HOOK = f'"${HOOK_VARIABLE}"'
SYSTEM_TOOLS = 'PATH="$PATH:/usr/bin:/bin"'  # The task may have set its own PATH.
_MAY_UPSET_THE_TRAP = re.compile(
    r"\b(exec|trap|source|eval|alias|function)\b|(^|[\s;&|({])\.\s|\(\s*\)\s*[{(]"
)

PROBE = f"test -n {HOOK} || {{ echo 'it is a stock vine_worker'; exit 1; }}; {HOOK} probe {TICKET}"
UNPACK = f"mkdir {PRODUCT} && tar xf {RAW} -C {PRODUCT}"
UNPACK_OUTPUT = f"mkdir {PRODUCT} && {{ read -r _ && tar xf - -C {PRODUCT}; }} < {RAW}"
COPY = f"cp -R {RAW} {PRODUCT}"


def check(sha256: str) -> str:
    return (
        f'test "$(sha256sum < {RAW})" = "{sha256}  -" && mv {RAW} {PRODUCT}'
        " || { echo 'it does not match its name'; exit 1; }"
    )


def build(command: str, output: str) -> str:
    """Run a user's minitask, and take its output only if it succeeded."""
    source = quote(f"./{output}")
    return (
        f"(eval {quote(command)}) || exit; {SYSTEM_TOOLS}; "
        f"test -e {source} || {{ echo it left no file named {quote(output)}; exit 1; }}; "
        f"if test -L {source}; then cp -RHp {source} {PRODUCT}; else mv {source} {PRODUCT}; fi"
    )


def minitask(body: str, name: str, keep: bool, shared: bool, executable: bool | None) -> str:
    """Accept what `body` leaves as PRODUCT. With `keep`, our workers also put it in a store."""
    steps = [f"({body}\n) || exit", SYSTEM_TOOLS]
    if executable is not None:
        steps += [f"test -d {PRODUCT} || chmod {'u+x' if executable else 'a-x'} {PRODUCT} || exit"]
    if shared:
        steps += [f"find {PRODUCT} -type f -exec chmod a-w {{}} + || exit"]
    if keep:
        steps.insert(0, f"test -n {HOOK} && {HOOK} restore {name} {ACCEPTED} && exit")
        steps += [f"test -z {HOOK} || {HOOK} keep {name} {PRODUCT} || test $? != 3 || exit"]
    if shared:  # What a store has taken is sealed already.
        seal = f"find {PRODUCT} -type f -newer {HOOK} -exec touch -r {HOOK} {{}} +"
        steps += [f"test -z {HOOK} || {seal} || exit"]
    script = "; ".join([*steps, f"mv {PRODUCT} {ACCEPTED}"])
    # The worker of TaskVine 7.10 crashes if a minitask has failed and this file is missing.
    return f'({script}) || {{ s=$?; echo "exit status $s" > ../transfer/{name}.error; exit $s; }}'


def writable(body: str) -> str:
    return f"({body}\n) && chmod -R u+w {PRODUCT}"


def pack_outputs(mounts: Sequence[str], stamp: str, listed: bool) -> str:
    """Turn each output that is a directory into one file: the `stamp` on a line, then a tar.

    TaskVine's own transfer of a directory mangles names and follows links. If `listed`,
    NOTES gets the position in `mounts` of each output that was packed.
    """
    paths = " ".join(quote(f"./{name}") for name in mounts)
    note = f'echo "$n" >> {NOTES}' if listed else ":"
    return (
        f"n=0; {f': > {NOTES}; ' if listed else ''}"
        f'for f in {paths}; do test -d "$f" && (echo {stamp} && cd "$f" && tar cf - .) > {RAW} '
        f'&& mv "$f" "{RAW}-$n" && mv {RAW} "$f" && {note}; n=$((n + 1)); done'
    )


class Script:
    """A user's command with our steps around it."""

    __slots__ = ("after", "before", "command", "on_ours", "on_stock")

    def __init__(self, command: str) -> None:
        self.command = command
        self.on_ours: list[str] = []  # For each kind of worker. Guarding puts them into `before`.
        self.on_stock: list[str] = []
        self.before: list[str] = []
        self.after: list[str] = []  # Run in the sandbox however it ends. `s` is its status.

    def __str__(self) -> str:
        """Our steps share the command's first line, so that errors give its own line numbers."""
        if not self.after:
            return "; ".join([*self.before, self.command])
        finish = (
            '{ s=$?; set +eux; umask u=rwx; } 2> /dev/null; cd "$vinecache_sandbox" || exit "$s"; '
            f'{SYSTEM_TOOLS}; {"; ".join(self.after)}; exit "$s"'
        )
        command = self.command
        if _MAY_UPSET_THE_TRAP.search(command):  # Only then is a shell of its own worth starting.
            command = f"trap : TERM; /bin/sh -c {quote(command)} sh"  # We outlast its `kill 0`.
        trap = f"vinecache_sandbox=$PWD; trap {quote(finish)} EXIT"
        return "; ".join([*self.before, trap, command])
