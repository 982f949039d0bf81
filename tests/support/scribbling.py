"""Ways in which a task changes a read-only file whose first line is "clean". `{0}` is its path."""

import sys

FORCE = "chmod u+w {0} && echo dirt > {0}"
SEEN = "head -n 1 {0}"
_OVERWRITE = "printf dirty | dd of={0} conv=notrunc 2> /dev/null"
_MAP = (
    f"{sys.executable} -IS -c \"import mmap; f = open('{{0}}', 'r+b'); "
    "mmap.mmap(f.fileno(), 0)[:5] = b'dirty'\""
)


def covering_up(write):
    """The size, mode and mtime end as they were."""
    before = "cp -p {0} $TMPDIR/before && chmod u+w {0}"
    return " && ".join([before, write, "chmod u-w {0} && touch -r $TMPDIR/before {0}"])


BACKDATED = covering_up(_OVERWRITE)
WRITES = {"plain": FORCE, "backdated": BACKDATED, "mapped and backdated": covering_up(_MAP)}
UNDO = "chmod u+w {0} && cp -p $TMPDIR/before {0}"


def wait_for(path):
    return f"until test -e {path}; do sleep 0.02; done"


def on(node, task):
    task.add_feature(node)
    return task
