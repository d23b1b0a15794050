import os
import re
import signal
import sys

import pytest
from workspace import ROOT, held_job, holding, journalled, wait_for

from howdah.graph.ids import TaskName, attempt_id, task_id
from howdah.graph.operators import (
    Branch,
    Call,
    Distinct,
    Function,
    Group,
    Join,
    JoinRule,
    Pipeline,
    Sort,
)
from howdah.graph.spec import JobSpec
from howdah.graph.stage import Stage
from howdah.tools.inspection.advice import advise
from howdah.tools.inspection.catalog import StoredRun
from howdah.tools.inspection.critical_path import critical_path
from howdah.tools.inspection.diagrams import render_states
from howdah.tools.inspection.explanation import explain_job
from howdah.tools.inspection.findings import cohorts
from howdah.tools.inspection.history import AttemptHistory, RunHistory, StageHistory, TaskHistory
from howdah.tools.inspection.prose import lay_out
from howdah.tools.inspection.replay import read_history
from howdah.tools.inspection.story import tell_task
from howdah.tools.inspection.timeline import assign_lanes, usage

CLUES = {
    "raises": ["temperatures.tsv, line 17", "warmest.py", "ValueError", "bad_records", "debug"],
    "segfault": ["SIGSEGV", "04.txt, line 2", "crash.py"],
    "timeout": ["no progress for 2 s", "04.txt, line 2", "hang.py", "[limits] timeout"],
    "memory": ["node0 killed it", "04.txt, line 2", "hoard.py", "[limits] memory"],
    "averaging": ["A combiner folded", "wrong for a mean"],
}


@pytest.mark.parametrize(
    "config", sorted((ROOT / "configs/failing").glob("*.toml")), ids=lambda path: path.stem
)
def test_explain_alone_finds_why_each_failing_example_fails(workspace, config):
    workspace.run(config, "--output", "out", expect=None)
    text = workspace.run("explain").stdout
    assert [clue for clue in CLUES[config.stem] if clue not in text] == []


def test_a_job_is_explained_through_a_lost_node_a_crash_and_a_resume(eventful):
    text = eventful.run("explain", "out").stdout
    for clue in [
        "succeeded in",
        "before the last resume",
        "1 failed (m1)",
        "ValueError: <img",
        f"{eventful.lost_node} was lost",
        "after a crash",
        "are skewed",
        "has 90% of the records",
    ]:
        assert clue in text
    assert text.replace("\n", "").isprintable()


def test_a_live_run_is_told_from_a_crashed_one(eventful):
    live, crashed = eventful.while_live["explain"].stdout, eventful.after_crash["explain"].stdout
    assert "has been running for" in live and 'saying "<img' in live and "--resume" not in live
    assert "crashed after" in crashed and "job.toml --resume" in crashed


def test_a_tasks_story_tells_how_each_attempt_ended(eventful):
    story = eventful.run("explain", eventful.run_dir.name, "m_000002").stdout
    _, lost, cut_off, resumed = story.split("\nAttempt ")
    assert story.startswith("Map task m2\n  Its input is in/002<img")
    assert f"Its node, {eventful.lost_node}, was lost" in lost
    assert "as a retry" in cut_off and "when the master ended" in cut_off
    assert resumed.startswith("m2_1000") and "read 1 record and wrote 1,500" in resumed
    assert "won the commit" in eventful.run("explain", "r0").stdout


def test_the_critical_path_adds_up_to_the_jobs_time(eventful):
    history = read_history(StoredRun(str(eventful.run_dir)))
    assert sum(stretch.seconds for stretch in critical_path(history)) == pytest.approx(history.end)


def test_a_log_can_be_explained_wherever_it_stops_and_whichever_line_it_lacks(eventful, workspace):
    lines = (eventful.run_dir / "events.jsonl").read_bytes().splitlines(keepends=True)
    telling = [line for line in lines if not re.search(rb"Heartbeat|Sampled|Status|Running", line)]
    for cut in range(len(telling)):
        for kept in (telling[:cut], telling[:cut] + telling[cut + 1 :]):
            run = StoredRun(str(workspace.write("run/events.jsonl", b"".join(kept)).parent))
            history = read_history(run)
            assert explain_job(run, history, lambda *_: "")[-1].title == "Worth changing"
            for task in history.tasks.values():
                assert len(tell_task(history, task)) == 1 + len(task.attempts)


