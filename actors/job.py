"""One stage's job: its setup, its plan and its tasks. The workflow commits what it leaves.

Only the job starts or restarts a task, and each task answers once, so the job knows when none of
its work is running.
"""

from msgspec.structs import replace

from howdah.actors import job_tasks
from howdah.actors.job_state import ENDING_WAIT_S, Job, JobState
from howdah.actors.messages import (
    JOB_FAILED,
    EarlierMapsTimedOut,
    FinishedFound,
    KillStage,
    MapOutputLost,
    RerunMap,
    SetupStep,
    StageEnded,
    StageFinished,
    StageResult,
    StartStage,
    StepSetupCompleted,
    StepSetupFailed,
    Summary,
    TaskCompleted,
    TasksTimedOut,
)
from howdah.graph.ids import name_of
from howdah.graph.plan import StagePlan
from howdah.runtime.machine import Machine, Step, ignore, on
from howdah.runtime.messages import After, Effect, remark

# When a map fails, the maps before it may run on this long. If one of them fails too, the error is
# that one's, so it names the first bad record whichever map was quicker.
EARLIER_MAPS_WAIT_S = 2.0


def start(job: Job, event: StartStage) -> Step[Job]:
    job = replace(
        job,
        state=JobState.SETUP,
        recovered=event.recovered,
        later_stages=event.later_stages,
        code=event.recovered.code if event.recovered else {},
        skipped=event.skipped,
    )
    return job, [SetupStep(job.id, job.stage)]


def start_planning(job: Job, event: StepSetupCompleted) -> Step[Job]:
    job = replace(job, incremental=event.work.incremental)
    if job_tasks.has_no_tasks(job, event.work):
        plan = StagePlan(splits=(), split_size=1, reducers=0)
        return _run(replace(job, has_setup=False), plan, [])
    return job_tasks.start_setup_task(replace(job, state=JobState.INITING), event.work)


def start_running(job: Job, event: TaskCompleted) -> Step[Job]:
    job, effects, error = job_tasks.record_answer(job, event)
    if error:
        mistake = job.later_stages is not None and event.failure is not None
        return _end(job, Summary(state="FAILED", error=error, usage_error=mistake), effects)
    assert event.finished and event.finished.done.plan
    if job.incremental:
        job, question = job_tasks.ask_for_finished(job, event.finished.done)
        return replace(job, state=JobState.MATCHING), effects + question
    return _run(job, event.finished.done.plan, effects)


def reuse_tasks(job: Job, event: FinishedFound) -> Step[Job]:
    assert job.plan
    plan = job.plan
    job, effects = job_tasks.adopt_finished(job, event)
    return _run(job, plan, effects)


def _run(job: Job, plan: StagePlan, effects: list[Effect]) -> Step[Job]:
    job, announced = job_tasks.adopt_plan(job, plan)
    return _advance(replace(job, state=JobState.RUNNING), effects + announced)


def count_task(job: Job, event: TaskCompleted) -> Step[Job]:
    was_complete = job.maps.is_complete and job.reduces.is_complete
    job, effects, error = job_tasks.record_answer(job, event)
    # Once the reduces are done, it no longer matters how a map's rerun ends.
    if error and not was_complete:
        culprit = event.task if event.failure else ""
        return _end(job, Summary(state="FAILED", error=error, failed_task=culprit), effects)
    if job.maps.is_complete and job.reduces.is_complete and not was_complete:
        effects += job_tasks.kill_tasks(job, "No reduce needs its output any more.")
    return _advance(job, effects)


def rerun_map(job: Job, event: MapOutputLost) -> Step[Job]:
    if job.reduces.is_complete:
        return job, [remark(decision="not rerun: no reduce needs it")]
    rerun = RerunMap(event.task, event.reason, event.damaged)
    return replace(job, unanswered=job.unanswered + 1), [rerun]


def fail(job: Job, event: StepSetupFailed) -> Step[Job]:
    return _end(job, Summary(state="FAILED", error=event.reason), [])


def kill(job: Job, event: KillStage) -> Step[Job]:
    return _end(job, Summary(state="KILLED", error=event.reason), [])


def await_tasks(job: Job, event: TaskCompleted) -> Step[Job]:
    # What finishes now still goes in the journal, for a resume.
    job, effects, error = job_tasks.record_answer(job, event)
    name = name_of(event.task)
    if event.failure and error and name.kind == "m" and name.number < _earlier_maps(job):
        job = replace(job, verdict=Summary(state="FAILED", error=error, failed_task=event.task))
    return (job, effects) if job.unanswered else _finish(job, effects)


def stop_earlier_maps(job: Job, _event: EarlierMapsTimedOut) -> Step[Job]:
    return job, _stop_tasks(job, spared=0)


def stop_waiting(job: Job, _event: TasksTimedOut) -> Step[Job]:
    return _finish(job, [])


