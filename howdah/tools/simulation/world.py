"""One simulated run: each master resumes the one before, until the job has ended."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

import msgspec
from loguru import logger
from msgspec import Struct
from msgspec.structs import replace

from howdah import commit
from howdah.actors.assembly import start_master
from howdah.actors.messages import Summary
from howdah.actors.workflow import Workflow
from howdah.commit import lifecycle
from howdah.commit.fingerprint import CurrentJob
from howdah.graph import ids
from howdah.graph.errors import HowdahError, describe_error
from howdah.graph.intent import Intent
from howdah.graph.records import Settings
from howdah.master.settings import resolve_settings
from howdah.runtime.messages import Facts
from howdah.storage.manifest import Manifest
from howdah.storage.memory import MemoryStorage
from howdah.storage.memory_bucket import MemoryBucket
from howdah.tools.simulation.changes import NOTHING, change_job, damage
from howdah.tools.simulation.checks import Checks
from howdah.tools.simulation.faults import ENDING, STARTING, Fault, plan_faults
from howdah.tools.simulation.injector import Injector, MasterDied
from howdah.tools.simulation.nodes import VirtualNodes
from howdah.tools.simulation.output_checks import OutputChecks
from howdah.tools.simulation.processes import SharedState
from howdah.tools.simulation.program import SimulatedProgram
from howdah.tools.simulation.random_jobs import random_shape, with_extras
from howdah.tools.simulation.runtime import Violation, VirtualRuntime
from howdah.tools.simulation.shape import JobShape
from howdah.worker.dependencies import DependencyChecker

_FIRST_JOB_MS = 1_000_000_000_000
_RESTART_S = 1.0

_encode = msgspec.msgpack.Encoder().encode


class Scenario(NamedTuple):
    seed: int  # Here it fixes only durations, the order of delivery and what a power cut takes.
    shape: JobShape
    faults: tuple[Fault, ...]

    @classmethod
    def of(cls, seed: int, shape: JobShape | None, kinds: Sequence[str]) -> "Scenario":
        random = Random(f"scenario {seed}")
        job = shape or random_shape(random)
        faults = plan_faults(random, job, kinds)
        return cls(seed, shape or with_extras(job, random), faults)


class SeedResult(Struct, kw_only=True):
    broken: str = ""  # The promise, if one was broken.
    reason: str = ""
    summary: Summary | None = None
    digest: bytes = b""
    events: int = 0
    faults: list[str] = []
    makespan_s: float = 0.0
    busy_s: float = 0.0
    location_bytes: int = 0
    localities: Counter[str] = msgspec.field(default_factory=Counter)


Listener = Callable[[Facts], None]  # Of each log line, and of each fault as {"time", "fault"}.


def simulate(scenario: Scenario, listener: Listener | None = None) -> SeedResult:
    logger.disable(commit.__name__)  # Its notes are for the user of a real run.
    try:
        return _World(scenario, listener).run()
    finally:
        logger.enable(commit.__name__)


def _current_job(shape: JobShape) -> CurrentJob:
    job, inputs = shape.job, shape.inputs
    by_path = {file.path: file for files in inputs.values() for file in files}
    settings = tuple(Settings(params=str(shape.day)) for _ in job.stages)
    steps = range(2 * len(shape.stages))  # Each may be followed by one that is added.
    code = {path: digest for step in steps for path, digest in shape.code_of(step).items()}
    identity, checker = f"day {shape.day}" if job.replaces else "", DependencyChecker()
    return CurrentJob(job, inputs, settings, code.get, by_path.__getitem__, checker, identity)


class _World:
    def __init__(self, scenario: Scenario, listener: Listener | None) -> None:
        self._shape = shape = scenario.shape
        self._listener = listener
        self._random = Random(f"world {scenario.seed}")
        self._result, self._trace = SeedResult(), hashlib.sha256()
        self._disk = MemoryStorage(shape.can_exchange)
        self._program = SimulatedProgram(shape, self._disk)
        self._output = OutputChecks(shape, self._disk, self._program)
        self._destination = self._output.destination
        self._injector = Injector(shape, scenario.faults, self._tell_fault)
        self._disk.before_change = self._injector.before_disk_change
        if isinstance(bucket := self._destination.disk, MemoryBucket):
            bucket.fault_for_copy = self._injector.fault_for_copy
        self._current = _current_job(shape)
        self._runtime = self._new_runtime("0", 0.0)
        self._starts = 0
        self._checks: Checks | None = None  # Of the last master that got as far as its actors.
        self._readers: dict[str, Listener] = {}
        self._cut_at: float | None = None

    def run(self) -> SeedResult:
        result = self._result
        try:
            self._run_to_the_end()
            for change in self._shape.changes:
                self._run_after(change)
            if self._shape.writing.replace and self._output.reported_success:
                self._run_the_next_day()
        except Violation as violation:
            result.broken, result.reason = violation.promise, str(violation)
        except Exception as error:
            result.broken = "a resume never raises"
            result.reason = f"{result.broken}: {type(error).__name__}: {error}"
        result.digest, result.faults = self._trace.digest(), self._injector.landed
        result.makespan_s = self._runtime.clock
        return result

    def _run_to_the_end(self) -> None:
        while not self._start_or_resume():
            self._output.whole_or_absent()
            self._runtime.clock += _RESTART_S

    def _run_the_next_day(self) -> None:
        """Another job replaces some of the table. Then the first is resumed once more."""
        first = self._current
        self._tell_fault("change: the next day's job")
        self._change_to(replace(self._shape, day=self._shape.day + 1))
        self._checks = None
        self._run_to_the_end()
        self._disk.before_change = lambda path: None
        again = lifecycle.start_run(self._destination, first, Intent(resume=True), self._claim)
        if not isinstance(again, Manifest):
            raise Violation("a committed job is not applied again", f"as {again.job.job_id}")

    def _change_to(self, shape: JobShape) -> None:
        self._shape = shape
        self._program, self._current = SimulatedProgram(shape, self._disk), _current_job(shape)
        self._output.expect(shape, self._program)
        self._runtime.clock += _RESTART_S

    def _run_after(self, change: str) -> None:
        if not self._output.reported_success:
            return
        self._tell_fault(f"change: {change}")
        self._disk.before_change = lambda path: None
        damage(change, self._destination, self._disk, self._random)
        self._disk.before_change = self._injector.before_disk_change
        self._change_to(shape := change_job(self._shape, change, self._random))
        self._run_to_the_end()
        assert self._result.summary
        job = self._result.summary.counters.get("job", {})
        ran = job.get("TOTAL_LAUNCHED_MAPS", 0) + job.get("TOTAL_LAUNCHED_REDUCES", 0)
        is_excused = (
            self._injector.landed
            or shape.failing_task
            or shape.bad_record_in
            or shape.crashing_record_in
        )
        if change == NOTHING and ran and not is_excused:
            raise Violation("unchanged work is reused", f"{ran} attempts ran")
        if not self._injector.landed:
            self._output.left_alone()

    def _start_or_resume(self) -> bool:
        """One `howdah --resume`. False if a fault stopped it, so that it must be run again."""
        landed, before = self._injector.landed, len(self._injector.landed)
        self._starts += 1
        try:
            try:
                summary = self._result.summary = self._master()
            except (OSError, HowdahError) as error:
                if "disk_fails" not in landed[before:]:
                    raise Violation("a resume can start", describe_error(error)) from error
                return False
            self._injector.after_master_exit()
        except MasterDied as death:
            if death.fault.kind == "power_cut":
                self._disk.cut_power(self._random, loss=self._random.choice([0.5, 1.0]))
                self._cut_at = self._cut_at or self._runtime.clock
            return False
        if summary.state != "SUCCEEDED":
            return len(landed) == before
        if self._destination.staged_jobs() and "disk_fails" not in landed:
            raise Violation("no litter", f"{self._destination.staged_jobs()} is still staged")
        return True

    def _master(self) -> Summary:
        """Does what `howdah.master` does around its actors, but without locks or a run record."""
        self._injector.reach(STARTING)
        self._disk.make_folder(self._destination.hidden)
        # Once told of a success, the user has no reason to ask for it to be replaced.
        overwrite = self._shape.earlier_result and not self._output.reported_success
        overwrite &= not self._shape.writing.replace
        intent = Intent(overwrite, resume=True, incremental=bool(self._shape.changes))
        if self._shape.changes and self._output.reported_success:
            self._output.expect(self._shape, self._program)  # This run replaces that result.
        run = lifecycle.start_run(self._destination, self._current, intent, self._claim)
        if isinstance(run, Manifest):
            self._output.succeeded(run.counters)
            return Summary(state="SUCCEEDED", counters=run.counters)
        if self._checks and not run.cache:
            self._checks.resumed_with(run.recovered, self._cut_at)
        summary = self._serve(run)
        self._injector.reach(ENDING)
        if summary.state == "SUCCEEDED":
            self._output.succeeded(summary.counters)
        run.finish(summary)
        return summary

    def _claim(self, earlier: str | None) -> lifecycle.RunPlace:
        folder = earlier or f"/runs/{ids.job_id(_FIRST_JOB_MS + self._starts)}"
        self._disk.make_folder(folder)
        return lifecycle.RunPlace(folder, f"{folder}/shuffle")

    def _serve(self, run: lifecycle.Run) -> Summary:
        shape, spec, job = self._shape, self._current.spec, run.job
        runtime = self._runtime = self._new_runtime(str(job.resumes), self._runtime.clock)
        self._program.forget_reads()
        shared = SharedState(
            shape=shape,
            runtime=runtime,
            disk=self._disk,
            program=self._program,
            random=self._random,
            scratch=run.place.scratch,
            fault_for=self._injector.fault_for,
            last_move=runtime.clock,
        )
        checks = self._checks = Checks(shared, self._injector)
        self._readers, self._cut_at = checks.readers, None
        summaries: list[Summary] = []

        def finish(summary: Summary) -> None:
            summaries.append(summary)
            runtime.stopped = True

        try:
            nodes = VirtualNodes(shared)
            self._injector.attach(runtime, nodes)
            settings = resolve_settings(spec, job, nodes.specs, run.staging.attempts)
            settings = replace(settings, direct_bytes=shape.direct_bytes)
            workflow = Workflow(settings, spec.stages, run.recovered)
            start_master(runtime, workflow, nodes, run.staging, run.journal, finish)
            runtime.run()
            checks.ended(summaries[0])
        finally:
            runtime.stop_actors()
            self._result.busy_s += shared.busy_s
            self._result.location_bytes += shared.location_bytes
            self._result.localities += checks.localities
        return summaries[0]

    def _new_runtime(self, origin: str, clock: float) -> VirtualRuntime:
        return VirtualRuntime(origin, clock, self._random, self._shape.jitter_s, self._record)

    def _record(self, line: Facts) -> None:
        self._result.events += 1
        self._trace.update(_encode(line))
        if self._listener:
            self._listener(line)
        if reader := self._readers.get(line["event"]):
            reader(line)

    def _tell_fault(self, text: str) -> None:
        self._trace.update(text.encode())
        if self._listener:
            self._listener({"time": self._runtime.clock, "fault": text})