def test_a_backup_and_a_preemption_are_explained(workspace):
    workspace.job(
        """
        import time
        from howdah import task
        def mapper(line):
            time.sleep(100 if (line, task.attempt) == ("slow", 0) else 0)
            yield line, 1
        def reducer(key, ones):
            yield key, sum(ones)
        """,
        files=["slow\n", "quick\n"],
        config="reducers = 1\n[cluster]\nnodes = 2\ncores = 1\n",
    )
    history = read_history(StoredRun(workspace.run("job.toml", "--json").json["run_dir"]))
    tasks = {str(task.name): task for task in history.tasks.values()}
    story = str(tell_task(history, tasks["m0"]))
    assert "as a backup, because m0_0 was 0% done" in story and "away from the straggler" in story
    assert "m0_1 finished first" in story
    assert "It was preempted: m0_1 needed its room" in str(tell_task(history, tasks["r0"]))
    assert tasks["r0"].attempts[0].preempted
    assert any("m0_0 straggled" in stretch.what for stretch in critical_path(history))
    slowest = section(history, "Slowest tasks")[1].split()
    assert (slowest[0], slowest[5]) == ("m0", "2")


def test_a_resume_that_keeps_a_lost_nodes_outputs_is_told_as_the_log_shows(workspace):
    config = "[scheduler]\nspeculation = false\nslow_start = 1.0\n[cluster]\nnodes = 2\ncores = 1\n"
    hold = held_job(workspace, before=1, after=4, config=config)
    master = workspace.start("job.toml")
    try:
        journalled(workspace, 1)
        wait_for(lambda: len({e["id"] for e in workspace.events(status="holding")}) == 2)
        first = next(
            e for e in workspace.events(event="ContainerAssigned") if "m_000000" in e["id"]
        )
        os.kill(workspace.events(event="NodeStarted", node=first["node"])[0]["pid"], signal.SIGKILL)
        wait_for(
            lambda: workspace.events(event="RerunMap") and workspace.events(attempt_to="KILLED")
        )
    finally:
        master.kill()
        master.finish()
    assert "1 lost (m0)" in workspace.run("explain").stdout
    hold.unlink()
    ran = workspace.run("job.toml", "--resume", "--json")
    assert ran.counter("RECOVERED_MAPS") == 1
    history = read_history(StoredRun(ran.json["run_dir"]))
    wasted = [line.partition(" (")[0] for line in section(history, "Attempts that ran in vain")]
    assert sorted(wasted) == ["1 cut off", "1 killed"]
    counters = history.counters["job"]
    assert (counters["NUM_KILLED_MAPS"], counters["TOTAL_LAUNCHED_MAPS"]) == (1, 3 + 4)


def test_results_that_a_resume_cannot_keep_are_called_redone(workspace):
    hold = crash(workspace)
    hold.unlink()
    workspace.write("in/000.txt", "changed\n")
    workspace.write("job.py", (workspace.path / "job.py").read_text() + "# Edited.\n")
    workspace.run("job.toml", "--resume")
    assert re.search(r"1 redone \(m0\).* could not keep", workspace.run("explain").stdout)


def test_a_task_from_the_incremental_cache_counts_as_succeeded(workspace):
    workspace.job(files=["a\n", "b\n"])
    workspace.run("job.toml", "--incremental")
    workspace.write("in/001.txt", "changed\n")
    assert workspace.run("job.toml", "--incremental", "--json").counter("RECOVERED_MAPS") == 1
    assert "tasks succeeded" not in workspace.run("explain").stdout  # As in "2 of 3 tasks".
    assert "reused its result from an earlier run" in workspace.run("explain", "m0").stdout


def test_an_output_names_its_run_from_any_folder(workspace):
    hold = crash(workspace)
    elsewhere = workspace.path / "elsewhere"
    elsewhere.mkdir()
    away = {"cwd": elsewhere, "env": workspace.env | {"HOWDAH_HOME": ""}}
    assert "crashed after" in workspace.run("explain", "../out", **away).stdout
    hold.unlink()
    workspace.run("job.toml", "--resume")
    assert "succeeded in" in workspace.run("explain", "../out", **away).stdout


