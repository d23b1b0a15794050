"""A run's steps as the user wrote them: each is one stage, with any helper stages."""

from collections.abc import Iterator
from functools import reduce

from howdah.actors.job_state import add_counters
from howdah.graph.operators import Exchange, Fused, Op
from howdah.graph.protocol import Counters
from howdah.graph.spec import JobSpec
from howdah.graph.stage import Stage
from howdah.plan.explain import describe
from howdah.runtime.display import list_changes
from howdah.runtime.units import format_duration
from howdah.tools.inspection.figures import counter_rows, describe_plan
from howdah.tools.inspection.history import RunHistory, StageHistory
from howdah.tools.inspection.prose import span

_UNFINISHED = {
    "RUNNING": "running",
    "FAILED": "failed",
    "KILLED": "stopped",
    "CUT_OFF": "cut off",
}


class StepHistory:
    def __init__(
        self, history: RunHistory, number: int, stages: list[StageHistory], settings: Stage | None
    ) -> None:
        self._history, self.number, self.stages = history, number, stages
        own = stages[0]
        self.name, self.began = own.name, own.began
        self.seconds = sum(stage.ended - stage.began for stage in stages)
        self.outcome = next((s.outcome for s in stages if s.outcome != "SUCCEEDED"), "SUCCEEDED")
        self.counters: Counters = reduce(add_counters, (stage.counters for stage in stages))
        self.reads = [*own.inputs, *(history.stage(each).name for each in own.upstream)]
        self.verbs = _verbs(history, settings) if settings else []
        self._is_join = bool(settings and any(each.is_held for each in settings.inputs))

    def rows(self) -> Iterator[tuple[str, str]]:
        """The step's facts, as (heading, text) pairs."""
        own = self.stages[0]
        if self.reads:
            yield "reads", ", ".join(self.reads)
        verdict = f", {_UNFINISHED[self.outcome]}" if self.outcome in _UNFINISHED else ""
        yield "time", f"{span(self.seconds)}, from {format_duration(self.began)}{verdict}"
        if beside := self._beside():
            yield "beside", list_changes(beside)
        if own.maps or own.reduces:
            yield "tasks", describe_plan(own.maps, own.reduces, own.bytes)
        elif self._is_join and self.outcome == "SUCCEEDED":
            yield "tasks", "none: one side is small, so later maps look it up"
        if self.counters:
            yield from counter_rows(self.counters)

    def _beside(self) -> list[str]:
        own = self.stages[0]
        return [
            other.name
            for other in self._history.started().values()
            if other.role == "step" and other is not own
            if other.began < own.ended and own.began < other.ended
        ]


def steps_of(history: RunHistory, spec: JobSpec | None) -> list[StepHistory]:
    """Those that have started since the last resume."""
    settings = {stage.number: stage for stage in spec.stages} if spec else {}
    numbers: dict[str, list[int]] = {}
    for number, stage in history.started().items():
        numbers.setdefault(stage.name, []).append(number)
    return [
        StepHistory(history, each[0], [history.stages[n] for n in each], settings.get(each[0]))
        for each in numbers.values()
    ]


def _verbs(history: RunHistory, stage: Stage) -> list[str]:
    """A dataset's verbs, in order. Of the two ways to join, only the one that ran is listed."""
    if not (pipeline := stage.pipeline):
        return []
    if any(each.is_held for each in stage.inputs) and not history.stage(stage.number).maps:
        return []  # A later stage's maps did this join, with the verbs before it.
    ran = {e.name for e in stage.inputs if e.stage is not None and history.stage(e.stage).maps}
    ops: list[Op | Exchange] = []
    for source, branch in zip(stage.inputs, pipeline.branches, strict=True):
        if ran.isdisjoint(source.unless):
            own = _unfused(branch.ops)
            ops = [op for op in ops if op not in own] + own  # A verb after a union is told once.
    ops += [*filter(None, [pipeline.exchange]), *_unfused(pipeline.reduce_ops)]
    return list(filter(None, map(describe, ops)))


def _unfused(ops: tuple[Op, ...]) -> list[Op | Exchange]:
    return [each for op in ops for each in (op.calls if isinstance(op, Fused) else [op])]
