"""A task sees what was declared, as it is now, and unchanged bytes move once."""

import os
import tarfile
from pathlib import Path

import pytest

import vinecache
import vinecache.taskvine as vine
from tests.support.cluster import STOCK
from tests.support.content import AS_A_USER, FIRST_LINE, SURVEY, awkward_tree, bulky, survey, write
from tests.support.origin import Page, basic

LEVELS = [False, True, "worker", "forever"]


def test_an_edit_is_seen_at_every_level_though_size_and_mtime_stay(any_cluster, tmp_path):
    with any_cluster.run() as run:
        for level in LEVELS:
            for size in (100, 300_000):
                path = tmp_path / f"{level}-{size}" / "file"
                file = run.m.declare_file(path, cache=level)
                tree = run.m.declare_file(path.parent, cache=level)
                for version in ("one", "two"):
                    os.utime(write(path, bulky(f"{level} {version}", size)), (1e9, 1e9))
                    assert run.see(file, FIRST_LINE) == f"{level} {version}\n"
                    assert run.see(tree, "head -n 1 in/file") == f"{level} {version}\n"


def test_a_tree_arrives_exactly_on_every_node(any_cluster, tmp_path):
    top = awkward_tree(tmp_path / "tree")
    with any_cluster.run(workers=2) as run:
        for level in (False, "forever"):
            tree = run.m.declare_file(top, cache=level)
            for node in ("node", "node2"):
                task = run.task(SURVEY, {"in": tree})
                task.add_feature(node)
                assert run.finish(task).std_output == survey(top)


def test_a_later_run_moves_nothing_that_the_node_has(any_cluster, tmp_path, origin):
    write(tmp_path / "tree" / "file", bulky("in a tree"))
    write(tmp_path / "file", bulky("a file"))
    with tarfile.open(tmp_path / "pack.tar", "w") as pack:
        pack.add(write(tmp_path / "packed", bulky("in a tarball")), "packed")
    url = origin.put("/data", Page(bulky("at a URL"), {"ETag": '"1"'}))
    moved = []
    for _ in range(2):
        with any_cluster.run(min_cache="forever") as run:
            inputs = {
                "tree": run.m.declare_file(tmp_path / "tree", cache=True),
                "file": run.m.declare_file(tmp_path / "file", cache=True),
                "buffer": run.m.declare_buffer(bulky("a buffer"), cache=True),
                "url": run.m.declare_url(url, cache=True),
                "tar": run.m.declare_untar(run.m.declare_file(tmp_path / "pack.tar", True), True),
            }
            task = run.finish(run.task("head -qn 1 tree/file file buffer url tar/packed", inputs))
            assert task.std_output == "in a tree\na file\na buffer\nat a URL\nin a tarball\n"
        moved.append(run.m.cache_stats.bytes_moved)
    assert moved[0] > 4 * 300_000 > 100 * moved[1]
    assert run.m.cache_stats.bytes_saved > 3 * 300_000
    assert origin.downloads() == 1


def test_a_worker_that_joins_later_gets_what_the_others_had_already(cluster, tmp_path):
    cluster.program = STOCK
    top = awkward_tree(tmp_path / "tree")
    with cluster.run() as run:
        run.see(run.m.declare_file(top, cache="forever"), SURVEY)
    with cluster.run() as run:
        tree = run.m.declare_file(top, cache="forever")
        run.see(tree, SURVEY)
        with cluster.worker(run.m.port, "--feature", "late", node="late"):
            task = run.task(SURVEY, {"in": tree})
            task.add_feature("late")
            assert run.finish(task).std_output == survey(top)


def test_workers_hold_an_input_under_its_cachename(cluster, tmp_path):
    path = write(tmp_path / "file", bulky("named"))
    with cluster.run() as run:
        listing = run.see(run.m.declare_file(path, cache="forever"), "ls ../cache")
    assert str(vinecache.Namer().path(path)) in listing.split()


