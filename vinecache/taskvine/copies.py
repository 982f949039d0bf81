"""The shell that swaps shared inputs for a task's own copies, where sharing would not be safe."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from shlex import quote

from ndcctools.taskvine import cvine

from vinecache.service.orders import COPIES
from vinecache.taskvine.plan import Mount
from vinecache.taskvine.scripts import RAW, SYSTEM_TOOLS, Script
from vinecache.taskvine.sources import Source

LARGE_BYTES = 64 << 20
_CHMOD = re.compile(r"\bchmod ([^;&|\n]*)")
_RECURSIVE = re.compile(r"-\w*R|--recursive")
_EVERYTHING = "./* ./.[!.]* ./..?*"  # For a tree that was mounted as the sandbox itself.
_IS_INPUT = (
    'case $f in ./.taskvine*|./.vinecache-*) false;; *) test -e "$f" && test ! -L "$f"; esac'
)
_IS_SMALL = f'set -- $(du -Hsk "$f") && test "$1" -le {LARGE_BYTES >> 10}'
_SWAP = f'{{ test ! -d "$f" || rm -rf "$f"; }} && mv -f {RAW} "$f"'
# A linked tree takes none of a task's disk, so its copy lies outside, until a later task clears it.
_COPIES = f'"${{PWD%/*}}/{COPIES}"'
_CLEAR = f'for d in {_COPIES}/*; do test -e "../${{d##*/}}" || rm -rf "$d"; done 2> /dev/null'
_RELINK = (
    f'n=0; while d={_COPIES}/${{PWD##*/}}/$((n += 1)); test -e "$d"; do :; done; '
    'mkdir -p "${d%/*}" && { cp -RHp "$f" "$d"; s=$?; '
    'find "$d" -type d ! -perm -200 -exec chmod u+w {} +; test $s = 0; } && '
    'rm "$f" && ln -s "$d" "$f"'
)
_FAIL = '{ echo "vinecache: could not copy the input $f"; exit 1; }'

Input = tuple[Mount, Source]


def add_copying(script: Script, shared: Sequence[Input], shell: bool, copy_on_stock: bool) -> None:
    """`shell` is False for a call, whose command is the name of a function."""
    targets = _chmod_targets(script.command) if shell else []
    writable, private, others = [], [], []
    for one in shared:
        mount, source = one
        if source.production and not source.production.guardable:
            private.append(one)
        elif source.borrowed and shell and not _is_linked(mount):
            writable.append(one)
        elif _is_among(mount.name, targets):
            private.append(one)
        else:
            others.append(one)
    if writable or private:
        script.on_ours += _copy(writable, small=True, writable=True) + _copy(private)
    if copy_on_stock:
        script.on_stock += _copy(writable, writable=True) + _copy(private + others)
    else:
        script.on_stock += _copy(writable, small=True, writable=True)


def is_large(source: Source) -> bool:
    made = source.production and source.production.native
    return (made.size if made else source.size) > LARGE_BYTES


def _chmod_targets(command: str) -> list[str]:
    """A guess that saves a second run: the guard finds whatever it misses."""
    words = " ".join(_CHMOD.findall(command)).split()
    targets = [os.path.normpath(word.strip("'\"")) for word in words]
    recursive = any(map(_RECURSIVE.match, words))
    return ["*" if one == "." and recursive else one for one in targets]


def _is_among(name: str, targets: list[str]) -> bool:
    return any(fnmatchcase(name, one) or one.startswith(f"{name}/") for one in targets)


def _is_linked(mount: Mount) -> bool:
    return bool(mount.flags & cvine.VINE_MOUNT_SYMLINK)


def _copy(inputs: list[Input], small: bool = False, writable: bool = False) -> list[str]:
    """With `small`, what is large stays shared. A link to a tree stays a link."""
    if not (mounts := [mount for mount, source in inputs if not (small and is_large(source))]):
        return []
    # Other inputs may be mounted inside a tree.
    must_measure = small and any(source.tree or not source.size for _, source in inputs)
    tests, loops = [_IS_SMALL] * must_measure, []
    if plain := [one.name for one in mounts if not _is_linked(one)]:
        steps = [f'cp -RPp "$f" {RAW}', *[f"chmod -R u+w {RAW}"] * writable, _SWAP]
        if "." in plain:
            loops.append(_loop(_EVERYTHING, [_IS_INPUT, *tests], steps))
        else:
            loops.append(_loop(_quoted(plain), tests, steps))
    if linked := [one.name for one in mounts if _is_linked(one)]:
        step = f'if test -d "$f"; then {_RELINK}; else cp -p "$f" {RAW} && {_SWAP}; fi'
        loops += [_CLEAR, _loop(_quoted(linked), tests, [step])]
    return [f"({SYSTEM_TOOLS}; {'; '.join(loops)}) || exit"]


def _quoted(names: list[str]) -> str:
    return " ".join(quote(f"./{name}") for name in names)


def _loop(paths: str, tests: list[str], steps: list[str]) -> str:
    skips = "".join(f"{test} || continue; " for test in tests)
    return f"for f in {paths}; do {skips}{' && '.join(steps)} || {_FAIL}; done"
