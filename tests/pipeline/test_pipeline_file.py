import sys

import pytest

from tests.support.project import EXAMPLE
from vinecache.pipeline import Pipeline, PipelineError, load

MULTILINE = EXAMPLE + '[steps.more]\ncommand = """\necho é\necho b > out\n"""\n'


def test_a_bom_and_crlf_move_no_hash(project):
    path = project.root / "pipeline.toml"
    path.write_text(MULTILINE)
    expected = load(path).hashes()
    path.write_text(MULTILINE, encoding="utf-8-sig", newline="\r\n")
    assert load(path).hashes() == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[sources.", "[source.", "source: unknown key 'source'; the nearest is 'sources'"),
        ("config =", "confg =", "steps.count.confg: unknown key 'confg'; the nearest is 'config'"),
        ("path =", "paht =", "sources.books.paht: unknown key 'paht'; the nearest is 'path'"),
        ('= "count"', '= "cuont"', "steps.total.all.counts: unknown source or step 'cuont'; the"),
        ('{ text = "books" }', '"books"', "steps.count.each: must be a table"),
        ('{ text = "books" }', '{ text = "count" }', "steps.count: is in a cycle"),
        ("{ text =", "{ out =", "steps.count.each: 'out' is the name of the step's output"),
        ("{ text =", '{ "../x" =', "steps.count.each: '../x' is not a name"),
        ("min_len = 3", "min_len = 2020-01-01", "steps.count.config.min_len: a value of type date"),
        ("min_len = 3", "min-len = 3", "steps.count.config.min-len: a command cannot read"),
        (
            "log_level",
            "min_len",
            "steps.count.operational: 'min_len' is also in steps.count.config",
        ),
        ("steps.total", 'steps."../up"', "steps: '../up' is not a name"),
        ("steps.total", "steps.books", "steps.books: a source or step of that name exists"),
        ('command = "cat', '# "cat', "steps.total: needs either a command or a function"),
        ('command = "cat', 'function = "absent:f" #', "steps.total.function: ModuleNotFoundError"),
        (
            "[steps.total]",
            "[steps.total",
            "Expected ']' at the end of a table declaration (at line",
        ),
        ("[steps.total]", "[resources.db]\n[steps.total]", "resources.db: has no identity"),
        ("[sources.", 'upstream = "pipeline.toml"\n[sources.', "is its own upstream"),
        ("min_len = 3", "min_len = " + "[" * 5000, "nested too deeply"),
        ("# one", "#" * (5 << 20), "at most 4 MiB"),
        (EXAMPLE, "", "steps: there are none"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_reported_with_its_file_and_key(project, old, new, message):
    project.write({"pipeline.toml": EXAMPLE.replace(old, new)})
    with pytest.raises(PipelineError) as caught:
        load(project.root / "pipeline.toml").run()
    assert str(caught.value).startswith(f"{project.root}/pipeline.toml: ")
    assert message in str(caught.value)
    assert not (project.root / "results").exists()


def test_a_function_in_a_file_follows_edits_to_its_helpers(project, monkeypatch):
    monkeypatch.syspath_prepend(project.root)
    project.write(
        {
            "pipeline.toml": '[steps.s]\nfunction = "my_steps:answer"',
            "my_steps.py": "import my_helpers\ndef answer(): return my_helpers.number()",
            "my_helpers.py": "def number(): return 1",
        }
    )
    load(project.root / "pipeline.toml").run()
    project.write({"my_helpers.py": "def number(): return 2"})
    report = load(project.root / "pipeline.toml").run()
    assert report.work == [("s", "", "function my_helpers.number changed")]
    assert project.results() == {"s": "2"}


def test_modules_of_one_name_in_two_folders_do_not_cross(project, monkeypatch):
    monkeypatch.syspath_prepend(project.root)
    for folder in ("one", "two"):
        project.write(
            {
                f"{folder}/p.toml": f'[steps.{folder}]\nfunction = "my_steps:answer"',
                f"{folder}/my_steps.py": f"def answer(): return {folder!r}",
            }
        )
    for folder in ("one", "two", "one"):
        load(project.root / folder / "p.toml").run()
        assert (project.root / folder / "results" / folder).read_text() == folder
    later = 'upstream = "../one/p.toml"\n[steps.two]\nfunction = "my_steps:answer"'
    project.write({"two/p.toml": later})
    assert not load(project.root / "two/p.toml").run().work
    assert (project.root / "two/results/two").read_text() == "two"


def test_a_functions_parameters_are_checked_though_an_annotation_has_no_value(tmp_path):
    namespace, annotation = {}, "Unknown" if sys.version_info >= (3, 14) else "'Unknown'"
    exec(f"def count(text: {annotation}): pass", namespace)
    with pytest.raises(PipelineError, match="missing a required argument: 'text'"):
        Pipeline("p", root=tmp_path).function()(namespace["count"])