def test_twins_move_once_and_do_not_depend_on_each_other(any_cluster, tmp_path):
    paths = [write(tmp_path / name, bulky("same")) for name in "abc"]
    with any_cluster.run() as run:
        first, second, third = (run.m.declare_file(path, cache="worker") for path in paths)
        assert run.see(first, FIRST_LINE) == run.see(second, FIRST_LINE) == "same\n"
        run.m.undeclare_file(first)
        paths[0].unlink()
        write(paths[1], bulky("edited"))
        assert run.see(third, FIRST_LINE) == "same\n"
        assert run.m.cache_stats.bytes_moved < 2 * 300_000


def test_the_executable_bit_follows_the_file_or_set_mode(any_cluster, tmp_path, origin):
    test = "test -x in && echo yes || echo no"
    url = origin.put("/tool", Page(bulky("tool"), {"ETag": '"1"'}))
    with any_cluster.run() as run:
        for level in (False, True):
            defaults = {
                run.m.declare_file(write(tmp_path / "small", "x"), level): "no\n",
                run.m.declare_file(write(tmp_path / "large", bulky("x")), level): "no\n",
                run.m.declare_buffer("x", level): "yes\n",
                run.m.declare_url(url, level): "no\n",
                run.m.declare_minitask(vine.Task("echo > out"), "out", level): "no\n",
            }
            for file, default in defaults.items():
                assert run.see(file, test) == default
                file.set_mode(0o644 if default == "yes\n" else 0o755)
                assert run.see(file, test) != default


def test_shared_inputs_are_read_only(any_cluster, tmp_path):
    scribble = f"echo scribble | {AS_A_USER}dd of=in conv=notrunc 2> /dev/null; {FIRST_LINE}"
    with any_cluster.run() as run:
        for file in (
            run.m.declare_file(write(tmp_path / "small", "clean\n"), cache=True),
            run.m.declare_file(write(tmp_path / "large", bulky("clean")), cache=True),
            run.m.declare_buffer("clean\n", cache=True),
            run.m.declare_minitask(vine.Task("echo clean > out"), "out", cache=True),
        ):
            assert run.see(file, scribble) == "clean\n"


def test_each_task_may_write_to_its_own_uncached_inputs(any_cluster, tmp_path):
    large = write(tmp_path / "tree" / "large", bulky("clean", 3_000_000))
    command = (
        f"for f in small large tree/large; do {AS_A_USER}sh -c 'head -n 1 $0; echo dirt > $0' $f;"
        " done"
    )
    with any_cluster.run() as run:
        inputs = {
            "small": run.m.declare_file(write(tmp_path / "small", "clean\n")),
            "large": run.m.declare_file(large),
            "tree": run.m.declare_file(large.parent),
        }
        tasks = [run.task(command, inputs) for _ in range(6)]
        run.finish(*tasks)
        assert run.m.cache_stats.bytes_moved < 3 * 3_000_000
        tasks.append(run.finish(run.task(command, inputs)))
        assert [task.std_output for task in tasks] == ["clean\n" * 3] * 7
        held = run.finish(run.task("sleep 0.3; find ../cache -size +1000k")).std_output
    assert held == ""
    assert large.read_bytes() == bulky("clean", 3_000_000)


def test_nothing_outlives_the_level_asked_for(cluster, tmp_path):
    def copies(label):
        files = (path for path in cluster.folder.rglob("*") if path.is_file())
        return [path for path in files if path.read_bytes() == bulky(label)]

    with cluster.run() as run:
        for level in ("task", "workflow", "worker", "forever"):
            run.see(run.m.declare_file(write(tmp_path / level, bulky(level)), level), FIRST_LINE)
    assert not copies("task") + copies("workflow") + copies("worker")
    assert copies("forever")


