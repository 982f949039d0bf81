"""Has a task's shared inputs checked before and after it, and reads the verdict.

Read-only modes stop neither root nor `chmod`. Our workers have a guard, which their shell functions
ask. On a stock worker the shell can only compare a file's mtime with the time at which it came.
"""

from collections.abc import Iterable, Sequence

from ndcctools.taskvine import cvine

from vinecache.service.orders import EXIT_SPOILED, NOTES, REPORT, STDOUT, Orders, Shared
from vinecache.service.wire import HOOK_VARIABLE, Level
from vinecache.taskvine import push
from vinecache.taskvine.delivery import Delivery, Mounted
from vinecache.taskvine.file import BufferFile, TempFile
from vinecache.taskvine.plan import Mount
from vinecache.taskvine.scripts import HOOK, SYSTEM_TOOLS, Script
from vinecache.taskvine.sources import Source

_LONGEST_INLINE = 16_000  # Linux allows a command 128 KiB.
_LOAD = f'. "${HOOK_VARIABLE}.sh"'
_COMPARE = (
    'test -f "$vinecache_e" && test -e "$vinecache_e.meta" && '
    'test "$vinecache_e" -nt "$vinecache_e.meta"'
)
_ON_STOCK = (
    'vinecache_check() { test -z "$3" || return 0; '
    "unset IFS; vinecache_s=; for vinecache_n in $2; do "
    f"vinecache_n=${{vinecache_n%%:*}}; vinecache_e=../cache/$vinecache_n; {_COMPARE} && "
    'vinecache_s="$vinecache_s $vinecache_n"; done; test -z "$vinecache_s" && return 0; '
    f'echo "{REPORT}$vinecache_s" >| {STDOUT}; return 1; }}'
)


def guard_command(
    script: Script, mounted: Sequence[Mounted], outputs: Sequence[Mount] = ()
) -> list[Mounted]:
    """Gives more mounts. The script must have its other steps already."""
    if not (orders := _orders(mounted, outputs)):
        return []
    setting, mounts = _given(orders)
    define = f"if test -n {HOOK}; then {_LOAD}; else {_ON_STOCK}; fi"
    check = f'vinecache_check start "$vinecache_o" || exit {EXIT_SPOILED}'
    script.before.insert(0, f"{setting}; {define}; {check}")
    # Only our guard can tell whether a task had a temp to itself, and so might write to it.
    alone = all(one.temp and one.guarded.file.users < 2 for one, _, _ in mounted if one.guarded)
    check = f'vinecache_check end "$vinecache_o"{" alone" if alone else ""}'
    script.after.append(f"{check} || s={EXIT_SPOILED}")
    return mounts


def guard_call(
    script: Script, mounted: Sequence[Mounted], outputs: Sequence[Mount]
) -> list[Mounted]:
    packing = "; ".join([SYSTEM_TOOLS, *script.after]) if script.after else ""
    orders = _orders(mounted, outputs, packing)
    return [_as_notes(orders)] if orders else []


def guard_library(script: Script, mounted: Sequence[Mounted]) -> list[Mounted]:
    """The worker adds options to the command. The first two give the pipes, which we replace."""
    setting, mounts = _given(_orders(mounted, ()))
    relay = (
        f'{setting}; {_LOAD}; vinecache_relay "$vinecache_o" "$2" "$4" || exit; '
        'vinecache_o="$1 8 $3 9"; shift 4; set -- $vinecache_o "$@"'
    )
    body = f'test -z {HOOK} || {{ {relay}; }}; {script} "$@"'
    script.command = f"vinecache_run() {{ {body}\n}}; vinecache_run"
    script.before.clear()
    return mounts


def reported(stdout: str, deliveries: Iterable[Delivery]) -> list[Delivery]:
    entries = set(stdout.partition("\n")[0].split())
    return [one for one in deliveries if one.native.name in entries]


def _orders(mounted: Sequence[Mounted], outputs: Sequence[Mount], packing: str = "") -> str:
    inputs = [
        Shared(one.native.name, bool(flags & cvine.VINE_MOUNT_SYMLINK), one.fingerprint)
        for one, _, flags in mounted
        if one.guarded
    ]
    concerned = {
        name: temp
        for file, name, *_ in sorted(outputs, key=lambda one: isinstance(one.file, TempFile))
        if (temp := isinstance(file, TempFile)) or ((inputs or packing) and not file.internal)
    }
    return str(Orders(inputs, concerned, packing)) if inputs or concerned else ""


def _given(orders: str) -> tuple[str, list[Mounted]]:
    if len(orders) <= _LONGEST_INLINE:
        return f"vinecache_o='{orders}'", []
    return f"vinecache_o=$({SYSTEM_TOOLS}; cat {NOTES})", [_as_notes(orders)]


def _as_notes(orders: str) -> Mounted:
    notes = BufferFile(orders.encode(), Level.TASK, shareable=False)
    source = Source(notes, Level.TASK, size=notes.size, data=notes.data)
    return Mounted(push.unnamed(source), NOTES)
