"""Late and duplicate events that have broken Hadoop, each with its MAPREDUCE number."""

from howdah.actors import messages as m
from howdah.actors.shuffle import Shuffle
from howdah.graph.protocol import BadRecord, Done, Position
from howdah.runtime.messages import After
from tests.actors.rig import (
    JOB_ID,
    PART,
    answers,
    asks_for,
    attempt,
    ended,
    exited,
    failed,
    killed,
    like,
    map_output,
    play,
    raised,
    running_job,
    running_task,
    speculate,
    succeeded,
    task,
    twins,
    verdict_of,
)

DAMAGED = m.FetchFailure(attempt("m0_0"), "bad checksum")


def test_4748_of_twins_that_both_succeed_the_first_wins_and_is_counted_once():
    core = twins("m0")
    play(core, (exited("m0_1", Done()), [like(m.StopAttempt, attempt=attempt("m0_0"))]))
    (answer,) = [e for e in core.step(exited("m0_0", Done())) if type(e) is m.TaskCompleted]
    assert answer.finished.attempt == attempt("m0_1")


def test_4890_the_twin_of_a_failed_task_is_stopped_whatever_it_does_next():
    core = running_task("r0", max_attempts=1)
    play(
        core,
        (speculate("r0"), [asks_for("r0_1", "speculative")]),
        (m.ContainerAssigned(attempt("r0_1"), "node1"), [m.LaunchAttempt]),
        (raised("r0_0"), [m.StopAttempt]),
        (m.ContainerLaunched(attempt("r0_1"), pid=1), []),
        (exited("r0_1", PART), [answers("FAILED")]),
    )


def test_4457_many_reports_of_one_damaged_output_rerun_its_map_once():
    play(
        Shuffle(),
        (m.MapCompleted(map_output("m0_0"), maps=1), []),
        (DAMAGED, [like(m.MapOutputLost, task=task("m0"), damaged=True)]),
        (DAMAGED, []),
        (m.MapCompleted(map_output("m0_1"), maps=1), []),
        (DAMAGED, []),
    )


def test_5409_a_fetch_failure_after_the_loss_of_its_node_changes_nothing():
    play(
        Shuffle(),
        (m.MapCompleted(map_output("m0_0"), maps=1), []),
        (m.NodeUnusable("node0"), [like(m.MapOutputLost, damaged=False)]),
        (DAMAGED, []),
    )


def test_7240_and_7249_no_reduce_hears_of_a_map_while_any_of_its_processes_lives():
    play(
        twins("m0"),
        (exited("m0_0", Done()), [m.StopAttempt]),
        (ended("m0_1", "stopped"), [answers("SUCCEEDED")]),
    )
    play(running_job(maps=2, reducers=1), (succeeded("m0"), [m.TaskFinished, m.MapCompleted]))


def test_4774_the_first_verdict_stands_against_news_that_was_queued():
    job = running_job(maps=3, reducers=1, finished=["m0"])
    play(
        job,
        (failed("m1"), [m.KillTask] * 3 + [After]),
        (m.MapOutputLost(task("m0"), "lost"), []),
        (m.KillStage(JOB_ID, "Ctrl-C"), []),
    )
    verdict = verdict_of(job.step(succeeded("m2")))
    assert (verdict.state, verdict.failed_task) == ("FAILED", task("m1"))


def test_6711_and_6826_a_map_lost_during_the_commit_does_not_run_again():
    job = running_job(maps=1, reducers=1, finished=["m0", "r0"])
    lost = m.MapOutputLost(task("m0"), "lost")
    play(job, (lost, []))
    assert job.state == "SUCCEEDED"


def test_4607_a_late_kill_cannot_undo_a_committed_reduce():
    core = running_task("r0")
    play(
        core,
        (exited("r0_0", PART), [m.CommitTask]),
        (m.TaskCommitted(attempt("r0_0")), [answers("SUCCEEDED")]),
        (m.KillAttempt(attempt("r0_0"), "preempted"), []),
        (m.KillTask(task("r0"), "stopped"), []),
    )
    assert core.state == "SUCCEEDED"


def test_a_job_that_is_being_killed_still_journals_what_finishes():
    play(
        running_job(maps=2, reducers=0),
        (m.KillStage(JOB_ID, "Ctrl-C"), [m.KillTask] * 3 + [After]),
        (succeeded("m0"), [m.TaskFinished]),
        (killed("m1"), [m.StageFinished]),
    )


def test_a_reduce_that_starts_late_hears_of_each_valid_output_once():
    shuffle, outputs = Shuffle(), [map_output(f"m{n}") for n in range(20)]
    for output in outputs[:3]:
        shuffle.step(m.MapCompleted(output, maps=20))
    play(
        shuffle,
        (m.ReduceListening(attempt("r0")), [m.SendMapOutputs(attempt("r0"), tuple(outputs[:2]))]),
        (m.MapCompleted(outputs[3], 20), [m.SendMapOutputs(attempt("r0"), tuple(outputs[2:4]))]),
        (DAMAGED, [m.MapOutputLost]),
        (m.ReduceListening(attempt("r1")), [m.SendMapOutputs(attempt("r1"), tuple(outputs[1:4]))]),
    )


def test_a_record_that_only_a_maps_rerun_skips_is_listed_too():
    def skipping(*lines):
        skipped = tuple(BadRecord(Position("in", line), "TimeoutError") for line in lines)
        return Done(skipped=skipped, counters={"task": {"MAP_SKIPPED_RECORDS": len(lines)}})

    core = running_job(1, 1, bad_records=2)
    core.step(succeeded("m0_0", skipping(1)))
    core.step(m.MapOutputLost(task("m0"), "Its node was lost."))
    core.step(succeeded("m0_1", skipping(1, 2), rerun=True))
    (ending,) = [e for e in core.step(succeeded("r0_0")) if type(e) is m.StageFinished]
    listed = [bad.position.line for each in ending.result.omissions for bad in each.records]
    assert listed == [1, 2]
    assert ending.result.summary.counters["task"]["MAP_SKIPPED_RECORDS"] == 2