def test_a_url_is_text_and_its_credentials_reach_no_log(any_cluster, tmp_path, origin):
    marker = tmp_path / "marker"
    odd = origin.put(f'/a b$HOME"[1-2]$(touch {marker})', Page(b"odd", {"ETag": '"1"'}))
    guarded = origin.put("/g", Page(b"mine", {"ETag": '"1"'}, requires=basic("me", "hunter2")))
    with any_cluster.run() as run:
        for level in (False, "forever"):
            assert run.see(run.m.declare_url(odd, level)) == "odd"
            assert (
                run.see(run.m.declare_url(guarded.replace("//", "//me:hunter2@"), level)) == "mine"
            )
        token = run.m._dispatcher.service.ticket.token.encode()
    assert not marker.exists()
    for log in [*any_cluster.folder.glob("run-*/*/vine-logs/*"), *any_cluster.folder.glob("*.log")]:
        if log.is_file():
            assert b"hunter2" not in log.read_bytes() and token not in log.read_bytes()


def test_a_url_is_fetched_again_when_it_changes_or_cannot_be_named(any_cluster, origin, caplog):
    for version in ("one", "two"):
        tagged = origin.put("/tagged", Page(version.encode(), {"ETag": f'"{version}"'}))
        weak = origin.put("/weak", Page(version.encode(), {"ETag": 'W/"same"'}))
        with any_cluster.run() as run:
            for url in (tagged, weak):
                assert run.see(run.m.declare_url(url, cache="forever")) == version
    assert "/weak is kept for this workflow only" in caplog.text


@pytest.mark.slow
def test_a_task_can_have_more_inputs_than_a_worker_fetches_at_once(any_cluster, tmp_path, origin):
    with any_cluster.run() as run:
        inputs = {}
        for number in range(14):
            url = origin.put(f"/{number}", Page(f"url {number}\n".encode(), delay=0.2))
            path = write(tmp_path / str(number), bulky(f"file {number}"))
            inputs[f"u{number}"] = run.m.declare_url(url)
            inputs[f"f{number}"] = run.m.declare_file(path, cache=True)
        task = run.finish(run.task("head -qn 1 u* f* | sort -u | wc -l", inputs))
    assert task.std_output == "28\n"


@pytest.mark.parametrize("name", ["", "/absolute", "nul\0"])
def test_a_mount_outside_the_sandbox_is_refused(cluster, name):
    with cluster.manager() as manager, pytest.raises(ValueError, match="invalid file description"):
        vine.Task("true").add_input(manager.declare_buffer("x"), name)


def test_an_uncached_input_of_many_tasks_is_staged_and_sent_once(any_cluster, tmp_path):
    def staged(run):
        return sum(path.stat().st_size for path in Path(run.m.staging_directory).glob("once-*"))

    large = write(tmp_path / "large", bulky("large", 3_000_000))
    with any_cluster.run() as run:
        buffer = run.m.declare_buffer(bulky("buffer", 100_000))
        tasks = [run.task("true", {"a": buffer, "b": run.m.declare_file(large)}) for _ in range(8)]
        run.submit(*tasks)
        run.until(lambda: any(task.state == "DONE" for task in tasks))
        assert staged(run) < 2 * 100_000
        run.drain()
        assert staged(run) < 100_000
        assert run.m.cache_stats.bytes_moved < 2 * 3_000_000


def test_a_directory_that_holds_taskvines_logs_arrives_without_them(any_cluster, tmp_path):
    write(tmp_path / "script", bulky("script"))
    with any_cluster.run(run_info_path=str(tmp_path / "vine-run-info")) as run:
        assert run.see(run.m.declare_file(tmp_path), "ls in") == "script\n"


def test_two_nodes_both_pull_a_cold_tree(cluster, tmp_path, capfd):
    size = write(tmp_path / "tree" / "large", bulky("large", 17 << 20)).stat().st_size
    with cluster.run(workers=2) as run:
        tree = run.m.declare_file(tmp_path / "tree", cache="forever")
        tasks = [
            run.task("head -n 1 in/large; ls ../cache | grep -c ^file", {"in": tree}) for _ in "12"
        ]
        for task, node in zip(tasks, ("node", "node2"), strict=True):
            task.add_feature(node)
        run.finish(*tasks)
    assert [task.std_output for task in tasks] == ["large\n0\n"] * 2
    assert run.m.cache_stats.bytes_served // size == 2 and "error" not in capfd.readouterr().err
