"""Has a task's shared inputs checked, by whichever kind of worker it gets, and reads the verdict.

Read-only modes stop neither root nor `chmod`. Our workers have a guard, which their shell functions
ask before and after the task.
"""

import os
from collections.abc import Iterable, Sequence

from ndcctools.taskvine import cvine

from vinecache.service.orders import EXIT_SPOILED, NOTES, Orders, Shared
from vinecache.service.wire import HOOK_VARIABLE, Level
from vinecache.taskvine import push, stock
from vinecache.taskvine.delivery import Delivery, Mounted
from vinecache.taskvine.file import BufferFile, TempFile
from vinecache.taskvine.plan import Mount
from vinecache.taskvine.scripts import HOOK, SYSTEM_TOOLS, Script
from vinecache.taskvine.sources import Source

_LONGEST_INLINE = 32_000  # Linux allows a command 128 KiB.
_LOAD = f'. "${HOOK_VARIABLE}.sh"'


def guard_command(
    script: Script, mounted: Sequence[Mounted], outputs: Sequence[Mount] = ()
) -> list[Mounted]:
    """Gives more mounts. The script must have its other steps already."""
    ours, on_stock = [], []
    if orders := str(_orders(mounted, outputs)):
        check = f'vinecache_check {{}} "$vinecache_o" || {{}}{EXIT_SPOILED}'
        ours = [f"vinecache_o='{orders}'", _LOAD, check.format("start", "exit ")]
        script.after.append(f'test -z "$vinecache_o" || {check.format("end", "s=")}')
        on_stock = ["vinecache_o="]
    if guarded := _guarded(mounted):
        on_stock += [stock.check(guarded), stock.REFUSE]
    return _prepare(script, ours + script.on_ours, on_stock + script.on_stock)


def guard_call(
    script: Script, mounted: Sequence[Mounted], outputs: Sequence[Mount]
) -> list[Mounted]:
    packing = "; ".join([SYSTEM_TOOLS, *script.after]) if script.after else ""
    if not (orders := str(_orders(mounted, outputs, "; ".join(script.on_ours), packing))):
        return []
    before = [stock.check(_guarded(mounted), adding=True), *script.on_stock]
    return [_as_notes(f"#{orders}\n{stock.notes_of_call(before, script.after)}")]


def guard_library(script: Script, mounted: Sequence[Mounted]) -> list[Mounted]:
    """The worker adds options to the command. The first two give the pipes, which we replace."""
    relay = 'vinecache_relay "$vinecache_o" "$2" "$4" || exit'
    ours = [f"vinecache_o='{_orders(mounted, ())}'", _LOAD, relay, *script.on_ours]
    on_stock = [stock.check(_guarded(mounted)), *script.on_stock, stock.RELAY]
    mounts = _prepare(script, ours, on_stock)
    script.before.append('vinecache_o="$1 8 $3 9"; shift 4; set -- $vinecache_o "$@"')
    script.command = f'vinecache_run() {{ {script} "$@"\n}}; vinecache_run'
    script.before.clear()
    return mounts


def reported(stdout: str, deliveries: Iterable[Delivery]) -> list[Delivery]:
    entries = set(stdout.partition("\n")[0].split())
    return [one for one in deliveries if one.native.name in entries]


def _guarded(mounted: Sequence[Mounted]) -> list[Delivery]:
    return [one for one, _, _ in mounted if one.guarded]


def _orders(
    mounted: Sequence[Mounted], outputs: Sequence[Mount], copying: str = "", packing: str = ""
) -> Orders:
    inputs = [
        Shared(
            one.native.name,
            bool(flags & cvine.VINE_MOUNT_SYMLINK),
            one.fingerprint if one.guarded.production else None,
        )
        for one, _, flags in mounted
        if one.guarded
    ]
    concerned = {
        name: temp
        for file, name, *_ in sorted(outputs, key=lambda one: isinstance(one.file, TempFile))
        if (temp := isinstance(file, TempFile)) or ((inputs or packing) and not file.internal)
    }
    return Orders(inputs, concerned, copying, packing if concerned else "")


def _prepare(script: Script, ours: list[str], on_stock: list[str]) -> list[Mounted]:
    if not (ours or on_stock):
        return []
    either = "; else ".join("; ".join(steps) or ":" for steps in (ours, on_stock))
    step = f"if test -n {HOOK}; then {either}; fi"
    is_short = len(step) <= _LONGEST_INLINE
    script.before.append(step if is_short else f". ./{NOTES}")
    return [] if is_short else [_as_notes(step)]


def _as_notes(text: str) -> Mounted:
    notes = BufferFile(os.fsencode(text), Level.TASK, shareable=False)
    source = Source(notes, Level.TASK, size=notes.size, data=notes.data)
    return Mounted(push.unnamed(source), NOTES)
