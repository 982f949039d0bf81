"""Inputs for tasks, and a way to see exactly what a task was given."""

import os
import subprocess

# Prints every entry of `in` with its kind, link text, executable bit and checksum.
SURVEY = (
    "cd in && find . -printf '%p %y %l\\n' | LC_ALL=C sort && "
    "find . -type f -perm -u+x | LC_ALL=C sort && find . -type f -exec cksum {} + | LC_ALL=C sort"
)
FIRST_LINE = "head -n 1 in"
# Root may write to any file, unless it gives that up.
AS_A_USER = "setpriv --bounding-set=-dac_override " if os.geteuid() == 0 else ""


def bulky(label, size=300_000):
    """Too large to be pushed as a copy. Its first line is the label."""
    return f"{label}\n".encode().ljust(size, b"-")


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def survey(tree):
    command = SURVEY.replace("cd in", "cd .")
    return os.fsdecode(subprocess.run(command, shell=True, cwd=tree, capture_output=True).stdout)


def awkward_tree(top):
    """Everything that TaskVine's own transfer of a directory gets wrong."""
    write(top / "sub" / "deep", bulky("deep"))
    write(top / "café au lait", "accent")
    write(top / "two\nlines", "newline")
    write(top / "-dash $(x) 'q\"", "punctuation")
    write(top / "tool", "#!/bin/sh\n").chmod(0o755)
    (top / "empty").mkdir()
    (top / "lib64").symlink_to("sub")
    (top / "dangling").symlink_to("nowhere")
    (top / "outside").symlink_to("/etc/hostname")
    return top
