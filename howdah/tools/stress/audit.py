"""Finds out whether the job's own code gives one answer, by changing what should not matter."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from howdah.graph.spec import JobSpec
from howdah.graph.stage import Stage
from howdah.master.preparation import list_job_inputs
from howdah.runtime.units import counted, format_duration
from howdah.tools.stress.answers import differing_counters
from howdah.tools.stress.baseline import Baseline, StageSize
from howdah.tools.stress.trial import Trial, TrialRunner
from howdah.tools.terminal import say

_REDUCER_PROPERTIES = ("mapreduce.job.reduces", "mapred.reduce.tasks")

_RANDOM = (
    "The job gives different answers from run to run, with the same settings and no faults. "
    "Look in its code for random numbers, the clock, process ids or files that it changes."
)
_COMBINER = (
    "The job's combiner changes its answer. A combiner may run on any share of a key's values, "
    "and the result must be the same. A mean of means is not the mean: pass (sum, count) pairs, "
    "and divide in the reducer."
)
_OPTIONAL_COMBINER = f"{_COMBINER} As in Hadoop, a command's or an MRJob's may also not run at all."
_SPLITS = (
    "The job's answer depends on how its input is split, which varies with the machine and the "
    "input's size. Most likely the mapper keeps state between records, such as a counter or the "
    "line before: each map starts afresh, and sees only its own split."
)
_SPLITS_OR_COMBINER = f"{_SPLITS} Or the combiner's result depends on the share of values it gets."
_REDUCERS = (
    "The job's answer depends on the number of reducers. Most likely the reducer keeps state "
    "between keys, or a later step relies on the order of its input. If one reducer must see every "
    "key, as for a top ten or a rank, set `reducers = 1`."
)


class AuditFailure(Exception):
    """A check has failed. The text says what happened, and the trials show it."""

    def __init__(self, reason: str, *trials: Trial) -> None:
        super().__init__(reason)
        self.trials = trials


class _Variation(NamedTuple):
    label: str
    spec: JobSpec
    blame: str
    excuse: str = ""  # Why the job may mean to depend on this.


class Audit:
    def __init__(self, runner: TrialRunner, clean: Baseline) -> None:
        self._runner, self._clean = runner, clean
        self.varying_counters: set[str] = set()
        # The settings with the most tasks that still gave the same answer.
        self.finest = clean.spec
        self._steps = [stage for stage in clean.spec.stages if stage.role == "step"]
        self._inputs = list_job_inputs(clean.spec)

    def run(self) -> None:
        """Raises AuditFailure."""
        clean, spec = self._clean, self._clean.spec
        self._repeat()
        if clean.counter("TASKS_GIVEN_UP"):
            say("note: Tasks were given up, so other splits would give other answers.")
            return
        # A Python combiner always runs, so it may count its values or change their type.
        optional = [stage for stage in spec.stages if clean.runs_commands(stage)]
        if any(map(clean.combines, optional)):
            self._try(_Variation("no combiner", _uncombined(spec, optional), _OPTIONAL_COMBINER))
        # Aim for an odd number of maps, at least seven: equal shares would hide a mean of means.
        smaller = self._resplit(lambda shape: shape.bytes // (2 * shape.maps + 5))
        if self._try(_Variation("smaller splits", smaller, _SPLITS, self._split_excuse())):
            self.finest = smaller
        if self._could_have_fewer_maps():
            larger = self._resplit(lambda shape: shape.bytes * 8)
            self._try(_Variation("larger splits", larger, _SPLITS, self._split_excuse()))
        more = self._with_more_reducers(spec)
        excuse = self._reducer_excuse()
        if more != spec and self._try(_Variation("more reducers", more, _REDUCERS, excuse)):
            self.finest = self._with_more_reducers(self.finest)

    def _repeat(self) -> None:
        clean = self._clean
        again = self._run("the same again", clean.spec)
        if again.error:
            raise AuditFailure(f"The job succeeded once, and then failed:\n{again.error}", again)
        if difference := clean.compare_bytes(again, "the same again"):
            raise AuditFailure(f"{_RANDOM}\n{difference}", clean.trial, again)
        self._pass("the same again", again)
        self.varying_counters = set(differing_counters(clean.trial.counters, again.counters))
        for name in sorted(self.varying_counters):
            say(f"note: The counter {name} varies from run to run, so it is not checked.")

    def _try(self, variation: _Variation) -> bool:
        """Whether the answer stayed the same. Raises AuditFailure if it should have."""
        label, blame = variation.label, variation.blame
        trial = self._run(label, variation.spec)
        evidence = self._evidence(trial, label)
        if not evidence:
            self._pass(label, trial)
            return True
        if blame == _SPLITS:
            blame = self._blame_for_splits(variation)
        if blame != _COMBINER and variation.excuse:
            say(f"note: With {label} the result differs, as it may: {variation.excuse}.")
            trial.remove()
            return False
        raise AuditFailure(f"{blame}\n{evidence}", self._clean.trial, trial)

    def _blame_for_splits(self, variation: _Variation) -> str:
        """The combiner is at fault if, without it, the splits make no difference."""
        if not self._clean.counter("COMBINE_INPUT_RECORDS"):
            return _SPLITS
        same, other = self._clean.spec, variation.spec
        ours = self._run("same splits and no combiner", _uncombined(same, same.stages))
        theirs = self._run(f"{variation.label} and no combiner", _uncombined(other, other.stages))
        if ours.error or theirs.error:  # The reducer needs the type that the combiner yields.
            blame = _SPLITS_OR_COMBINER
        else:
            difference = Baseline(ours).compare_records(theirs)
            blame = _SPLITS if difference and not difference.is_rounding else _COMBINER
        ours.remove()
        theirs.remove()
        return blame

    def _evidence(self, trial: Trial, label: str) -> str:
        if trial.error:
            return f"With {label}, it fails:\n{trial.error}"
        difference = self._clean.compare_records(trial)
        if difference is None:
            return ""
        evidence = difference.describe("as configured", label)
        if not difference.is_rounding:
            return evidence
        say(f"note: With {label}, floats differ in their last digits only. {evidence}")
        return ""

    def _run(self, label: str, spec: JobSpec) -> Trial:
        trial = self._runner.run(label.replace(" ", "-"), spec)
        if trial.violation:
            raise AuditFailure(trial.violation, trial)
        return trial

    def _pass(self, label: str, trial: Trial) -> None:
        say(f"{label}: same answer ({describe_run(Baseline(trial))})")
        trial.remove()

    def _resplit(self, size_for: Callable[[StageSize], int]) -> JobSpec:
        clean = self._clean
        sizes = {step.number: size_for(clean.shapes[step.number]) + 1 for step in self._steps}
        return _with_setting(clean.spec, "split_size", sizes)

    def _could_have_fewer_maps(self) -> bool:
        for step in self._steps:
            files = [len(self._inputs[each.name]) for each in step.inputs if each.stage is None]
            fewest = len(step.upstream) + sum(
                -(-n // (step.files_per_task or n or 1)) for n in files
            )
            first, *later = self._clean.shapes_of(step)
            if first.maps > fewest or any(shape.maps > 1 for shape in later):
                return True
        return False

    def _with_more_reducers(self, spec: JobSpec) -> JobSpec:
        """Fewer reducers could break a partitioner. An explicit `reducers = 1` is left alone."""
        if self._clean.mentions(*_REDUCER_PROPERTIES):
            return spec  # An MRJob sets them in its jobconf, which `reducers` would override.
        counts = {}
        for step in self._steps:
            reduces = max(shape.reduces for shape in self._clean.shapes_of(step))
            if reduces > 1 or (reduces and not _sets_reducers(step)):
                counts[step.number] = reduces + 2
        return _with_setting(spec, "reducers", counts)

    def _split_excuse(self) -> str:
        for step in self._steps:
            names = [each.name for each in step.inputs if each.stage is None]
            sizes = [file.size for name in names for file in self._inputs[name]]
            if sizes and step.files_per_task == 1 and (step.split_size or 0) >= max(sizes):
                return "the config gives each map one whole file"
        return self._per_map_excuse()

    def _per_map_excuse(self) -> str:
        clean = self._clean
        published = {
            number
            for stage in clean.spec.stages
            if stage.output
            for number in (stage.upstream if stage.role == "write" else [stage.number])
        }
        for step in self._steps:
            is_map_only = step.number in published and not clean.shapes_of(step)[-1].reduces
            if is_map_only and (
                step.step.mapper or clean.mentions("finish_map", "mapper_final", stage=step)
            ):
                return "each map may sum up its own split, and no reducer brings them together"
        return ""

    def _reducer_excuse(self) -> str:
        clean = self._clean
        steps = [step for step in self._steps if any(s.reduces for s in clean.shapes_of(step))]
        knows_its_share = any(step.step.reducer for step in steps) or clean.mentions(
            "partitioner", "finish_reduce", "reducer_final"
        )
        if knows_its_share and all(map(_sets_reducers, steps)):
            return "the config sets `reducers`, and the code works on a reducer's share as a whole"
        return self._per_map_excuse()


def describe_run(run: Baseline) -> str:
    shapes = run.shapes.values()
    maps, reduces = sum(s.maps for s in shapes), sum(s.reduces for s in shapes)
    tasks = f"{counted(maps, 'map')}, {counted(reduces, 'reduce')}"
    return f"{tasks}, {format_duration(run.trial.seconds)}"


def _sets_reducers(step: Stage) -> bool:
    return step.reducers is not None or any(
        name in step.step.hadoop for name in _REDUCER_PROPERTIES
    )


def _with_setting(spec: JobSpec, name: str, by_stage: Mapping[int, object]) -> JobSpec:
    stages = (
        replace(stage, **{name: by_stage[stage.number]}) if stage.number in by_stage else stage
        for stage in spec.stages
    )
    return replace(spec, stages=tuple(stages))


def _uncombined(spec: JobSpec, stages: Iterable[Stage]) -> JobSpec:
    steps = {s.number: replace(s.step, combiner=None, skips_combiner=True) for s in stages}
    return _with_setting(spec, "step", steps)
