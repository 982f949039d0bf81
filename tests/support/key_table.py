"""One run of every task in the table of what moves a key: `python -m ... FOLDER before|after`.

Each side builds its files in a folder of its own, and prints what became of each task.
"""

import json
import os
import sys
from pathlib import Path

import vinecache.taskvine as vine
from tests.support import edits
from tests.support.cluster import Cluster


class Side:
    def __init__(self, manager, folder, after):
        self.m, self.folder, self.after = manager, folder, after
        self._count = 0

    def pick(self, before, after):
        return after if self.after else before

    def path(self):
        self._count += 1
        return self.folder / f"{self.pick('old', 'new')}-{self._count}"

    def file(self, text="text", mode=0o644, **options):
        path = self.path()
        path.write_text(text)
        path.chmod(mode)
        os.utime(path, (0, self.pick(10**9, 2 * 10**9)))
        return self.m.declare_file(str(path), **options)

    def tree(self, **files):
        path = self.path()
        (path / "lib").mkdir(parents=True)
        for name, text in files.items():
            (path / "lib" / name).write_text(text)
        return self.m.declare_file(str(path))

    def context(self, value):
        path = self.path() / "bin" / "run_in_env"
        path.parent.mkdir(parents=True)
        path.write_text(f'#!/bin/sh\nV={value} exec "$@"\n')
        path.chmod(0o755)
        return self.m.declare_file(str(path.parent.parent))

    def built(self, command):
        return self.m.declare_minitask(vine.Task(command), "made")

    def task(self, command="true", outputs=(), **inputs):
        task = vine.Task(command)
        for name, file in inputs.items():
            task.add_input(file, name)
        for name in outputs:
            task.add_output(self.m.declare_file(str(self.path())), name)
        return task

    def calling(self, method, *before_and_after):
        """A plain task on which the method is called with each tuple of arguments."""
        task = self.task()
        for arguments in self.pick(*before_and_after):
            getattr(task, method)(*arguments)
        return task


def show(x=None, y=None):
    return repr(x), repr(y)


def count(x):
    return len(x)


# Case -> what the explanation says, and how to make the task.
MOVES = {
    "the command": ("command", lambda s: s.task(s.pick("echo 1", "echo 2"))),
    "an input's bytes": ("input a", lambda s: s.task(a=s.file(s.pick("1", "2")))),
    "a buffer's bytes": ("input a", lambda s: s.task(a=s.m.declare_buffer(s.pick("1", "2")))),
    "an input's executable bit": (
        "executable bit",
        lambda s: s.task(a=s.file(mode=s.pick(0o644, 0o755))),
    ),
    "a mount name": ("input b added", lambda s: s.task(**{s.pick("a", "b"): s.file()})),
    "two inputs swap mounts": (
        "input a changed; input b changed",
        lambda s: s.task(a=s.file(s.pick("1", "2")), b=s.file(s.pick("2", "1"))),
    ),
    "a file inside a tree": (
        "input a changed (lib/y changed)",
        lambda s: s.task(a=s.tree(x="1", y=s.pick("1", "2"))),
    ),
    "a minitask's command": (
        "input a",
        lambda s: s.task(a=s.built(f"echo {s.pick(1, 2)} > made")),
    ),
    "an output's name": ("output b added", lambda s: s.task("touch a b", [s.pick("a", "b")])),
    "a variable's value": (
        "environment variable V changed",
        lambda s: s.calling("set_env_var", [("V", "1")], [("V", "2")]),
    ),
    "empty or unset": (
        "environment variable V changed",
        lambda s: s.calling("set_env_var", [("V", "")], [("V", None)]),
    ),
    "an execution context": (
        "bin/run_in_env changed",
        lambda s: s.calling("add_execution_context", [(s.context(1),)], [(s.context(2),)]),
    ),
    "a required feature": (
        "feature node added",
        lambda s: s.calling("add_feature", [], [("node",)]),
    ),
    "the salt": ("salt changed", lambda s: s.calling("set_salt", [("1",)], [("2",)])),
    "an argument": ("argument y", lambda s: vine.PythonTask(show, 1, y=s.pick(1, 2))),
    "1 or 1.0": ("argument x", lambda s: vine.PythonTask(show, s.pick(1, 1.0))),
    "1 or True": ("argument x", lambda s: vine.PythonTask(show, s.pick(1, True))),
    "a dict's order": (
        "argument x",
        lambda s: vine.PythonTask(show, s.pick({"a": 1, "b": 2}, {"b": 2, "a": 1})),
    ),
}

STAYS = {
    "an input's path and time": lambda s: s.task(a=s.file()),
    "an input's cache level": lambda s: s.task(a=s.file(cache=s.pick(False, "forever"))),
    "a file becomes a buffer": lambda s: s.task(
        a=s.pick(s.file(mode=0o755), s.m.declare_buffer("text"))
    ),
    "the order of inputs": lambda s: s.task(**{n: s.file(n) for n in s.pick("ab", "ba")}),
    "a tree's path": lambda s: s.task(a=s.tree(**dict.fromkeys(s.pick("xy", "yx"), "1"))),
    "the paths and order of outputs": lambda s: s.task("touch a b", s.pick("ab", "ba")),
    "a variable that is overwritten": lambda s: s.calling(
        "set_env_var", [("A", "1"), ("B", "2")], [("B", "0"), ("A", "1"), ("B", "2")]
    ),
    "a context's path": lambda s: s.calling("add_execution_context", *[[(s.context(1),)]] * 2),
    "cores": lambda s: s.calling("set_cores", [(1,)], [(2,)]),
    "memory": lambda s: s.calling("set_memory", [], [(100,)]),
    "disk": lambda s: s.calling("set_disk", [], [(100,)]),
    "the tag": lambda s: s.calling("set_tag", [("a",)], [("b",)]),
    "the category": lambda s: s.calling("set_category", [], [("b",)]),
    "the priority": lambda s: s.calling("set_priority", [], [(5,)]),
    "retries": lambda s: s.calling("set_retries", [], [(5,)]),
    "a set among the arguments": lambda s: vine.PythonTask(count, set("abcdefgh")),
    "the order of keywords": lambda s: vine.PythonTask(
        show, **s.pick({"x": 1, "y": 2}, {"y": 2, "x": 1})
    ),
}


def edited_function(edit, folder, number, after):
    """As in a script: it travels by value, and workers import its helpers."""
    path = edit.write(folder, after, helpers=f"helpers{number}")
    namespace = {"__name__": "__main__"}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    return namespace["f"]


def main(folder, after):
    folder.mkdir()
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = str(folder)
    with Cluster(folder).run(memoize=True) as run:
        side = Side(run.m, folder, after)
        makers = {case: make for case, (_, make) in MOVES.items()} | STAYS
        tasks = {case: make(side) for case, make in makers.items()}
        functions = {}
        for number, (case, edit) in enumerate((edits.MOVES | edits.STAYS).items()):
            functions[case] = edited_function(edit, folder, number, after)
            tasks[case] = vine.PythonTask(functions[case])
        for case, task in tasks.items():
            task.set_env_var("CASE", case)  # No two cases share a key.
            if case != "cores":
                task.set_cores(1)
            run.m.submit(task)
        run.drain()
        report = {
            case: {
                "cached": task.cached,
                "successful": task.successful(),
                "output": repr(task.output),
            }
            for case, task in tasks.items()
        }
    for case, function in functions.items():
        report[case]["expected"] = repr(function())
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] == "after")
