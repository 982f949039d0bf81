"""No result rests on a shared input that was written to, or that a peer sent wrong.

Read-only modes stop neither root nor `chmod`. But on our workers a checked file has an old mtime,
that of the hook, which any write moves and a shell can compare without starting a process. A temp
has no name to be checked against, and is compared with the time at which its worker got it.
"""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from shlex import quote

from ndcctools.taskvine import cvine

from vinecache.naming.names import one_off_name
from vinecache.taskvine.delivery import Mounted
from vinecache.taskvine.outputs import ancestors
from vinecache.taskvine.push import Pusher
from vinecache.taskvine.scripts import HOOK, SYSTEM_TOOLS, finally_run

EXIT_SPOILED = 199
_SCRIPT = ".vinecache-guard"
_LONGEST_INLINE = 16_000  # Linux allows a command 128 KiB.
_REPORT = "\nvinecache: the shared input %s was changed on the worker\n"
_IS_NEW = f'test "$vinecache_f" -nt {HOOK}'


def guarded(
    command: str, shared: list[Mounted], mounted: list[Mounted], pusher: Pusher, ends: bool
) -> str:
    """Check shared files before the command, and all shared inputs once it `ends`.

    Trees are walked only then: what was done to them earlier shows as well. May add a mount.
    """
    # In a tree that another input is mounted into, that input would look like damage.
    places = Counter(one.name for one in mounted)
    places.update([".", *{folder for name in places for folder in ancestors(name)}])
    shared = [one for one in shared if places[one.name] == 1 and one.name != "."]
    sealed = [one for one in shared if not one.delivery.temp]
    natives = (one.delivery.native for one in sealed)
    script = _define_check(sealed, [one for one in shared if one.delivery.temp])
    script += _verify([one.name for one in natives if one.kind != cvine.VINE_MINI_TASK])
    if len(script) > _LONGEST_INLINE:
        mounted.append(Mounted(pusher.private(os.fsencode(script), one_off_name()), _SCRIPT))
        script = f". ./{_SCRIPT}\n"
    if ends:
        command = finally_run(command, f"vinecache_check -e || s={EXIT_SPOILED}")
    return f"{script}vinecache_check -f || exit {EXIT_SPOILED}\n{command}"


def spoiled_mounts(stdout: str, mounts: Iterable[str]) -> list[str]:
    return [name for name in mounts if _REPORT % f"./{name}" in stdout]


def _define_check(sealed: Sequence[Mounted], temps: Sequence[Mounted]) -> str:
    """A file with one link is the task's own, as after `sed -i`."""
    written = f'$({SYSTEM_TOOLS}; find "$vinecache_f" -type f -links +1 -newer {HOOK} 2> /dev/null)'
    report = f"vinecache_s=1 && printf {quote(_REPORT)}"
    steps = ["vinecache_s=0"]
    if sealed:
        paths = " ".join(quote(f"./{one.name}") for one in sealed)
        steps.append(
            f'test -z {HOOK} || for vinecache_f in {paths}; do test $1 "$vinecache_f" && '
            f'{_IS_NEW} && test -n "{written}" && {report} "$vinecache_f"; done'
        )
    if temps:
        pairs = " ".join(f"{one.delivery.native.name} {quote(f'./{one.name}')}" for one in temps)
        steps.append(
            f"set -- {pairs}; while test $# != 0; do test -e ../cache/$1.meta && "
            f'test ../cache/$1 -nt ../cache/$1.meta && {report} "$2"; shift 2; done'
        )
    return f"vinecache_check() {{ {'; '.join(steps)}; return $vinecache_s; }}\n"


def _verify(entries: Sequence[str]) -> str:
    """If one has come by push or from a peer, wait until the launcher has hashed those that did."""
    if not entries:
        return ""
    return (
        f"set -- {' '.join(entries)}; test -z {HOOK} || for vinecache_f; do "
        f'vinecache_f=../cache/$vinecache_f; test -f "$vinecache_f" && {_IS_NEW} && '
        f'{{ echo "$@" | ({SYSTEM_TOOLS}; xargs -s 16000 {HOOK} verify); break; }}; done; set --\n'
    )
