"""What must move a task's key and what must not: real workers, two processes, two hash seeds."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import edits, key_table

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_table_of_what_moves_a_key(tmp_path):
    def output_of(*command, seed="0"):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))

    module = sys.executable, "-m", key_table.__name__
    before = output_of(*module, tmp_path / "before", "before", seed="1")
    after = output_of(*module, tmp_path / "after", "after", seed="2")
    reasons = [task["reason"] for task in output_of("vinecache", "explain", "--json")["tasks"]]

    moves, stays = {**key_table.MOVES, **edits.MOVES}, {**key_table.STAYS, **edits.STAYS}
    assert after.keys() == {*moves, *stays}
    for side in (before, after):
        assert {case: task for case, task in side.items() if not task["successful"]} == {}
        wrong = {c: t for c, t in side.items() if t.get("expected", t["output"]) != t["output"]}
        assert wrong == {}
    assert [case for case, task in before.items() if task["cached"]] == []
    assert {case for case, task in after.items() if task["cached"]} == stays.keys()

    assert len(reasons) == len(moves)
    assert [reason for reason in reasons if "CASE" in reason or "not cached" in reason] == []
    wanted = [words for words, _ in key_table.MOVES.values()]
    wanted += [edit.names.replace("main.", "__main__.") for edit in edits.MOVES.values()]
    unsaid = [w for w in wanted if "helpers" not in w and not any(w in r for r in reasons)]
    assert unsaid == []