def test_an_output_whose_run_is_gone_says_how_to_keep_runs(workspace):
    program = "-c", "import howdah; howdah.items(['a']).write('out', overwrite=True)"
    del workspace.env["HOWDAH_HOME"]
    workspace.run(*program, command=[sys.executable])
    assert "set HOWDAH_HOME=.howdah" in workspace.run("explain", "out", expect=2).stderr
    workspace.run(
        *program, command=[sys.executable], env=workspace.env | {"HOWDAH_HOME": ".howdah"}
    )
    assert "succeeded in" in workspace.run("explain", "out").stdout


def test_an_output_in_a_bucket_names_its_run(workspace, bucket):
    workspace.job()
    job_id = workspace.run("job.toml", "--output", f"{bucket.url}/out", "--json").json["job_id"]
    assert workspace.run("explain", f"{bucket.url}/out/").stdout.startswith(f"{job_id} succeeded")
    assert "There is no run" in workspace.run("explain", f"{bucket.url}/other", expect=2).stderr


def crash(workspace):
    """Kills a job once one map has finished and one is held. Returns the file that holds it."""
    hold = held_job(workspace, before=1, after=1)
    master = workspace.start("job.toml")
    try:
        journalled(workspace, 1)
        holding(workspace)
    finally:
        master.kill()
        master.finish()
    return hold


def section(history, title):
    """Its lines, as `explain` prints them."""
    (found,) = (
        s for s in explain_job(StoredRun("absent"), history, lambda *_: "") if s.title == title
    )
    return [line for block in found.blocks for line in lay_out(block, None)]


def made_up(kind, seconds, slots=2, cpu_share=1.0, sizes=None, **counters):
    """A job whose tasks took these times, each on the first slot to come free."""
    counts = (len(seconds), 0) if kind == "m" else (0, len(seconds))
    history = RunHistory("job_1_0001", "SUCCEEDED", cores={"node0": slots}, slots=slots)
    history.stages[0] = StageHistory(*counts, split_size=100, bytes=100 * len(seconds))
    history.stages[0].counters = {"task": counters}
    free = [0.0] * slots
    for number, length in enumerate(seconds):
        name, start = TaskName(0, kind, number), min(free)
        free[free.index(start)] = start + length
        task = TaskHistory(
            task_id(history.job_id, *name), name, bytes=sizes[number] if sizes else 100
        )
        task.winner = AttemptHistory(attempt_id(task.id, 0), 0.0, node="node0", outcome="SUCCEEDED")
        task.winner.placed = task.winner.launched = start
        task.winner.ended, task.winner.cpu_s = start + length, cpu_share * length
        task.attempts.append(task.winner)
        history.tasks[task.id], history.attempts[task.winner.id] = task, task.winner
    history.end = max(free)
    return history


@pytest.mark.parametrize(
    ("history", "setting"),
    [
        (made_up("m", [5, 5, 6, 5]), None),
        (made_up("m", [0.01, 0.01, 0.5]), None),
        (made_up("m", [1, 1, 1, 30]), "speculation = true"),
        (made_up("m", [1, 1, 1, 30], sizes=[30, 30, 30, 100]), "Lower `split_size` under [job]"),
        (made_up("m", [1, 1, 1, 30], sizes=[100, 100, 100, 3000]), "cannot be split"),
        (made_up("m", [20], slots=8), "Lower `split_size` under [job] to 12 B"),
        (made_up("r", [20], slots=8), "reducers = 8"),
        (made_up("m", [0.02] * 500), "or set [scheduler] reuse_processes = true"),
        (made_up("m", [5] * 8, cpu_share=0.05), "[cluster] cores"),
        (made_up("m", [20], cpu_share=0.05, LOAD_MILLISECONDS=9), "`concurrency = 16` under [job]"),
        (made_up("m", [5] * 2, cpu_share=0.05, LOAD_MILLISECONDS=9900, LOADS=2), None),
        (made_up("m", [5] * 8, LOAD_MILLISECONDS=32_000, LOADS=8), "setup_worker"),
        (made_up("m", [5] * 8, LOAD_MILLISECONDS=800, LOADS=8), None),
        (made_up("m", [5] * 8, 8, 3.5, LOAD_MILLISECONDS=9, THREADS_MAX=8), "cores = 4"),
        (made_up("m", [5] * 8, 8, LOAD_MILLISECONDS=9, THREADS_MAX=8), None),
    ],
)
def test_advice_follows_the_evidence(history, setting):
    advice = advise(history, cohorts(history), None)
    assert [setting in str(text) for text in advice] == ([True] if setting else [])


