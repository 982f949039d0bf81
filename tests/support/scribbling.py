"""Ways in which a task changes a read-only file whose first line is "clean". `{0}` is its path."""

import os
import sys
from pathlib import Path

import vinecache.taskvine as vine
from tests.support.content import bulky, write
from tests.support.procs import children_of

CHMOD = "$(echo chmod) {} {}"  # Hidden from the manager, as in a script.
PLAIN = "test -x {} || echo plain"
# Root does without, so that nothing but the write gives it away.
ALLOW = f"(test -w {{0}} || {CHMOD.format('u+w', '{0}')})"
FORCE = f"{ALLOW} && echo dirt > {{0}}"
SEEN = "head -n 1 {0}"
_OVERWRITE = "printf dirty | dd of={0} conv=notrunc 2> /dev/null"
_MAP = (
    f"{sys.executable} -IS -c \"import mmap; f = open('{{0}}', 'r+b'); "
    "mmap.mmap(f.fileno(), 0)[:5] = b'dirty'\""
)


def covering_up(change):
    """The size, mode and mtime end as they were."""
    after = CHMOD.format("u-w", "{0}"), "touch -r $TMPDIR/before {0}"
    return " && ".join(["cp -p {0} $TMPDIR/before", ALLOW, change, *after])


BACKDATED = covering_up(_OVERWRITE)
WRITES = {"plain": FORCE, "backdated": BACKDATED, "mapped and backdated": covering_up(_MAP)}
UNDO = f"{ALLOW} && cp -p $TMPDIR/before {{0}}"


def wait_for(path):
    return f"until test -e {path}; do sleep 0.02; done"


def on(node, task):
    task.add_feature(node)
    return task


def guard_of(worker):
    """The launcher's child that listens at the desk."""
    [supervisor] = children_of(worker.pid)
    for pid in children_of(supervisor):
        if any(name.endswith("/guard/bell") for name in open_files(pid)):
            return pid
    return None


def open_files(pid):
    return [os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").glob("*")]


def numbered_files(folder, count):
    for number in range(count):
        write(folder / str(number), f"{number}")
    return folder


def shared_inputs(run, folder):
    """Each kind of delivery, with the path of a file in it."""
    tree = write(folder / "tree" / "sub" / "file", "clean\n").parent.parent
    made, once = (vine.Task(f"mkdir out && echo clean > out/file # {n}") for n in range(2))
    return [
        (run.m.declare_file(write(folder / "small", "clean\n"), cache=True), "in"),
        (run.m.declare_file(write(folder / "large", bulky("clean")), cache="forever"), "in"),
        (run.m.declare_file(tree, cache="worker"), "in/sub/file"),
        (run.m.declare_minitask(made, "out", cache="forever"), "in/file"),
        (run.m.declare_minitask(once, "out", cache=True, deterministic=False), "in/file"),
    ]
