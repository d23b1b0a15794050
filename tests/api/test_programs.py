"""Datasets in whole programs: scripts, notebooks and the command line."""

import os
import pty
import signal
import sys
from contextlib import suppress

import pytest
from jupyter_client.manager import start_new_kernel
from workspace import ROOT, wait_for

HELD = """
    import os, time, howdah
    HERE = os.getcwd()
    def held(n):
        open(f"{HERE}/started", "w").close()
        while not os.path.exists(f"{HERE}/go"):
            time.sleep(0.02)
        return n
"""
PIPELINE = """
    import dataclasses, howdah
    print("loaded")
    SKIPPED = {"x", "y", "z", "w"}

    @dataclasses.dataclass(frozen=True)
    class Word:
        text: str

    words = howdah.read("in").flat_map(str.split).filter(lambda word: word not in SKIPPED)
    counts = words.map(lambda word: (Word(word), 1)).aggregate("sum")
    names = howdah.items([(Word("a"), "A"), (Word("b"), "B")]).map(tuple)
    pipeline = counts.join(names, how="left").map(lambda pair: f"{pair[1][1]} {pair[1][0]}")

    if __name__ == "__main__":
        raise SystemExit("This is not run for a job.")
"""


@pytest.fixture
def space(workspace):
    workspace.job()
    (workspace.path / "tmp").mkdir()
    workspace.env |= {"PYTHONPATH": str(ROOT), "TMPDIR": str(workspace.path / "tmp")}
    return workspace


def start(space, source, **options):
    return space.start(space.write("program.py", source), command=[sys.executable], **options)


def test_an_interrupt_stops_the_job_and_the_program_goes_on(space):
    source = """
    try:
        howdah.items([1]).map(held).collect()
    except KeyboardInterrupt:
        print(howdah.items([1]).map(str).collect())
    """
    program = start(space, HELD + source)
    wait_for((space.path / "started").exists)
    program.send_signal(signal.SIGINT)
    ran = program.finish(0)
    assert (ran.stdout, ran.stderr) == ("['1']\n", "")
    assert not space.processes()
    assert not os.listdir(space.path / "tmp")


def test_a_killed_program_leaves_no_process_and_no_stored_result(space):
    program = start(space, HELD + "    howdah.items([1]).map(held).collect()")
    wait_for((space.path / "started").exists)
    program.kill()
    program.finish()
    wait_for(lambda: not space.processes())
    assert not os.listdir(space.path / "tmp")


def test_the_next_program_removes_the_folder_of_one_that_was_killed_before_its_first_action(space):
    source = "import os, howdah; rows = howdah.items([1]); os.kill(os.getpid(), 15)"
    start(space, source).finish(-15)
    assert os.listdir(space.path / "tmp")
    start(space, "import howdah; howdah.run('job.toml')").finish(0)
    assert not os.listdir(space.path / "tmp")


def test_a_fork_runs_its_own_actions_and_leaves_its_parents_results_alone(space):
    source = """
    import os, howdah
    stored = howdah.items([1]).map(str).persist()
    if not os.fork():
        raise SystemExit(print(stored.map(len).collect()))
    os.wait()
    print(stored.map(float).collect())
    """
    ran = start(space, source).finish(0)
    assert (ran.stdout, ran.stderr) == ("[1]\n[1.0]\n", "")
    assert not os.listdir(space.path / "tmp")


def test_a_long_action_shows_bars_in_a_terminal(space):
    ours, theirs = pty.openpty()
    space.env["TERM"] = "xterm"
    program = start(space, HELD + "    howdah.items([1]).map(held).collect()", stderr=theirs)
    os.close(theirs)
    shown = b""
    while b"0/1" not in shown:
        shown += os.read(ours, 4096)
    space.write("go", "")
    with suppress(OSError), open(ours, "rb") as rest:
        rest.read()
    program.finish(0)
    assert b"output map" in shown


