"""Runs a job one attempt at a time, in a temporary folder, with no nodes, retries or journal.

The master's own workflow, jobs and committer make every decision. This only carries their messages.
"""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from howdah.actors import messages as m
from howdah.actors.committer import Committer
from howdah.actors.job import JOB
from howdah.actors.job_state import Job
from howdah.actors.workflow import WORKFLOW, Workflow
from howdah.commit.destination import Destination
from howdah.commit.staging import Staging
from howdah.graph import ids
from howdah.graph.errors import DataError
from howdah.graph.protocol import BadRecord, Counters, Done, MapOutput
from howdah.graph.records import Finished, InputFiles, JobRecord
from howdah.graph.spec import JobSpec, Scheduler
from howdah.graph.stage import Stage
from howdah.master.settings import resolve_settings
from howdah.runtime.machine import MachineCore
from howdah.runtime.messages import Address, Core, Effect, Message
from howdah.storage.local import TemporaryStorage
from howdah.storage.manifest import is_part
from howdah.tools.debugging.local_task import LocalTask, assign


class LocalJob:
    def __init__(
        self, spec: JobSpec, inputs: InputFiles, folder: str, execute: Callable[[LocalTask], Done]
    ) -> None:
        """`inputs` are the files of each named input. `execute` raises if the attempt fails."""
        spec = replace(spec, output=f"{folder}/output", scheduler=Scheduler())
        self._output, self._execute = spec.output, execute
        job = JobRecord(ids.job_id(0), 0, inputs, ())
        listed = {file.path: file for files in inputs.values() for file in files}
        destination = Destination(TemporaryStorage(), spec.output)
        staging = Staging(destination, job, "", False, listed.__getitem__)
        self._settings = resolve_settings(spec, job, [], staging.attempts)
        self._cores: dict[Address, Core] = {
            ("Workflow", ""): MachineCore(WORKFLOW, Workflow(self._settings, spec.stages)),
            ("Committer", ""): Committer(staging),
        }
        self._commit_tasks = staging.commit_tasks
        self._waiting: deque[m.ScheduleTask] = deque()
        self._map_outputs: defaultdict[int, list[MapOutput]] = defaultdict(list)  # By stage.
        self.counters: Counters = {}
        self.skipped: list[BadRecord] = []
        self.notes: list[str] = []

    def run(self) -> None:
        self._deliver([m.JobInit(self._settings.job_id)])
        while self._waiting:
            self._deliver([self._attempt(self._waiting.popleft())])

    def parts(self, folder: str) -> list[bytes]:
        """The paths of an output's parts, in order."""
        names = filter(is_part, os.listdir(at := os.path.join(self._output, folder)))
        return [os.fsencode(f"{at}/{n}") for n in sorted(names, key=lambda n: (len(n), n))]

    def _deliver(self, effects: Sequence[Effect]) -> None:
        for effect in effects:
            match effect:
                case m.ScheduleTask():
                    self._waiting.append(effect)
                case m.MapCompleted(output=output):
                    self._map_outputs[ids.name_of(output.attempt).step].append(output)
                case m.StageFinished(result=result):
                    self._deliver([m.StageCompleted(result)])
                case m.StartStage(stage=stage):
                    self._cores[effect.address] = MachineCore(JOB, Job(self._settings, stage))
                case m.StepStarted(notes=notes):
                    self.notes += notes.splitlines()
                case m.JobFinished(summary=summary):
                    self.counters = {k: v for k, v in summary.counters.items() if k != "job"}
            core: Any = isinstance(effect, Message) and self._cores.get(effect.address)
            if core:
                answers = core.step(effect)
                if isinstance(core, MachineCore) and core.subject.verdict:
                    raise DataError(core.subject.verdict.error)
                self._deliver(answers)

    def _attempt(self, order: m.ScheduleTask) -> m.TaskCompleted:
        name, spec = ids.name_of(order.task), order.spec
        assignment = assign(self._settings.job_id, name, 0, spec.context, spec.work)
        outputs = self._map_outputs[name.step] if name.kind == "r" else ()
        done = self._execute(LocalTask(assignment, tuple(outputs)))
        [error] = self._commit_tasks([m.CommitTask(assignment.attempt, done.files, spec.folder)])
        if error:
            raise error
        self.skipped += done.skipped
        return m.TaskCompleted(order.task, "SUCCEEDED", {}, Finished(assignment.attempt, "", done))


def without_partitions(stage: Stage) -> Stage:
    """The stage with its partition columns left in its rows, and so with no shuffle by them."""
    if not (stage.output and stage.output.writing.partition_by):
        return stage
    writing = replace(stage.output.writing, partition_by=(), replace=None)
    output = replace(stage.output, writing=writing)
    return replace(stage, output=output, reducers=0 if stage.reducers == 0 else None)
