"""Measures a run: which tasks were slow, which keys heavy, and why attempts were lost."""

import re
from functools import partial
from statistics import median
from typing import NamedTuple

from howdah.graph.ids import KIND_NAMES, Kind
from howdah.graph.operators import Call
from howdah.graph.spec import JobSpec, Scheduler
from howdah.graph.stage import Stage
from howdah.graph.trees import nodes_in
from howdah.runtime.terms import Caller, setting
from howdah.tools.inspection.history import AttemptHistory, RunHistory, TaskHistory
from howdah.tools.inspection.names import shorten_ids
from howdah.tools.inspection.prose import Text, Verbatim, phrase

_SKEW_FACTOR, _SKEW_RECORDS_MIN = 2.0, 1000
_PLAIN = Stage()
_CUT_OFF = "It was running when the master ended."
_EXCEPTION = re.compile(r"^Traceback .*\n(?:[ \t].*\n)+(.+)", re.MULTILINE)
_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|\S*/\S*|\d[\d.,]*")


class Cohort:
    """One stage's maps, or its reduces."""

    def __init__(
        self,
        history: RunHistory,
        step: int,
        kind: Kind,
        tasks: list[TaskHistory],
        spec: JobSpec | None,
        caller: Caller,
    ) -> None:
        self.kind, self.tasks = kind, tasks
        self.stage, self.label = history.stages[step], f"{KIND_NAMES[kind]}s"
        # These are the defaults if the run's record lacks them.
        self.settings = (
            next((s for s in spec.stages if s.number == step), _PLAIN) if spec else _PLAIN
        )
        self.scheduler = spec.scheduler if spec else Scheduler()
        self.setting = partial(setting, caller=caller)  # Spells one as the run's caller would.
        self._is_named = history.has_many_stages
        self.done = [(task, task.winner) for task in tasks if task.winner]
        self.typical_s = median([winner.working_s for _, winner in self.done] or [0.0])
        self.working_s = sum(winner.working_s for _, winner in self.done)
        self.cpu_s = sum(winner.cpu_s for _, winner in self.done)
        self.records = sum(winner.records_in for _, winner in self.done)

    @property
    def is_python(self) -> bool:
        """Whether these are maps that call a Python mapper, or a function of a dataset's."""
        pipeline = self.settings.pipeline
        if pipeline and not any(nodes_in(pipeline.branches, Call)):
            return False
        return self.kind == "m" and "LOAD_MILLISECONDS" in self.stage.counters.get("task", {})

    @property
    def reuses_processes(self) -> bool:
        asked = self.scheduler.reuse_processes
        return bool(self.settings.pipeline) if asked is None else asked

    def map_setting(self, key: str, value: int | None = None) -> str:
        """A dataset gives such a setting to a verb, even if the command line runs it."""
        if self.settings.pipeline:
            return f"{setting('job', key, value, 'dataset')} on the verb"
        return self.setting("job", key, value)

    def count(self, name: str) -> int:
        """One of the `task` counters that only Python maps keep."""
        return self.stage.counters["task"].get(name, 0) if self.is_python else 0

    def about(self, text: Text) -> Text:
        """Says which step the text is about, if there are several."""
        return phrase(Verbatim(self.stage.label), ": ", text) if self._is_named else text

    def skew(self) -> "Skew | None":
        """The reduce that got far more records than the others, if one did."""
        if self.kind != "r" or len(self.done) < 2:
            return None
        task, winner = max(self.done, key=lambda pair: pair[1].records_in)
        others = (self.records - winner.records_in) / (len(self.done) - 1)
        if winner.records_in < max(_SKEW_RECORDS_MIN, _SKEW_FACTOR * others):
            return None
        return Skew(task, winner, others)


class Skew(NamedTuple):
    task: TaskHistory
    attempt: AttemptHistory
    others: float  # Their mean number of records.


class Cause(NamedTuple):
    verb: str
    attempts: list[AttemptHistory]
    # The headlines differ only in numbers, paths and quotes.
    by_headline: dict[str, list[AttemptHistory]]


def cohorts(
    history: RunHistory, spec: JobSpec | None = None, caller: Caller = "config"
) -> list[Cohort]:
    return [
        Cohort(history, step, kind, tasks, spec, caller)
        for (step, kind), tasks in sorted(history.peers().items())
    ]


def causes(history: RunHistory) -> list[Cause]:
    """Attempts that ran in vain, grouped by why: failures first, and then the commonest."""
    groups: dict[tuple[str, str], Cause] = {}
    keys: dict[str, tuple[str, str]] = {}  # By reason: thousands may share one.
    for task in history.tasks.values():
        for attempt in task.attempts:
            if not (verb := _waste(task, attempt)):
                continue
            reason = _CUT_OFF if attempt.outcome == "CUT_OFF" else attempt.reason
            if reason not in keys:
                headline = _headline(reason)
                keys[reason] = headline, _PARTICULARS.sub("", headline)
            headline, gist = keys[reason]
            cause = groups.setdefault((verb, gist), Cause(verb, [], {}))
            cause.attempts.append(attempt)
            cause.by_headline.setdefault(headline, []).append(attempt)
    return sorted(groups.values(), key=lambda c: (c.verb != "failed", -len(c.attempts)))


def _waste(task: TaskHistory, attempt: AttemptHistory) -> str:
    """How the attempt's work was wasted, if it was."""
    match attempt.outcome:
        case "FAILED":
            return "failed"
        case "KILLED" if attempt.reason and attempt.node and attempt.exited:
            return "killed"
        case "CUT_OFF" if attempt.launched is not None:
            return "cut off"
        case "SUCCEEDED" if attempt.reason and task.winner and attempt is not task.winner:
            return "redone"
        # If the rerun was called off, the job had no more need of the lost output.
        case "SUCCEEDED" if attempt.reason and not (task.winner and task.state == "KILLED"):
            return "lost"
    return ""


def _headline(reason: str) -> str:
    """The last exception of a traceback, or else the first line."""
    raised = _EXCEPTION.findall(reason)
    return shorten_ids(raised[-1] if raised else reason.partition("\n")[0])[:300]
