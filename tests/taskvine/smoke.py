"""The main paths, for an interpreter with another ndcctools: smoke.py FOLDER CHECKOUT"""

import sys
from pathlib import Path

sys.path += sys.argv[2:]

import vinecache.taskvine as vine
from tests.support.cluster import OURS, STOCK, Cluster
from tests.support.content import SURVEY, awkward_tree, bulky, survey, write
from tests.support.scribbling import FORCE, SEEN


def shell(command):
    import subprocess

    return subprocess.getoutput(command) + "\n"


folder = Path(sys.argv[1])
tree = awkward_tree(folder / "tree")

for program in (OURS, STOCK):
    (folder / program).mkdir()
    cluster = Cluster(folder / program, program)
    for attempt in range(2):
        with cluster.run(memoize=program == OURS) as run:
            assert run.see(run.m.declare_file(tree, cache="forever"), SURVEY) == survey(tree)
            file = run.m.declare_file(write(folder / "file", bulky("file")), cache="forever")
            temp = run.m.declare_temp()
            run.submit(run.task("head -n 1 in > out", {"in": file}, {"out": temp}))
            assert run.see(temp) == "file\n"
            assert run.finish(vine.PythonTask(pow, 2, 3)).output == 8
            assert (run.m.cache_stats.bytes_moved < 100_000) == bool(attempt)
            assert (run.m.cache_stats.bytes_served > 0) == (program == OURS and not attempt)
            if attempt:
                library = run.m.create_library_from_functions("shell", shell, add_env=False)
                run.m.install_library(library)
                for command in (FORCE, SEEN):
                    call = vine.FunctionCall("shell", "shell", command.format("in"))
                    call.add_input(file, "in")
                    run.finish(call)
                assert call.output == "file\n"
            if not attempt and program == STOCK:
                failing = run.m.declare_minitask(vine.Task("false"), "out", cache="forever")
                assert run.finish(run.task("true", {"in": failing})).result == "input missing"

print(
    Path(vine.cvine.__file__).is_relative_to(sys.prefix),
    *Path(sys.prefix).glob("conda-meta/ndcctools-*"),
)
