"""The whole job: starts a Job actor for each stage whose inputs are ready, and owns the commit."""

from enum import StrEnum
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from howdah.actors.job_state import ENDING_WAIT_S, RunSettings, add_counters
from howdah.actors.job_tasks import too_many_bad_records
from howdah.actors.messages import (
    JOB_FAILED,
    AbortJob,
    CommitJob,
    CommitterFailed,
    FailJob,
    JobAbortCompleted,
    JobCommitCompleted,
    JobFinished,
    JobInit,
    KillJob,
    KillStage,
    RecoveredStage,
    StageCompleted,
    StageResult,
    StartStage,
    StepStarted,
    StepSummary,
    Summary,
    WaitTimedOut,
)
from howdah.graph.ids import stage_job_id
from howdah.graph.late_checks import LateChecks, late_checks
from howdah.graph.protocol import BadRecord, Counters
from howdah.graph.stage import Stage, added_stage
from howdah.runtime.machine import Machine, Step, ignore, on
from howdah.runtime.messages import After

_ALWAYS_COUNTED = ["TOTAL_LAUNCHED", "NUM_FAILED", "NUM_KILLED"]
_ZEROS: Counters = {
    "job": {f"{name}_{kind}": 0 for name in _ALWAYS_COUNTED for kind in ("MAPS", "REDUCES")},
    "task": {},
}


class WorkflowState(StrEnum):
    NEW = "NEW"
    RUNNING = "RUNNING"
    COMMITTING = "COMMITTING"
    FAIL_WAIT = "FAIL_WAIT"
    KILL_WAIT = "KILL_WAIT"
    FAIL_ABORT = "FAIL_ABORT"
    KILL_ABORT = "KILL_ABORT"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    KILLED = "KILLED"


class Workflow(Struct, frozen=True):
    settings: RunSettings
    waiting: tuple[Stage, ...]  # The stages that have not started.
    recovered: dict[int, RecoveredStage] = {}
    state: WorkflowState = WorkflowState.NEW
    running: tuple[int, ...] = ()  # The stages that owe a StageCompleted.
    is_code_checked: bool = False
    results: dict[int, StageResult] = {}
    graph: tuple[Stage, ...] = ()  # Without the stages that are added on the way.
    checks: LateChecks = LateChecks()
    verdict: Summary | None = None  # Set on the way to failing or being killed.


def init(flow: Workflow, _event: JobInit) -> Step[Workflow]:
    flow = replace(
        flow,
        state=WorkflowState.RUNNING,
        graph=flow.waiting,
        checks=late_checks(flow.waiting),
    )
    return _start_alone(flow)


def _start_alone(flow: Workflow) -> Step[Workflow]:
    """The job's first setup task checks every later stage, before any map has run."""
    first, *later = flow.waiting
    flow = replace(flow, waiting=tuple(later), running=(first.number,))
    return flow, [replace(_order(flow, first), later_stages=tuple(later))]


def start_ready_stages(flow: Workflow, event: StepStarted | StageCompleted) -> Step[Workflow]:
    if (event if isinstance(event, StepStarted) else event.result).had_setup:
        flow = replace(flow, is_code_checked=True)
    elif not flow.is_code_checked:
        return (flow, []) if flow.running or not flow.waiting else _start_alone(flow)
    ready = {s.number: s for s in flow.waiting if all(n in flow.results for n in s.upstream)}
    waiting = tuple(stage for stage in flow.waiting if stage.number not in ready)
    flow = replace(flow, waiting=waiting, running=(*flow.running, *ready))
    return flow, [_order(flow, stage) for stage in ready.values()]


def advance(flow: Workflow, event: StageCompleted) -> Step[Workflow]:
    result = event.result
    flow = _with_result(flow, result)
    if result.summary.state != "SUCCEEDED":
        return _end(flow, result.summary)
    # Stages that ran side by side have not seen each other's bad records.
    skipped, allowed = _bad_records(flow), flow.settings.policy.bad_records
    if len(skipped) > allowed:
        error = too_many_bad_records(len(skipped), allowed, skipped[-1])
        return _end(flow, Summary(state="FAILED", error=error))
    kinds = (kind for each in flow.results.values() for kind in each.key_kinds)
    counters = {number: each.summary.counters for number, each in flow.results.items()}
    if error := flow.checks.error(counters, kinds, (r.columns for r in flow.results.values())):
        return _end(flow, Summary(state="FAILED", error=error))
    added = [result.following] if result.following else []
    if result.is_spooled:
        added.append(added_stage("assemble", result.stage, flow.graph))
    elif result.parts_differ:
        added.append(added_stage("reconcile", result.stage, flow.graph))
    flow = replace(flow, waiting=(*flow.waiting, *added))
    flow, effects = start_ready_stages(flow, event)
    if flow.running:
        return flow, effects
    commit = CommitJob(_in_order(flow), _summary(flow, Summary(state="SUCCEEDED")))
    return replace(flow, state=WorkflowState.COMMITTING), [commit]


def fail(flow: Workflow, event: FailJob | CommitterFailed) -> Step[Workflow]:
    return _end(flow, Summary(state="FAILED", error=event.reason))


def kill(flow: Workflow, event: KillJob) -> Step[Workflow]:
    return _end(flow, Summary(state="KILLED", error=event.reason))


def hurry_commit(flow: Workflow, event: KillJob) -> Step[Workflow]:
    # A commit takes moments, and then there is nothing to resume.
    flow = replace(flow, verdict=Summary(state="KILLED", error=event.reason))
    return flow, [After(ENDING_WAIT_S, WaitTimedOut(flow.state))]