def test_a_notebook_shows_progress_and_gets_its_own_classes_back(space):
    cells = [
        HELD + "    class Box:\n        def __init__(self, n): self.n = n",
        "print([type(b) is Box for b in howdah.items([Box(1)]).map(held).sort(id).collect()])",
    ]
    shown = []

    def see(message):
        shown.append(message["content"])
        if "<progress" in str(message["content"]):
            space.write("go", "")

    env = space.env | {"IPYTHONDIR": str(space.path / "ipython")}
    manager, client = start_new_kernel(cwd=space.path, env=env, startup_timeout=120)
    try:
        for cell in cells:
            reply = client.execute_interactive(cell.lstrip("\n"), output_hook=see, timeout=120)
            assert reply["content"]["status"] == "ok", reply["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(each.get("text", "") for each in shown).endswith("[True]\n")


def test_a_pipeline_script_is_a_job_whose_stages_are_the_same_in_every_process(space):
    space.write("chain.py", PIPELINE)
    ran = space.run("chain.py", "--output=out", "--json", env=space.env | {"PYTHONHASHSEED": "1"})
    assert space.lines() == ["A 1", "B 2", "None 1"]
    again = space.run(
        "chain.py", "--output=out", "--json", "--resume", env=space.env | {"PYTHONHASHSEED": "2"}
    )
    assert again.json["job_id"] == ran.json["job_id"]
    assert again.counter("TOTAL_LAUNCHED_MAPS") == 0
    assert sorted(space.run("chain.py", "--limit=2").stdout.splitlines()) == space.lines()
    assert list(space.path.glob(".howdah/items/*"))
    space.run("clean")
    assert not list(space.path.glob(".howdah/items/*"))


def test_a_program_may_use_a_cached_function(space):
    source = """
    import functools, howdah
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
    print(howdah.items([80]).map(fibonacci).collect())
    """
    assert start(space, source).finish(0).stdout == "[23416728348467685]\n"


def test_stress_takes_a_pipeline_script(space):
    space.write("chain.py", PIPELINE)
    assert "same answer" in repr(space.run("stress", "chain.py", "--output=out", "--runs=1"))


def test_debug_stops_in_a_pipelines_function(space):
    space.write("chain.py", PIPELINE.replace("{pair[1][0]}", "{1 / (pair[1][0] - 2)}"))
    failed = space.run("chain.py", "--output=out", "--set=limits.max_attempts=1", expect=1)
    assert "chain.py, line 13" in failed.stderr
    session = space.start("debug", stdin=-1).communicate("p pair\nq\n")
    assert "(Word(text='b'), (2, 'B'))" in "".join(session)


def test_a_scripts_large_array_is_kept_for_debug_until_its_run_is_cleaned(space):
    source = """
    import howdah, numpy
    array = numpy.arange(1 << 18) * 3
    pipeline = howdah.items([5]).map(lambda n: int(array[n]) / 0)
    """
    space.write("chain.py", source)
    space.run("chain.py", "--output=out", "--set=limits.max_attempts=1", expect=1)
    assert "-15" in "".join(space.start("debug", stdin=-1).communicate("p -array[n]\nq\n"))
    assert list(space.path.rglob("values"))
    space.run("clean", "--all")
    assert not list(space.path.rglob("values"))


def test_a_pipeline_script_that_cannot_be_loaded_is_a_mistake_of_usage(space):
    space.write("chain.py", "import howdah\npipeline = howdah.items([1]).mapp(str)")
    assert 'chain.py", line 2' in space.run("chain.py", "--output=out", expect=2).stderr
    space.write("chain.py", "import howdah\npipeline = howdah.items([1]).to(rows_per_file=1)")
    assert "for a dataset in a dict" in space.run("chain.py", "--output=out", expect=2).stderr
    space.write("chain.py", "pipeline = [1]")
    assert "is not a dataset" in space.run("chain.py", "--output=out", expect=2).stderr


def test_a_pipeline_script_may_run_actions_of_its_own(space):
    source = """
    import howdah
    def double(n):
        return 2 * n
    pipeline = howdah.items([1, 2]).map(double).persist().map(double).map(str)
    """
    space.write("chain.py", source)
    space.run("chain.py", "--output=out")
    assert space.lines() == ["4", "8"]
