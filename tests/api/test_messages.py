"""What a Python caller is told: of all that a job left out, and in the caller's own terms."""

import ast
import os
import re
import warnings
from pathlib import Path

import pytest
from workspace import ROOT

import howdah
from howdah import JobFailed, task
from howdah.graph.errors import UsageError

LENIENT = {"limits": {"bad_records": 5}}


def mapper(line):
    yield {"n": int(line)}


def numbers():
    Path("in.txt").write_text("1\nx\n3\ny\n")
    return howdah.read("in.txt").flat_map(mapper)


def config(**job):
    return {"job": {"input": "in.txt", "output": "out", "mapper": mapper} | job} | LENIENT


def warned(call, times=1):
    """The texts of the warnings that Python's default filter shows."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        for _ in range(times):
            call()
    ours = [each for each in caught if each.category is UserWarning]
    assert {(each.filename, each.lineno) for each in ours} <= {
        (__file__, call.__code__.co_firstlineno)
    }
    return [str(each.message) for each in ours]


@pytest.mark.parametrize(
    ("call", "is_listed"),
    [
        (lambda: numbers().collect(**LENIENT), False),
        (lambda: numbers().count(**LENIENT), False),
        (lambda: numbers().take(3, **LENIENT), False),  # It takes two rounds.
        (lambda: numbers().to_arrow(**LENIENT), False),
        (lambda: numbers().persist(**LENIENT), False),
        (lambda: numbers().write("out", **LENIENT), True),
        (lambda: numbers() and howdah.run(config()), True),
        (lambda: howdah.test(config(), ["1", "x", "3", "y"]), False),
    ],
)
def test_every_caller_is_warned_of_skipped_records_with_the_first_error(call, is_listed):
    [text] = warned(call)
    listed = ", listed in out/_skipped.jsonl" if is_listed else ""
    assert text.startswith(f"Skipped 2 bad records{listed}. The first is at ")
    assert ": x\nValueError: invalid literal for int() with base 10: 'x'" in text


def test_the_same_warning_from_the_same_line_is_shown_each_time_even_with_nothing_to_do():
    rows = numbers()
    [first] = warned(lambda: rows.write("out", **LENIENT))
    assert warned(lambda: rows.write("out", resume=True, **LENIENT), times=2) == [first, first]
    assert "in.txt, line 2: x\nValueError" in first


def test_a_job_that_left_nothing_out_gives_no_warning():
    assert warned(lambda: howdah.items(["1"]).map(int).collect(**LENIENT)) == []


def test_given_up_tasks_and_all_else_that_the_summary_reports_are_warnings():
    os.mkdir("in")
    Path("in/a.csv").write_text("name,n\n=1+1,1\nname,n\nb,2\n")
    Path("in/b.csv").write_text("name,n\nc,0\n")
    Path("in/_c.csv").write_text("name,n\nd,1\n")

    def checked(row):
        Path("left").touch()
        return row | {"share": 1 / int(row["n"])}

    rows = howdah.read("in").map(checked)
    settings = {"limits": {"failed_tasks_percent": 50, "max_attempts": 1}, "files": []}
    texts = warned(lambda: rows.write("out.csv", split_size=30, **settings))
    hidden, given_up, repeated, escaped, left = texts
    assert hidden.startswith("Passed over 1 hidden file in the input")
    assert re.match(r"(?s)Gave up 1 task, listed in .*/b\.csv.*ZeroDivisionError", given_up)
    assert repeated == "Passed over 1 row that repeated a CSV file's header."
    assert escaped.startswith("Put a ' before 1 cell")
    assert list(Path(re.search(r"kept in (.*)\. Files", left)[1]).glob("*/left"))


def test_a_warning_holds_no_control_character_of_a_record():
    def refuse(text):
        raise ValueError(text)

    [text] = warned(lambda: howdah.items(["\x1b[2J"]).map(refuse).collect(**LENIENT))
    assert "ValueError: \\x1b[2J" in text
    assert "\x1b" not in text


def failure(call, *arguments, **settings):
    with pytest.raises(JobFailed) as caught:
        call(*arguments, **settings)
    return str(caught.value)


def test_options_are_spelled_as_in_python_and_the_users_own_text_is_left_alone():
    rows = howdah.items(["--resume [limits] memory"])
    rows.write("--overwrite")
    refusal = failure(rows.write, "--overwrite")
    assert refusal.endswith("--overwrite already holds a result. overwrite=True replaces it.")

    error = failure(rows.map(lambda text: task.params[text]).collect, limits={"max_attempts": 1})
    assert "KeyError: '--resume [limits] memory'" in error
    assert "Set it in `params=`.\n" in error


def test_settings_are_spelled_as_the_caller_gives_them():
    Path("in.txt").write_text("{\n")
    assert 'set limits={"bad_records": ...}.' in failure(
        howdah.read("in.txt", format="jsonl").count
    )
    tables = {"job": {"input": "in.txt", "format": "jsonl", "output": "out"}}
    assert "set [limits] bad_records." in failure(howdah.run, tables)
    assert failure(howdah.run, {}) == "The job has no input. Give `input` under [job]."
    Path("in.csv").write_text("1,2\n3,4\n")
    assert "set `header = False`" in failure(howdah.read("in.csv").count)


def test_no_message_that_can_reach_python_spells_out_an_option_of_the_command_line():
    option = re.compile(r"--(overwrite|resume|keep-finished|incremental|set|param|input|output)\b")
    # These are reached only from the command line, as is all that `--set` itself is refused for.
    exempt = (
        "cli/",
        "tools/",
        "hadoop/",
        "cluster/dask/slurm_launch.py",  # Its options are srun's.
        "api/datasets/scripts.py",
        "api/testing.py",
        "config/loading.py:_apply",
    )
    found = []

    def search(node, place):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        is_guarded = isinstance(node, ast.Call) and ast.unparse(node.func).startswith("terms.")
        if isinstance(node, ast.Constant) and option.search(str(node.value)):
            found.append(place)
        place += node.name if isinstance(node, ast.FunctionDef) else ""
        for child in () if is_docstring or is_guarded else ast.iter_child_nodes(node):
            search(child, place)

    package = ROOT / "howdah"
    for folder, _, names in os.walk(package, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            if option.search(source := path.read_text()):
                search(ast.parse(source), f"{path.relative_to(package)}:")
    assert any(place.startswith("cli/") for place in found)
    assert [place for place in found if not place.startswith(exempt)] == []


def test_an_actions_setting_that_is_given_to_read_is_sent_on():
    with pytest.raises(UsageError, match=r"no setting `split_size`\. Give it to the action"):
        howdah.read("in", split_size="1MB")
