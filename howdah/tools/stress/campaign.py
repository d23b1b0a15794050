"""A whole stress test: a clean run, the audit of the job's own code, then runs under faults."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from howdah.commit import runs
from howdah.graph.errors import UsageError
from howdah.graph.plan import display_path
from howdah.graph.spec import JobSpec, with_inputs
from howdah.graph.stage import Input, file_inputs
from howdah.master.preparation import list_job_inputs, reads_table
from howdah.runtime.units import format_duration
from howdah.tools.stress.answers import differing_counters
from howdah.tools.stress.audit import Audit, AuditFailure, describe_run
from howdah.tools.stress.baseline import Baseline
from howdah.tools.stress.faults import FAULT_SCRIPTS
from howdah.tools.stress.plan import Plan, make_plan, spread_out
from howdah.tools.stress.reuse import Reload, check_reuse
from howdah.tools.stress.tables import copy_table, invent_table
from howdah.tools.stress.trial import Trial, TrialRunner
from howdah.tools.terminal import say

_FAILURES_MAX = 3
_HANG_S, _HANG_FACTOR = 120, 20  # A run may take this, plus so many times the clean run's work.
_WHOSE_FAULT = (
    "Undisturbed, the job repeats its answer. So either its code can tell that it was retried (by "
    "task.attempt, or by what it keeps outside task.output_dir), or Howdah is at fault."
)


class Finding(NamedTuple):
    seed: int
    reason: str
    kept: list[Path]


class StressCampaign:
    """Keeps its counts up to date, so that they can be reported if `run` is interrupted."""

    def __init__(self) -> None:
        self.runs = 0
        self.faults = dict.fromkeys(FAULT_SCRIPTS, 0)
        self.findings: list[Finding] = []

    def run(self, spec: JobSpec, seeds: range, reload: Reload | None = None) -> None:
        """With `reload`, it checks incremental runs too."""
        spec = _on_this_machine(spec)
        runner = TrialRunner(_make_folder(spec))
        try:
            self._run(runner, spec, seeds, reload)
        except AuditFailure as failure:
            self._record(seeds.start, failure)
        finally:
            kept = {path for finding in self.findings for path in finding.kept}
            for path in set(runner.folder.iterdir()) - kept if kept else [runner.folder]:
                shutil.rmtree(path, ignore_errors=True)

    def _run(self, runner: TrialRunner, spec: JobSpec, seeds: range, reload: Reload | None) -> None:
        if spec.replaces:
            if reload:
                raise UsageError("A job with `replace` cannot be incremental.")
            self._prepare_table(runner, spec)
        clean = self._baseline(runner, "clean run", spec)
        work_s = clean.trial.seconds + sum(sum(phase.seconds) for phase in clean.phases)
        runner.limit_s = _HANG_S + _HANG_FACTOR * work_s
        audit = Audit(runner, clean)
        audit.run()
        if reload:
            varying = audit.varying_counters
            check_reuse(runner, clean, varying, seeds.start, lambda f: _on_this_machine(reload(f)))
        if not seeds:
            return
        spread = self._baseline(runner, "clean run on 3 nodes", spread_out(audit.finest))
        for seed in seeds:
            plan = make_plan(seed, clean, spread)
            trial = _carry_out(runner, plan, f"seed-{seed}")
            reason = _judge(trial, plan.baseline, audit.varying_counters)
            self.runs += 1
            for fault, _ in trial.landed:
                self.faults[fault.kind] += 1
            descriptions = (
                "; ".join(description for _, description in trial.landed) or "no fault landed"
            )
            verdict = f"{'FAILED' if reason else 'ok'} in {format_duration(trial.seconds)}"
            say(f"{self.runs}/{len(seeds)} seed {seed}: {verdict}: {descriptions}")
            if reason:
                reason = f"{reason}\nFaults: {descriptions}."
                self._record(seed, AuditFailure(reason, plan.baseline.trial, trial))
            else:
                trial.remove()
            if len(self.findings) == _FAILURES_MAX:
                return

    def _prepare_table(self, runner: TrialRunner, spec: JobSpec) -> None:
        """Without a table of the user's, a first run makes one."""
        table = runner.folder / "table"
        if not copy_table(spec, table):
            first = self._baseline(runner, "run that makes the table", spec).trial
            if any(reads_table(spec, source) for source in file_inputs(spec.stages).values()):
                copy_table(replace(spec, output=str(first.output)), table)
            else:
                invent_table(spec, first.output, table)
        runner.table = table

    def _baseline(self, runner: TrialRunner, label: str, spec: JobSpec) -> Baseline:
        trial = runner.run(label.replace(" ", "-"), spec)
        if trial.status == 2:
            raise UsageError(trial.error)
        if trial.violation or trial.error:
            raise AuditFailure(
                trial.violation or f"The {label} failed, with no faults:\n{trial.error}", trial
            )
        baseline = Baseline(trial)
        say(f"{label}: {describe_run(baseline)}")
        return baseline

    def _record(self, seed: int, failure: AuditFailure) -> None:
        self.findings.append(Finding(seed, str(failure), [each.folder for each in failure.trials]))


