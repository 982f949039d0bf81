"""A temp that is made late, or again, is the one that its producer would have made."""

import pytest

from vinecache.taskvine.sources import RESEND_BYTES


@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_a_reused_producer_runs_on_the_inputs_that_it_was_submitted_with(
    cluster, tmp_path, caplog, change
):
    script = tmp_path / "script"
    with cluster.run(memoize=True) as run:
        for reused in (False, True):
            script.write_text("#!/bin/sh\necho old\n")
            script.chmod(0o700)
            held, temp = run.m.declare_buffer("first"), run.m.declare_temp()
            inputs = {"script": run.m.declare_file(script), "held": held}
            producer = run.finish(run.task("./script | cat - held > out", inputs, {"out": temp}))
            assert producer.cached is reused
            if not reused:
                run.m.undeclare_file(temp)
        script.write_text("#!/bin/sh\necho new\n") if change == "rewritten" else script.unlink()
        run.finish(run.task("printf another > out", {}, {"out": held}))
        assert run.see(temp) == "old\nfirst"
        assert run.see(held) == "another"
    assert caplog.text.count("use declare_file") == 1


def test_an_input_too_large_to_copy_fails_the_consumer_once(cluster, tmp_path):
    path = tmp_path / "large"

    def consumer(run, command):
        path.write_bytes(b"a" * (RESEND_BYTES + 1))
        temp = run.m.declare_temp()
        run.finish(run.task("head -c3 in > out", {"in": run.m.declare_file(path)}, {"out": temp}))
        path.write_text("bbb")
        task = run.finish(run.task(command, {"in": temp}))
        run.m.undeclare_file(temp)
        return task

    with cluster.run(memoize=True) as run:
        assert consumer(run, "cat in").output == "aaa"
        failed = consumer(run, "cat in in")
        assert failed.result == "input missing"
        assert f"{path} has changed" in failed.output
        assert "`head -c3 in > out`" in failed.output
        assert consumer(run, "cat in in").output == "aaaaaa"


def test_a_lost_temp_is_not_made_from_other_inputs(cluster, tmp_path):
    path = tmp_path / "source"
    path.write_text("old")
    with cluster.run() as run:
        temp = run.m.declare_temp()
        run.finish(run.task("cat in > out", {"in": run.m.declare_file(path)}, {"out": temp}))
        path.write_text("edited")
        run.m.prune_file(temp)
        consumer = run.finish(run.task("cat in", {"in": temp}))
    assert consumer.result == "input missing"
    assert f"{path} has changed" in consumer.output