def _advance(job: Job, effects: list[Effect]) -> Step[Job]:
    job, started = job_tasks.start_tasks(job)
    return (job, effects + started) if job.unanswered else _finish(job, effects + started)


def _end(job: Job, verdict: Summary, effects: list[Effect]) -> Step[Job]:
    failed = verdict.state == "FAILED"
    job = replace(job, verdict=verdict, state=JobState.FAIL_WAIT if failed else JobState.KILL_WAIT)
    if not job.unanswered:
        return _finish(job, effects)
    return job, effects + _stop_tasks(job, spared=_earlier_maps(job))


def _stop_tasks(job: Job, spared: int) -> list[Effect]:
    """Kills all but the first `spared` maps, and limits the wait for what follows."""
    assert job.verdict
    reason = JOB_FAILED if job.verdict.state == "FAILED" else job.verdict.error
    # A stage that another stage's failure killed has that reason too, and the same grace.
    grace_s = job.policy.grace_s if reason == JOB_FAILED else 0
    timer = After(ENDING_WAIT_S + grace_s, TasksTimedOut(job.id))
    if spared:
        timer = After(EARLIER_MAPS_WAIT_S, EarlierMapsTimedOut(job.id))
    return [*job_tasks.kill_tasks(job, reason, spared), timer]


def _earlier_maps(job: Job) -> int:
    """How many maps come before the one that failed the job, if a map did."""
    if not job.verdict or not job.verdict.failed_task:
        return 0
    culprit = name_of(job.verdict.failed_task)
    return culprit.number if culprit.kind == "m" else 0


def _finish(job: Job, effects: list[Effect]) -> Step[Job]:
    verdict = job.verdict or Summary(state="SUCCEEDED")
    result = StageResult(
        stage=job.stage,
        summary=replace(verdict, counters=job.counters, kept_folders=job.kept_folders),
        following=job.following,
        had_setup=job.has_setup,
        code=job.code,
        omissions=tuple(sorted(job.omissions, key=lambda omission: name_of(omission.task))),
        is_spooled=bool(job.plan and job.plan.is_spooled),
        schema=job.plan.column_types if job.plan and job.stage.is_added else b"",
        parts_differ=job.parts_differ,
        partition_types=job.partition_types,
        reads_data=job.reads_data,
        key_kinds=job.key_kinds,
        columns=job.columns,
    )
    if job.reduces.total:
        effects.append(StageEnded(job.stage.number))
    ended = Job(job.settings, job.stage, JobState(verdict.state))  # Its plan may be large.
    return ended, [*effects, StageFinished(result)]


_WAITING = {JobState.FAIL_WAIT, JobState.KILL_WAIT}
_ENDED = {JobState.SUCCEEDED, JobState.FAILED, JobState.KILLED}
_AFTER_A_TASK = {JobState.RUNNING, JobState.SUCCEEDED, JobState.FAILED}

JOB: Machine[Job] = Machine(
    "Job",
    on(JobState.NEW, StartStage, start, to={JobState.SETUP}),
    on(
        JobState.SETUP,
        StepSetupCompleted,
        start_planning,
        to={JobState.INITING, JobState.SUCCEEDED},
    ),
    on(JobState.SETUP, StepSetupFailed, fail, to={JobState.FAILED}),
    on({JobState.SETUP, JobState.MATCHING}, KillStage, kill, to={JobState.KILLED}),
    on(JobState.INITING, TaskCompleted, start_running, to=_AFTER_A_TASK | {JobState.MATCHING}),
    on(JobState.MATCHING, FinishedFound, reuse_tasks, to={JobState.RUNNING, JobState.SUCCEEDED}),
    on(JobState.RUNNING, TaskCompleted, count_task, to=_AFTER_A_TASK | {JobState.FAIL_WAIT}),
    on(JobState.RUNNING, MapOutputLost, rerun_map),
    on({JobState.INITING, JobState.RUNNING}, KillStage, kill, to={JobState.KILL_WAIT}),
    on(JobState.FAIL_WAIT, TaskCompleted, await_tasks, to={JobState.FAIL_WAIT, JobState.FAILED}),
    on(JobState.KILL_WAIT, TaskCompleted, await_tasks, to={JobState.KILL_WAIT, JobState.KILLED}),
    on(JobState.FAIL_WAIT, EarlierMapsTimedOut, stop_earlier_maps),
    on(JobState.FAIL_WAIT, TasksTimedOut, stop_waiting, to={JobState.FAILED}),
    on(JobState.KILL_WAIT, TasksTimedOut, stop_waiting, to={JobState.KILLED}),
    # Late news. The first verdict stands.
    ignore(_WAITING | _ENDED, KillStage, MapOutputLost),
    ignore(_ENDED - {JobState.SUCCEEDED}, TaskCompleted, TasksTimedOut),
    ignore(JobState.FAILED, EarlierMapsTimedOut),
    ignore(JobState.KILLED, StepSetupCompleted, StepSetupFailed, FinishedFound),
)