def _on_this_machine(spec: JobSpec) -> JobSpec:
    """Drops Dask and Slurm, and keeps the job's real output out of its input.

    A trial writes elsewhere, so it would read an output that is inside an input folder.
    """
    listed, with_output = list_job_inputs(spec), list_job_inputs(replace(spec, output=runs.home()))

    def without_output(source: Input) -> Input:
        if source.stage is not None or listed[source.name] == with_output[source.name]:
            return source
        return replace(source, paths=tuple(os.fsdecode(file.path) for file in listed[source.name]))

    local = replace(spec.cluster, dask=None, slurm=False)
    return replace(with_inputs(spec, without_output), cluster=local)


def _make_folder(spec: JobSpec) -> Path:
    needed = {"The run folder": runs.home(), "[cluster] scratch": spec.cluster.scratch}
    for what, path in needed.items():
        if path and Path(path).resolve().is_relative_to(spec.output):
            raise UsageError(
                f"{what} {display_path(path)} is inside the output {display_path(spec.output)}, "
                "which a stress test leaves alone. Choose another output."
            )
    # Private and ignored by git like a run folder, but not to be listed as one.
    folder = Path(runs.RunFolder.create(runs.home()).path).resolve()
    return folder.rename(folder.with_name(f"stress_{folder.name.split('_')[1]}_{os.getpid()}"))


def _carry_out(runner: TrialRunner, plan: Plan, name: str) -> Trial:
    trial = runner.run(name, plan.spec, plan.faults)
    if "timeout" in trial.error and not trial.violation and plan.with_own_timers() != plan.spec:
        # The machine may have become too busy for the short timers, which are not the job's.
        trial.remove()
        return runner.run(name, plan.with_own_timers(), plan.faults)
    return trial


def _judge(trial: Trial, baseline: Baseline, varying_counters: set[str]) -> str:
    if trial.violation:
        return trial.violation
    if trial.error:
        return f"The job failed under faults that it should have survived:\n{trial.error}"
    if difference := baseline.compare_bytes(trial, "under faults"):
        return f"The answer changed under faults. {_WHOSE_FAULT}\n{difference}"
    for name, (ours, theirs) in differing_counters(baseline.trial.counters, trial.counters).items():
        if name not in varying_counters:
            return f"The counter {name} is {theirs:,} under faults, not {ours:,}. {_WHOSE_FAULT}"
    left = _working_folders(trial)
    # Howdah keeps a working folder that the job has left files in, as the clean run would show.
    if left and not _working_folders(baseline.trial):
        return f"The job succeeded but left {left[0]} behind."
    return ""


def _working_folders(trial: Trial) -> list[Path]:
    return list(trial.folder.glob("job_*/work/*"))