def skewed(*heavy_keys):
    history = made_up("r", [9, 4, 4, 4])
    winners = [task.winner for task in history.tasks.values()]
    winners[0].records_in, winners[0].heavy_keys = 9000, heavy_keys
    return history


MAP = Call("map", Function("map"))


def dataset(exchange=None, ops=(MAP,), **settings):
    return Stage(pipeline=Pipeline((Branch(ops=ops),), exchange), **settings)


WAITING = made_up("m", [5] * 8, cpu_share=0.05, LOAD_MILLISECONDS=9)


@pytest.mark.parametrize(
    ("history", "stage", "expected"),
    [
        (made_up("m", [0.05] * 500), dataset(), None),  # A warm worker starts them in far less.
        (made_up("m", [0.01] * 500), dataset(), "Raise `split_size=`."),
        (made_up("m", [0.01] * 500), dataset(records_per_task=1), "`records_per_task=` on the"),
        (made_up("m", [1, 1, 1, 30]), dataset(), 'scheduler={"speculation": True}'),
        (made_up("m", [1, 1, 1, 30]), dataset(concurrency=4), None),
        (made_up("m", [20], slots=8), dataset(), "Lower `split_size=` to 12 B."),
        (made_up("m", [20], slots=8), dataset(rate=1.0), None),
        (made_up("r", [20], slots=8), dataset(Sort()), "set `reducers=8`"),
        (made_up("r", [20], slots=8), dataset(Sort(limit=3)), None),
        (WAITING, dataset(), "`concurrency=16` on the verb"),
        (WAITING, dataset(ops=()), 'cluster={"cores": ...}'),
        (made_up("m", [5] * 8, LOAD_MILLISECONDS=32_000, LOADS=8), dataset(), "`__call__`"),
        # Each worker imported a package for its first map.
        (made_up("m", [3, 3] + [0.1] * 2, LOAD_MILLISECONDS=5800, LOADS=4), dataset(), None),
        (made_up("m", [3, 3] + [0.1] * 6), dataset(), None),
        (made_up("m", [30, 3] + [0.1] * 6), dataset(), "had no backup"),
        (skewed(("'a'", 8000)), dataset(Group(reducer=Function("reduce"))), "`combiner=`"),
        (skewed(("'a'", 8000)), dataset(Group(takes_tables=True)), "Filter that key out"),
        (skewed(("'a'", 8)), dataset(Group()), "No one key overloads r0: raise `reducers=`."),
        (skewed(), dataset(Distinct()), "Unless most share a key"),
        (skewed(), dataset(Join(JoinRule("left", None, None))), '{"broadcast_size": ...}'),
    ],
)
def test_advice_for_a_dataset_is_true_of_it_and_in_its_terms(history, stage, expected):
    spec = JobSpec(name="job", output="out", stages=(stage,))
    advice = advise(history, cohorts(history, spec, "dataset"), spec, "dataset")
    assert [expected in str(text) for text in advice] == ([True] if expected else [])


def test_a_datasets_run_is_explained_in_the_terms_of_the_program_that_started_it(chain):
    text = chain.run("explain").stdout
    assert re.search(r"map +verbs +map at chain.py, line 13\n", text)
    assert 'limits={"bad_records": ...}' in text and "`reject=`" in text
    assert "[limits]" not in text and "combiner" not in text


@pytest.mark.parametrize("setting", [{"concurrency": 4}, {"rate": 1.0}])
def test_maps_that_wait_as_they_were_told_to_get_no_advice(setting):
    history = made_up("m", [5] * 8, cpu_share=0.05, LOAD_MILLISECONDS=9)
    spec = JobSpec(name="job", output="out", stages=(Stage(**setting),))
    assert advise(history, cohorts(history, spec), spec) == []


@pytest.mark.parametrize("place", ["a.txt, line 7", "a.parquet, row 7", "step 1, record 7"])
def test_a_map_that_fails_at_one_record_of_any_format_is_pointed_to_bad_records(place):
    history = made_up("m", [1])
    [history.failed_task], [attempt] = history.tasks, history.attempts.values()
    attempt.outcome, attempt.why = "FAILED", "exited"
    attempt.reason = f"The job's code failed at {place}: x"
    [advice] = advise(history, [], None)
    assert "bad_records" in advice


