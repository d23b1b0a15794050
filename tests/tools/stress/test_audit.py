"""What `stress` says of a job's own code. `--runs 0` stops before the faults."""

import os
import re
import shlex
from random import Random

import pytest
from workspace import ROOT

from howdah.tools.stress.reuse import _changes

NUMBERS = ["".join(f"{n}\n" for n in range(1, 41))]
BY_PARITY = """
def mapper(line):
    yield int(line) % 2, int(line)
"""
TOP_THREE = """
seen = []

def mapper(line):
    yield int(line), None

def reducer(number, _):
    seen.append(number)

def finish_reduce():
    yield from map(str, seen[-3:])
"""
RUNNING_TOTAL = """
total = 0

def mapper(line):
    global total
    total += int(line)

def finish_map():
    yield "total", total
"""


def audit(workspace, script, config="", expect=0, files=NUMBERS):
    workspace.job(script, files, config)
    return workspace.run("stress", "job.toml", "--runs", 0, "--json", expect=expect)


def test_an_averaging_combiner_is_blamed_and_the_replay_shows_it_again(workspace):
    ran = workspace.run("stress", ROOT / "configs/failing/averaging.toml", "--json", expect=1)
    [failure] = ran.json["failures"]
    assert not ran.json["ok"]
    assert "combiner changes its answer" in failure["reason"]
    assert "The first key that differs is 'a'" in failure["reason"]
    [folder] = (workspace.path / ".howdah").glob("stress_*")
    assert {path.parts[-2] for path in folder.glob("*/out")} == {"clean-run", "smaller-splits"}
    replayed = workspace.run(command=shlex.split(failure["replay"]), expect=1)
    assert failure["reason"] in replayed.stderr


BLAMED = {
    "a combiner that is right only on one map": (
        BY_PARITY + "def reducer(k, ns):\n    ns = list(ns)\n    yield k, sum(ns) / len(ns)\n"
        "combiner = reducer",
        "combiner changes its answer",
    ),
    "an averaging combiner that the reducer cannot do without": (
        BY_PARITY + "def combiner(k, ns):\n    ns = list(ns)\n    yield k, [sum(ns) / len(ns)]\n"
        "def reducer(k, means):\n    yield k, max(mean for [mean] in means)",
        "Or the combiner's result depends",
    ),
    "random output": (
        "import random\ndef mapper(line):\n    yield line, random.random()",
        "different answers from run to run",
    ),
    "state between records": (
        "import itertools\nn = itertools.count()\ndef mapper(line):\n    yield line, next(n)",
        "keeps state between records",
    ),
    "a top three that leaves the reducers to chance": (TOP_THREE, "set `reducers = 1`"),
}


@pytest.mark.parametrize("name", BLAMED)
def test_a_job_at_fault_is_told_why_and_at_which_key(workspace, name):
    script, words = BLAMED[name]
    [failure] = audit(workspace, script, expect=1).json["failures"]
    assert words in failure["reason"]
    assert "The first key that differs is '" in failure["reason"]