def await_stages(flow: Workflow, event: StageCompleted) -> Step[Workflow]:
    flow = _with_result(flow, event.result)
    return (flow, ()) if flow.running else _abort(flow)


def stop_waiting(flow: Workflow, event: WaitTimedOut) -> Step[Workflow]:
    return finish(flow, event) if event.waiting_in == flow.state else (flow, ())


def finish(
    flow: Workflow, event: JobCommitCompleted | JobAbortCompleted | WaitTimedOut
) -> Step[Workflow]:
    verdict = Summary(state="SUCCEEDED") if isinstance(event, JobCommitCompleted) else flow.verdict
    assert verdict
    return replace(flow, state=WorkflowState(verdict.state)), [JobFinished(_summary(flow, verdict))]


def _order(flow: Workflow, stage: Stage) -> StartStage:
    job = stage_job_id(flow.settings.job_id, stage.number)
    return StartStage(job, stage, flow.recovered.get(stage.number), skipped=len(_bad_records(flow)))


def _with_result(flow: Workflow, result: StageResult) -> Workflow:
    number = result.stage.number
    running = tuple(other for other in flow.running if other != number)
    return replace(flow, running=running, results=flow.results | {number: result})


def _in_order(flow: Workflow) -> tuple[StageResult, ...]:
    return tuple(flow.results[number] for number in sorted(flow.results))


def _bad_records(flow: Workflow) -> list[BadRecord]:
    omissions = (omission for result in flow.results.values() for omission in result.omissions)
    return [record for omission in omissions for record in omission.records]


def _summary(flow: Workflow, verdict: Summary) -> Summary:
    """A step's counters include those of its helper stages."""
    steps: dict[str, Counters] = {}
    for result in _in_order(flow):
        name = result.stage.name
        steps[name] = add_counters(steps.get(name, _ZEROS), result.summary.counters)
    return replace(
        verdict,
        counters=reduce(add_counters, steps.values(), _ZEROS),
        steps=tuple(StepSummary(name, counters) for name, counters in steps.items()),
        kept_folders=sum(result.summary.kept_folders for result in flow.results.values()),
    )


def _end(flow: Workflow, verdict: Summary) -> Step[Workflow]:
    failed = verdict.state == "FAILED"
    state = WorkflowState.FAIL_WAIT if failed else WorkflowState.KILL_WAIT
    flow = replace(flow, verdict=verdict, state=state)
    if not flow.running:
        return _abort(flow)
    # Each job times its own wait for its tasks, so the workflow needs no timer for the jobs.
    reason = JOB_FAILED if failed else "The job was stopped."
    jobs = (stage_job_id(flow.settings.job_id, number) for number in flow.running)
    return flow, [KillStage(job, reason) for job in jobs]


def _abort(flow: Workflow) -> Step[Workflow]:
    failed = flow.state == WorkflowState.FAIL_WAIT
    state = WorkflowState.FAIL_ABORT if failed else WorkflowState.KILL_ABORT
    return replace(flow, state=state), [AbortJob(), After(ENDING_WAIT_S, WaitTimedOut(state))]


_S = WorkflowState
_WAITING = {_S.FAIL_WAIT, _S.KILL_WAIT}
_ABORTING = {_S.FAIL_ABORT, _S.KILL_ABORT}
_ENDED = {_S.SUCCEEDED, _S.FAILED, _S.KILLED}
_FAILING = {_S.FAIL_WAIT, _S.FAIL_ABORT}

WORKFLOW: Machine[Workflow] = Machine(
    "Workflow",
    on(_S.NEW, JobInit, init, to={_S.RUNNING}),
    on(_S.RUNNING, StepStarted, start_ready_stages),
    on(_S.RUNNING, StageCompleted, advance, to={_S.RUNNING, _S.COMMITTING} | _FAILING),
    on(_S.RUNNING, FailJob, fail, to={_S.FAIL_WAIT}),
    on(_S.RUNNING, KillJob, kill, to={_S.KILL_WAIT}),
    on(_S.COMMITTING, JobCommitCompleted, finish, to={_S.SUCCEEDED}),
    on(_S.COMMITTING, CommitterFailed, fail, to={_S.FAIL_ABORT}),
    on(_S.COMMITTING, KillJob, hurry_commit),
    on(_S.COMMITTING, WaitTimedOut, stop_waiting, to={_S.KILLED}),
    ignore(_S.COMMITTING, FailJob),  # The commit needs neither the nodes nor the journal.
    on(_S.FAIL_WAIT, StageCompleted, await_stages, to=_FAILING),
    on(_S.KILL_WAIT, StageCompleted, await_stages, to={_S.KILL_WAIT, _S.KILL_ABORT}),
    on(_S.FAIL_ABORT, JobAbortCompleted, finish, to={_S.FAILED}),
    on(_S.KILL_ABORT, JobAbortCompleted, finish, to={_S.KILLED}),
    on(_S.FAIL_ABORT, WaitTimedOut, stop_waiting, to={_S.FAIL_ABORT, _S.FAILED}),
    on(_S.KILL_ABORT, WaitTimedOut, stop_waiting, to={_S.KILLED}),
    # Late news. The first verdict stands.
    ignore(set(_S) - {_S.NEW, _S.RUNNING}, StepStarted),
    ignore(_WAITING | _ABORTING | _ENDED, KillJob, FailJob),
    ignore(_ENDED, WaitTimedOut, JobAbortCompleted, JobCommitCompleted, CommitterFailed),
)