def test_only_cores_that_follow_a_memory_shortage_are_said_to_be_for_fewer_neighbours():
    history = made_up("m", [1])
    [task] = history.tasks.values()
    task.winner.cores, task.winner.why = 2, "crowded"
    task.attempts.append(AttemptHistory(attempt_id(task.id, 1), 1.0, cores=4, placed=1.0))
    _, first, second = (str(section.blocks[0]) for section in tell_task(history, task))
    assert "given 2 cores." in first and "given 4 cores, to have fewer neighbours." in second


def failures(*reasons):
    history = made_up("m", [1] * len(reasons))
    for attempt, reason in zip(history.attempts.values(), reasons, strict=True):
        attempt.outcome, attempt.reason = "FAILED", reason
    return section(history, "Attempts that ran in vain")


def test_failures_of_one_kind_are_grouped_and_each_keeps_its_own_error():
    errors = ["OSError: HTTP 503", "KeyError: 'a'", "OSError: HTTP 401", "OSError: HTTP 503"]
    lines = failures(*(f"It failed.\nTraceback (most recent):\n  File\n{e}" for e in errors))
    assert [line for line in lines if not line.startswith(" ")] == [
        "3 failed (m0, m2, m3), costing 3.00 s, for reasons that vary:",
        "m0, m3  OSError: HTTP 503",
        "m2      OSError: HTTP 401",
        "Their full messages differ. This is that of m3_0:",
        "1 failed (m1), costing 1.00 s: KeyError: 'a'",
    ]


def test_a_quoted_failure_is_not_taken_to_speak_for_others_that_differ():
    lines = failures("The mapper exited with 22.\nHTTP 503", "The mapper exited with 22.\nHTTP 401")
    assert lines[1] == "Their full messages differ. This is that of m0_0:"
    assert lines[-1].strip() == "HTTP 503"


def test_a_tasks_time_spans_its_attempts_but_not_its_waits_for_a_slot():
    history = made_up("m", [1, 3])
    task = next(iter(history.tasks.values()))
    task.winner.launched, task.winner.ended = 13, 14
    for number, (start, end) in enumerate([(0, 2), (10, 15)], 1):  # A failure and a straggler.
        task.attempts.append(
            AttemptHistory(attempt_id(task.id, number), 0, launched=start, ended=end)
        )
    rows = [line.split()[:2] for line in section(history, "Slowest tasks")[1:]]
    assert rows == [["m0", "6.00"], ["m1", "3.00"]]


def test_a_stopped_job_was_waiting_for_its_oldest_attempt():
    history = made_up("m", [1, 9, 8])
    history.state, history.phases = "KILLED", [(0, "RUNNING"), (8.5, "KILL_WAIT")]
    stage = history.stages[0]
    stage.phases, stage.ended, stage.outcome = history.phases, 9, "KILLED"
    for attempt in list(history.attempts.values())[1:]:
        attempt.outcome = "KILLED"
    assert critical_path(history)[0][:2] == (8.5, "map m1_0 ran on node0")


def test_attempts_share_a_lane_only_in_turn_and_their_cpu_adds_up():
    history = made_up("m", [4, 1, 1], cpu_share=0.5)
    assert [(lane, each.placed) for lane, each in assign_lanes(history).bars] == [
        (0, 0),
        (1, 0),
        (1, 1),
    ]
    cores, _ = usage(history)
    assert (cores[100], cores[-100]) == (1.0, 0.5)


def test_the_state_diagrams_are_current():
    hint = "run: python -m howdah.tools.inspection.diagrams > docs/internals/states.md"
    assert (ROOT / "docs/internals/states.md").read_text() == render_states(), hint


def test_a_simulated_run_is_read_like_any_other(workspace):
    workspace.job(config='split_size = "64MB"\nreducers = 3\n[cluster]\nnodes = 4\ncores = 2\n')
    workspace.run("simulate", "job.toml", "--input-size", "2GB", "--faults", "none")
    text = workspace.run("explain").stdout
    assert "was simulated" in text and "on 4 nodes with 8 slots" in text
    assert "SUCCEEDED, simulated" in workspace.run("runs").stdout
    assert "no journal" in workspace.run("debug", "m0", expect=2).stderr
    assert "Removed" in workspace.run("clean").stdout