RIGHT = {
    "a combiner that counts its values": (
        BY_PARITY + "def combiner(k, ns):\n    yield k, len(list(ns))\n"
        "def reducer(k, counts):\n    yield k, sum(counts)",
        "",
        "smaller splits: same",
    ),
    "a combiner that changes the values' type": (
        BY_PARITY + "def combiner(k, ns):\n    yield k, list(ns)\n"
        "def reducer(k, lists):\n    yield k, sum(map(sum, lists))",
        "",
        "smaller splits: same",
    ),
    "a top three on one reducer": (TOP_THREE, "reducers = 1", "smaller splits: same"),
    "sums in the mapper": (
        RUNNING_TOTAL + "def reducer(key, totals):\n    yield key, sum(totals)",
        'output_format = "csv"',
        "more reducers: same",
    ),
    "a total for each map": (RUNNING_TOTAL, "", "note: With smaller splits the result differs"),
    "float sums": (
        "def mapper(line):\n    yield 'sum', 0.1\n"
        "def reducer(key, parts):\n    total = 0\n    for part in parts:\n        total += part\n"
        "    yield key, total\ncombiner = reducer",
        'output_format = "parquet"',
        "floats differ in their last digits only",
    ),
    "a partitioner that counts on its reducers": (
        BY_PARITY
        + "def partitioner(key, reducers):\n    return [0, 1][key] + 0 // (reducers == 2)",
        "reducers = 2",
        "note: With more reducers the result differs",
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_job_that_is_right_is_not_blamed(workspace, name):
    script, config, words = RIGHT[name]
    ran = audit(workspace, script, config)
    assert ran.json["ok"]
    assert words in ran.stderr


def test_a_job_that_fails_by_itself_is_reported_with_its_own_error(workspace):
    ran = audit(workspace, "def mapper(line):\n    yield 1 / (int(line) - 7), 1", expect=1)
    assert "line 7" in ran.json["failures"][0]["reason"]


def test_a_script_that_is_edited_meanwhile_is_not_called_random(workspace):
    script = """
        def mapper(line):
            yield line, 1

        def finish_reduce():
            with open(__file__, "a") as file:
                file.write("# An edit.\\n")
                yield "size", file.tell()
    """
    assert "changed meanwhile" in audit(workspace, script, expect=1).stderr


def test_a_command_that_asks_hadoop_for_one_reducer_keeps_it(workspace):
    workspace.write("in.txt", NUMBERS[0])
    settings = '[job]\ninput = "in.txt"\noutput = "out"\nmapper = "cat"\nreducer = "wc -l"\n'
    workspace.write("job.toml", settings + 'hadoop = { "mapred.reduce.tasks" = 1 }')
    ran = workspace.run("stress", "job.toml", "--runs", 0)
    assert "smaller splits: same" in ran.stderr
    assert "more reducers" not in ran.stderr


def test_a_commands_combiner_may_not_count_its_values(workspace):
    workspace.write("in.txt", "a\na\nb\n")
    commands = 'mapper = "cat"\ncombiner = "uniq -c"\nreducer = "cat"\n'
    workspace.write("job.toml", '[job]\ninput = "in.txt"\noutput = "out"\n' + commands)
    ran = workspace.run("stress", "job.toml", "--runs", 0, expect=1)
    assert "may also not run at all" in ran.stderr


def test_an_mrjobs_combiner_may_not_count_its_values(workspace):
    pytest.importorskip("mrjob.job")
    script = """
        from mrjob.job import MRJob

        class Count(MRJob):
            def mapper(self, _, line):
                yield int(line) % 2, 5

            def combiner(self, key, values):
                yield key, len(list(values))

            def reducer(self, key, counts):
                yield key, sum(counts)

        if __name__ == "__main__":
            Count.run()
    """
    assert "may also not run at all" in audit(workspace, script, expect=1).stderr


PIPELINE = """
import howdah
words = howdah.read("in").flat_map(lambda line: line.split(), retries=1)
pipeline = words.map(lambda word: (word, 1)).aggregate("sum")
"""


@pytest.mark.parametrize("job", ["job.toml", "pipeline.py"])
def test_incremental_runs_are_checked_after_edits_to_a_copy_of_the_code(workspace, job):
    workspace.job()
    workspace.write("pipeline.py", PIPELINE)
    before = [(workspace.path / name).read_text() for name in ("job.py", "pipeline.py")]
    said = workspace.run("stress", job, "--incremental", "--runs=0").stderr
    reused = dict(re.findall(r"after (.*): same answer, (\d+) reused", said))
    assert (
        reused["moving the code"] == reused["reformatting the code"] == reused["no change"] != "0"
    )
    assert reused["editing its functions"] == "0"
    assert [(workspace.path / name).read_text() for name in ("job.py", "pipeline.py")] == before


def test_a_sorted_dataset_may_keep_the_cuts_of_an_earlier_incremental_run(workspace):
    workspace.write("in.txt", NUMBERS[0])
    workspace.write("job.py", 'import howdah\npipeline = howdah.read("in.txt").map(int).sort()')
    ran = workspace.run("stress", "job.py", "--set=job.reducers=2", "--incremental", "--runs=0")
    assert "after cutting in.txt short: same answer" in ran.stderr


def test_a_rewritten_input_has_the_size_and_mtime_that_the_run_before_saw(tmp_path):
    (file := tmp_path / "in.txt").write_text(NUMBERS[0])
    os.utime(file, (0, 0))
    *_, before, after = [
        (file.read_text(), file.stat().st_size, file.stat().st_mtime_ns)
        for _ in _changes(Random(0), [file], tmp_path / "cache")
    ]
    assert after[0] != before[0] and after[1:] == before[1:]
