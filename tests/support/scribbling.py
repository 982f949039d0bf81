"""Ways in which a task changes a read-only file whose first line is "clean". `{0}` is its path."""

import sys

import vinecache.taskvine as vine
from tests.support.content import bulky, write

FORCE = "chmod u+w {0} && echo dirt > {0}"
SEEN = "head -n 1 {0}"
_OVERWRITE = "printf dirty | dd of={0} conv=notrunc 2> /dev/null"
_MAP = (
    f"{sys.executable} -IS -c \"import mmap; f = open('{{0}}', 'r+b'); "
    "mmap.mmap(f.fileno(), 0)[:5] = b'dirty'\""
)


def covering_up(change):
    """The size, mode and mtime end as they were."""
    before = "cp -p {0} $TMPDIR/before && chmod u+w {0}"
    return " && ".join([before, change, "chmod u-w {0} && touch -r $TMPDIR/before {0}"])


BACKDATED = covering_up(_OVERWRITE)
WRITES = {"plain": FORCE, "backdated": BACKDATED, "mapped and backdated": covering_up(_MAP)}
UNDO = "chmod u+w {0} && cp -p $TMPDIR/before {0}"


def wait_for(path):
    return f"until test -e {path}; do sleep 0.02; done"


def on(node, task):
    task.add_feature(node)
    return task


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
