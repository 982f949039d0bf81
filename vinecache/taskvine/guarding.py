"""No result rests on a shared input that was written to, or that a peer sent wrong.

Read-only modes stop neither root nor `chmod`. But on our workers a checked file has an old mtime,
that of the hook, which any write moves and a shell can compare without starting a process. A temp
has no name to be checked against, and is compared with the time at which its worker got it.

The worker's own copy is looked at: it has the same inodes, and no task moves or adds to it.
"""

import os
from collections.abc import Iterable, Sequence

from vinecache.naming.names import one_off_name
from vinecache.service.wire import WRONG_SUFFIX
from vinecache.taskvine.delivery import Delivery, Mounted
from vinecache.taskvine.push import Pusher
from vinecache.taskvine.scripts import HOOK, SYSTEM_TOOLS, Script

EXIT_SPOILED = 199
_FILE = ".vinecache-guard"
_LONGEST_INLINE = 16_000  # Linux allows a command 128 KiB.
_REPORT = "vinecache: the shared input %s was changed on the worker"
_COMPLAIN = f'vinecache_s=1 && printf "\\n{_REPORT}\\n" "$vinecache_e"'
_PATH = '"../cache/$vinecache_e"'
_IS_NEW = f"test {_PATH} -nt {HOOK}"


def guard(script: Script, shared: Sequence[Delivery], pusher: Pusher) -> list[Mounted]:
    """Check shared files before the command, and all shared inputs after it. Gives more mounts.

    Trees are walked only at the end: what was done to them earlier shows then as well.
    """
    sealed = " ".join({one.native.name: None for one in shared if not one.temp})
    temps = " ".join({one.native.name: None for one in shared if one.temp})
    steps = f"{_check_sealed(sealed) if sealed else ''}{_check_temps(temps) if temps else ''}"
    definition = f'vinecache_check() {{ vinecache_s=0; {steps}return "$vinecache_s"; }}'
    mounts = []
    if len(definition) > _LONGEST_INLINE:
        mounts.append(Mounted(pusher.private(os.fsencode(definition), one_off_name()), _FILE))
        definition = f". ./{_FILE}"
    script.before.insert(0, f"{definition}; vinecache_check start || exit {EXIT_SPOILED}")
    script.after.append(f"vinecache_check end || s={EXIT_SPOILED}")
    return mounts


def reported(stdout: str, deliveries: Iterable[Delivery]) -> list[Delivery]:
    return [one for one in deliveries if _REPORT % one.native.name in stdout]


def _check_sealed(entries: str) -> str:
    """At the start, the launcher first hashes what has come by push or from a peer."""
    verify = f'echo "$@" | ({SYSTEM_TOOLS}; xargs -s 16000 {HOOK} verify)'
    written = f"$({SYSTEM_TOOLS}; find {_PATH} -type f -newer {HOOK} 2> /dev/null)"
    return (
        f'test -z {HOOK} || {{ vinecache_t=$1; set -- {entries}; test "$vinecache_t" = end || '
        f"for vinecache_e; do test -f {_PATH} && {_IS_NEW} && {{ {verify}; break; }}; done; "
        f'for vinecache_e; do if test -d {_PATH}; then test "$vinecache_t" = end && '
        f'test -n "{written}"; else {_IS_NEW} || test -e {_PATH}{WRONG_SUFFIX}; fi && '
        f"{_COMPLAIN}; done; }}; "
    )


def _check_temps(entries: str) -> str:
    return (
        f"for vinecache_e in {entries}; do test -e {_PATH}.meta && "
        f"test {_PATH} -nt {_PATH}.meta && {_COMPLAIN}; done; "
    )
