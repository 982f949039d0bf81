"""vine_worker's command line, in all its spellings."""

import re
import subprocess

import pytest

from vinecache import VinecacheError
from vinecache_worker.arguments import parse


@pytest.mark.parametrize(
    "spelling", ["-s ws", "-sws", "-asws", "--workdir ws", "--workspace=ws", "--worksp ws"]
)
def test_the_workspace_is_found_however_it_is_spelled(spelling):
    invocation = parse(["host", *spelling.split(), "9123"])
    assert invocation.workspace == "ws"
    assert [word for word in invocation.passed_on if word != "-a"] == ["host", "9123"]


def test_values_and_unknown_options_are_passed_on_untouched():
    words = ["--feature", "--disk", "-o", "-s", "--disk-percent=9", "--new=1", "", "--", "-h"]
    invocation = parse(words)
    assert invocation.passed_on == words
    assert (invocation.workspace, invocation.disk, invocation.asks_for) == (None, None, None)


def test_every_option_that_vine_worker_documents_with_a_value_keeps_it():
    text = subprocess.run(["vine_worker", "--help"], capture_output=True, text=True).stdout
    options = set(re.findall(r"^ +(?:-\w,)?(--[a-z-]+)=<", text, re.MULTILINE))
    options -= {"--workspace", "--disk"}
    assert len(options) > 15
    for option in options:
        assert parse([option, "-sws"]).passed_on == [option, "-sws"]


@pytest.mark.parametrize(
    ("given", "passed_on"),
    [("nice", "nice"), ("sh -c []", "sh -c []"), (". env; {}; s", ". env; /bin/sh -c []; s")],
)
def test_a_task_wrapper_is_given_a_whole_shell(given, passed_on):
    for words in (["--task-wrapper", given], [f"--task={given}"]):
        assert parse([*words, "h:1"]).passed_on == ["--task-wrapper", passed_on, "h:1"]
    with pytest.raises(VinecacheError, match="a word of its own"):
        parse(["--task-wrapper", 'sh -c "{}"', "h:1"])


def test_a_factory_gives_the_binary_first():
    invocation = parse(["./vine_worker", "--disk=100", "host", "9123"])
    assert (invocation.binary, invocation.disk) == ("./vine_worker", 100)
    assert invocation.passed_on == ["host", "9123"]


@pytest.mark.parametrize(
    ("words", "disk"), [([], 20), (["--disk=30.5"], 30), (["--disk", "all"], None)]
)
def test_the_disk_is_what_vine_worker_would_take_it_to_be(monkeypatch, words, disk):
    monkeypatch.setenv("DISK", "20")
    invocation = parse([*words, "host:9123"])
    assert (invocation.disk, invocation.passed_on) == (disk, ["host:9123"])


@pytest.mark.parametrize(
    "words", [["h:1", "--workspace"], ["--keep-workspace", "h:1"], ["--cores", "2", "host"]]
)
def test_incomplete_options_are_refused(words):
    with pytest.raises(VinecacheError, match="needs"):
        parse(words)
