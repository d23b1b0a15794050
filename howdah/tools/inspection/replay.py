"""Builds a run's history from the few kinds of log line that tell it."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, cast

from howdah.graph.ids import name_of, number_of, task_of
from howdah.graph.protocol import Counters
from howdah.runtime.units import format_duration
from howdah.tools.events import Event
from howdah.tools.inspection.catalog import StoredRun
from howdah.tools.inspection.history import (
    AttemptHistory,
    Incident,
    LastStatus,
    Outcome,
    RunHistory,
    Sample,
    StageHistory,
    TaskHistory,
)
from howdah.tools.inspection.log import Log, LogLine
from howdah.tools.inspection.names import short

_ENDS = frozenset({"SUCCEEDED", "FAILED", "KILLED"})
_FORMAT_1_ENDS: dict[str, Outcome] = {"FAIL": "FAILED", "KILL": "KILLED"}  # By a state's prefix.


def read_history(run: StoredRun) -> RunHistory:
    state = run.state()  # First: unless it is running, the log is then complete.
    log = run.log
    replay = _Replay(RunHistory(run.job_id), log)
    handlers = replay.handlers
    for line in log.read(LogLine, handlers):
        try:
            handlers[line.event](replay, line, line.time - log.origin)
        except ValueError:
            log.reject()
    return replay.conclude(state)


class _Replay:
    def __init__(self, history: RunHistory, log: Log) -> None:
        self._history, self._log = history, log
        self._here = os.path.join(os.getcwd(), "")  # Paths are shown as they would be typed.
        self._open: dict[str, AttemptHistory] = {}
        self._nodes: dict[str, int] = {}  # The cores of those that are up.
        self._stragglers: dict[str, str] = {}  # By task, until its backup is asked for.
        self._before_resume: list[AttemptHistory] = []
        self._joining: float | None = None  # When the master began to join a cluster.
        self._is_format_1 = False  # One Job actor ran the steps in turn, with no Workflow.

    def conclude(self, state: str) -> RunHistory:
        """`state` is used if the log has no verdict, as after a second Ctrl-C."""
        history = self._history
        latest = max((attempt.ended for attempt in history.attempts.values()), default=0.0)
        history.end = max(history.end, latest, self._log.latest - self._log.origin)
        if history.state not in _ENDS:
            history.state = state if state in {*_ENDS, "RUNNING"} else "CRASHED"
        outcome: Outcome = "RUNNING" if history.state == "RUNNING" else "CUT_OFF"
        self._close_all(history.end, outcome)
        for stage in history.started().values():
            if stage.outcome == "RUNNING":
                stage.ended, stage.outcome = history.end, outcome
        return history

    def _task(self, task_id: str) -> TaskHistory:
        task = self._history.tasks.get(task_id)
        if task is None:
            name = name_of(task_id)
            if name.kind not in ("m", "r", "s"):
                raise ValueError(task_id)
            task = self._history.tasks[task_id] = TaskHistory(task_id, name)
        return task

    def _attempt(self, attempt_id: str, now: float) -> AttemptHistory:
        attempt = self._history.attempts.get(attempt_id)
        if attempt is None:
            number_of(attempt_id)  # Raises if the id is damaged.
            task, attempt = self._task(task_of(attempt_id)), AttemptHistory(attempt_id, now)
            task.attempts.append(attempt)
            self._history.attempts[attempt_id] = self._open[attempt_id] = attempt
        return attempt

    def _close(self, attempt: AttemptHistory, now: float, outcome: Outcome) -> None:
        attempt.ended, attempt.outcome = now, outcome
        self._open.pop(attempt.id, None)

    def _close_all(self, now: float, outcome: Outcome) -> None:
        for attempt in list(self._open.values()):
            self._close(attempt, now, outcome)

    def _stage(self, number: int) -> StageHistory:
        return self._history.stages.setdefault(number, self._history.stage(number))

    def _job_moved(self, line: LogLine, now: float) -> None:
        if self._is_format_1:
            self._format_1_moved(line.to, now)
        else:
            _enter(self._history.phases, line.to, now)

    def _stage_moved(self, line: LogLine, now: float) -> None:
        if self._is_format_1:
            self._format_1_moved(line.to, now)
        else:
            _enter(self._stage(int(line.id.rpartition("_")[2]) - 1).phases, line.to, now)

    def _format_1_moved(self, state: str, now: float) -> None:
        """Divides the one Job's states between the stages and the whole job."""
        started = self._history.started()
        number = max(started, default=-1)
        if state in ("INITING", "RUNNING"):
            _enter(self._stage(max(0, number)).phases, state, now)
            return
        if started and (last := started[number]).outcome == "RUNNING":
            last.ended, last.outcome = now, _FORMAT_1_ENDS.get(state[:4], "SUCCEEDED")
        if state == "SETUP":
            following = self._stage(number + 1)
            following.phases, following.upstream = [(now, state)], (number,) * bool(started)
        _enter(self._history.phases, "RUNNING" if state == "SETUP" else state, now)

    def _stage_began(self, line: LogLine, now: float) -> None:
        stage = self._stage(line.step - 1)
        stage.name, stage.role, stage.phases = line.name, line.role, [(now, line.to)]
        stage.upstream = tuple(int(each) - 1 for each in dict.fromkeys(line.reads_steps.split()))
        stage.inputs = tuple(filter(None, line.reads_inputs.split(", ")))

    def _stage_planned(self, line: LogLine, _now: float) -> None:
        stage = self._stage(line.step - 1)
        stage.maps, stage.reduces = line.maps, line.reduces
        stage.split_size, stage.bytes = line.split_size, line.bytes

    def _stage_ended(self, line: LogLine, now: float) -> None:
        stage, number = self._stage(line.step - 1), line.step - 1
        earlier = (each for each in self._before_resume if name_of(each.id).step == number)
        stage.outcome, stage.counters = self._result(earlier)
        stage.ended = now
        self._job_moved(line, now)

    def _result(self, earlier: Iterable[AttemptHistory]) -> tuple[Outcome, Counters]:
        """The verdict and counters in the line just read."""
        facts = self._log.facts()
        if facts.get("state") not in _ENDS:
            raise ValueError("no verdict")
        counters: Counters = {}
        for label, count in facts.items():
            group, dot, name = label.partition(".")
            if dot and type(count) is int:
                counters.setdefault(group, {})[name] = count
        # A master counts only its own attempts, and a history covers every master of the run.
        for name, count in _attempt_counts(earlier):
            job = counters.setdefault("job", {})
            job[name] = job.get(name, 0) + count
        return facts["state"], counters

    def _joining_cluster(self, _line: LogLine, now: float) -> None:
        self._joining = now
        self._nodes.clear()

    def _job_began(self, line: LogLine, now: float) -> None:
        history = self._history
        if history.began:
            before = "a crash" if history.state == "RUNNING" else f"it {_PAST[history.state]}"
            text = f"The job was resumed, {format_duration(self._log.paused_s)} after {before}."
            history.incidents.append(Incident(now, "resume", "", text))
            if self._joining is None:
                self._nodes.clear()
            self._before_resume = list(history.attempts.values())
        history.resumed, self._joining = now if self._joining is None else self._joining, None
        history.began = history.began or line.time
        history.state, history.error, history.failed_task = "RUNNING", "", ""
        history.phases, history.counters = [], {}
        for stage in history.stages.values():
            stage.phases, stage.outcome, stage.counters = [], "RUNNING", {}
        self._is_format_1 = line.to == "SETUP"
        self._job_moved(line, now)
        self._close_all(now, "CUT_OFF")

    def _job_ended(self, line: LogLine, now: float) -> None:
        history = self._history
        history.state, history.counters = self._result(self._before_resume)
        history.end, history.error, history.failed_task = now, line.error, line.failed_task

    def _node_joined(self, line: LogLine, _now: float) -> None:
        history = self._history
        history.cores[line.node] = self._nodes[line.node] = line.cores
        history.slots = max(history.slots, sum(self._nodes.values()))

    def _node_lost(self, line: LogLine, now: float) -> None:
        self._nodes.pop(line.node, None)
        text = f"{line.node} was lost: {line.reason}."
        self._history.incidents.append(Incident(now, "node_lost", line.node, text))

    def _released(self, line: LogLine, now: float) -> None:
        if line.blacklisted:
            self._history.incidents.append(Incident(now, "blacklist", line.node, f"{line.reason}."))
        # An attempt that its task withdraws from the queue has no line of its own.
        attempt = self._open.get(line.attempt)
        if attempt and attempt.placed is None:
            self._close(attempt, now, "KILLED")

    def _scheduled(self, line: LogLine, _now: float) -> None:
        task = self._task(line.id)
        if task.winner and task.name.kind != "s":
            task.winner.reason = task.winner.reason or "The resumed job could not keep its result."
        task.state, task.winner = line.to, None
        task.input, task.bytes = line.input.removeprefix(self._here), line.bytes

    def _recovered(self, line: LogLine, now: float) -> None:
        self._scheduled(line, now)
        task = self._task(line.id)
        task.winner = self._history.attempts.get(line.attempt)
        if task.winner:
            task.winner.reason = ""  # An output that was lost with its node can still be on disk.
            note = f"The resumed job kept the result of {short(line.attempt)}."
        else:
            note = "The job reused its result from an earlier run."
        task.notes += ((now, note),)

    def _rerun(self, line: LogLine, now: float) -> None:
        task = self._task(line.id)
        task.state = line.to
        reason = f"Its output could not be fetched: {line.reason}" if line.damaged else line.reason
        if task.winner:
            task.winner.reason = reason
        task.notes += ((now, f"It was scheduled to run again. {reason}"),)

    def _task_killed(self, line: LogLine, now: float) -> None:
        task = self._task(line.id)
        task.state = line.to
        for attempt in task.attempts:
            if attempt.outcome == "RUNNING":
                attempt.reason = attempt.reason or line.reason

    def _judged(self, line: LogLine, now: float) -> None:
        if line.reason:
            self._attempt(line.attempt, now).lagging = line.reason

    def _speculated(self, line: LogLine, _now: float) -> None:
        self._stragglers[line.id] = line.straggler

    def _asked(self, line: LogLine, now: float) -> None:
        attempt = self._attempt(line.attempt, now)
        attempt.urgency = line.urgency
        if line.urgency == "speculative":
            attempt.backup_for = self._stragglers.pop(task_of(attempt.id), "")

    def _placed(self, line: LogLine, now: float) -> None:
        if line.attempt_to == "ASSIGNED":
            attempt = self._attempt(line.attempt, now)
            attempt.placed, attempt.node, attempt.cores = now, line.node, line.cores
            attempt.locality = line.locality

    def _reached_node(self, line: LogLine, _now: float) -> None:
        if line.queued and (attempt := self._open.get(line.container)):
            attempt.placed = None  # It has no slot until it is launched.

    def _launched(self, line: LogLine, now: float) -> None:
        attempt = self._attempt(line.attempt, now)
        attempt.launched = now
        if attempt.placed is None:
            attempt.placed = now
        self._task(line.id).state = line.to

    def _reported(self, line: LogLine, now: float) -> None:
        attempt = self._attempt(line.attempt, now)
        at = line.at.removeprefix(self._here)
        attempt.status = LastStatus(line.fraction, at, line.status, line.quiet_s, line.waiting)
        attempt.cpu_s, attempt.memory = line.cpu_s, max(attempt.memory, line.memory)
        if line.waiting:
            attempt.fed = now
        if attempt.samples is None:
            attempt.samples = []
        attempt.samples.append(Sample(now, line.cpu_s, line.memory))

    def _preempted(self, line: LogLine, now: float) -> None:
        if line.attempt_to in ("KILL_CONTAINER_CLEANUP", "KILLED"):
            attempt = self._attempt(line.attempt, now)
            attempt.preempted = attempt.outcome == "RUNNING"

    def _exited(self, line: LogLine, now: float) -> None:
        attempt = self._attempt(line.attempt, now)
        attempt.exited, attempt.why = now, line.why
        attempt.cpu_s = max(attempt.cpu_s, line.cpu_s)
        attempt.memory = max(attempt.memory, line.memory)
        attempt.records_in, attempt.records_out = line.records_in, line.records_out
        if line.heavy_values_1:
            keys = line.heavy_key_1, line.heavy_key_2, line.heavy_key_3
            values = line.heavy_values_1, line.heavy_values_2, line.heavy_values_3
            attempt.heavy_keys = tuple(pair for pair in zip(keys, values, strict=True) if pair[1])
        self._settled(line, now)

    def _settled(self, line: LogLine, now: float) -> None:
        attempt, task = self._attempt(line.attempt, now), self._task(line.id)
        task.state = line.to
        if line.attempt_to not in _ENDS or attempt.outcome != "RUNNING":
            return
        self._close(attempt, now, cast(Outcome, line.attempt_to))
        if line.attempt_to == "SUCCEEDED":
            task.winner, attempt.reason = attempt, ""
            attempt.committed = line.event == Event.TASK_COMMITTED
        else:
            attempt.reason = line.reason

    handlers: ClassVar[dict[str, Callable[["_Replay", LogLine, float], None]]] = {
        Event.JOINING_CLUSTER: _joining_cluster,
        Event.JOB_INIT: _job_began,
        **dict.fromkeys([Event.KILL_JOB, Event.FAIL_JOB, Event.COMMITTER_FAILED], _job_moved),
        Event.JOB_FINISHED: _job_ended,
        Event.START_STAGE: _stage_began,
        **dict.fromkeys(
            [
                Event.STEP_SETUP_COMPLETED,
                Event.STEP_SETUP_FAILED,
                Event.TASK_COMPLETED,
                Event.KILL_STAGE,
            ],
            _stage_moved,
        ),
        Event.STEP_STARTED: _stage_planned,
        Event.STAGE_COMPLETED: _stage_ended,
        Event.NODE_STARTED: _node_joined,
        Event.NODE_LOST: _node_lost,
        Event.RELEASE_CONTAINER: _released,
        Event.SCHEDULE_TASK: _scheduled,
        Event.RECOVER_TASK: _recovered,
        Event.RERUN_MAP: _rerun,
        Event.KILL_TASK: _task_killed,
        Event.ATTEMPT_PROGRESSED: _judged,
        Event.ADD_SPECULATIVE_ATTEMPT: _speculated,
        Event.REQUEST_CONTAINER: _asked,
        Event.CONTAINER_ASSIGNED: _placed,
        Event.START_CONTAINER: _reached_node,
        Event.CONTAINER_LAUNCHED: _launched,
        Event.STATUS_UPDATE: _reported,
        Event.KILL_ATTEMPT: _preempted,
        Event.CONTAINER_COMPLETED: _exited,
        **dict.fromkeys(
            [Event.CONTAINER_REFUSED, Event.TASK_COMMITTED, Event.TASK_COMMIT_FAILED], _settled
        ),
    }


def _enter(phases: list[tuple[float, str]], state: str, now: float) -> None:
    if not phases or phases[-1][1] != state:
        phases.append((now, state))


def _attempt_counts(attempts: Iterable[AttemptHistory]) -> Iterator[tuple[str, int]]:
    """What each attempt adds to the counters of the group `job`."""
    for attempt in attempts:
        kind = {"m": "MAPS", "r": "REDUCES"}.get(name_of(attempt.id).kind)
        if not kind or attempt.placed is None:
            continue
        yield f"TOTAL_LAUNCHED_{kind}", 1
        yield f"MILLIS_{kind}", round(1000 * attempt.seconds)
        if kind == "MAPS":
            yield f"{attempt.locality}_MAPS", 1
        if attempt.outcome in ("FAILED", "KILLED"):
            yield f"NUM_{attempt.outcome}_{kind}", 1


_PAST = {"SUCCEEDED": "succeeded", "FAILED": "failed", "KILLED": "was stopped"}
