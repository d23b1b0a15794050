"""Makes a task's assignment again from the journal, and rebuilds whatever it reads that is gone."""

import os
import pickle
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from howdah.commit.journal import read_journal
from howdah.commit.recovery import stages_as_run
from howdah.commit.runs import RunFolder
from howdah.graph.errors import HowdahError, UsageError
from howdah.graph.ids import Kind, TaskName, number_of
from howdah.graph.plan import InputFile, Split, display_path
from howdah.graph.protocol import (
    BadRecord,
    Done,
    Failed,
    MapOutput,
    MapWork,
    ReduceWork,
    SetupWork,
    Work,
    encode_context,
)
from howdah.graph.records import Finished
from howdah.graph.spec import JobSpec
from howdah.graph.stage import Input, Stage
from howdah.runtime import linux
from howdah.runtime.units import counted
from howdah.storage.listing import describe_file, describe_files
from howdah.storage.local import LocalStorage
from howdah.tools.debugging.fork import Fork, in_fork
from howdah.tools.debugging.local_task import LocalTask, assign
from howdah.tools.inspection.names import no_such_task
from howdah.tools.terminal import say


class TaskRebuilder:
    """Whatever is rebuilt goes in `folder`. The run's own files are only read."""

    def __init__(self, run: RunFolder, spec: JobSpec, folder: str) -> None:
        journal = read_journal(LocalStorage(), run.path)
        if journal is None:
            raise UsageError(f"{run.job_id} has no journal, so its tasks cannot be run again.")
        self._job, self._steps = journal
        self._spec, self._folder = spec, folder
        stages = stages_as_run(spec.stages, self._steps)
        self._stages = {each.number: each for each in stages if not each.is_added}
        self._staging = os.fsencode(f"{folder}/attempts")
        self._slots = len(linux.usable_cpus())
        self._rebuilt: dict[TaskName, Finished | None] = {}  # None for one that was given up.
        self._map_outputs: dict[int, tuple[MapOutput, ...]] = {}  # By step.
        self._distrusted: set[int] = set()  # Steps with a damaged shuffle file.

    def order(self, name: TaskName, attempt: int) -> LocalTask:
        if name.step in self._steps and name.step not in self._stages:
            raise UsageError(f"{name} runs none of the job's code: it finishes the output's files.")
        if name not in (known := self._names()):
            raise no_such_task(name, known)
        return self._order(name, attempt)

    def distrust_shuffle(self, step: int) -> bool:
        """Marks the step's shuffle files to be rebuilt. False if they were marked before."""
        fresh = step not in self._distrusted
        self._distrusted.add(step)
        self._map_outputs.pop(step, None)
        return fresh

    def _names(self) -> list[TaskName]:
        names = []
        for number, stage in self._stages.items():
            if all(upstream in self._steps for upstream in stage.upstream):
                names.append(TaskName(number, "s", 0))
            if step := self._steps.get(number):
                counts: dict[Kind, int] = {"m": len(step.plan.splits), "r": step.plan.reducers}
                names += [TaskName(number, kind, n) for kind in counts for n in range(counts[kind])]
        return names

    def _finished(self, name: TaskName) -> Finished | None:
        return self._steps[name.step].tasks.get((name.kind, name.number))

    def _order(
        self, name: TaskName, attempt: int, skipped: tuple[BadRecord, ...] = ()
    ) -> LocalTask:
        plan = None if name.kind == "s" else self._steps[name.step].plan
        job_id, stage = self._job.job_id, self._stages[name.step]
        context = encode_context(job_id, stage, self._spec.settings, self._staging, plan)
        assignment = assign(job_id, name, attempt, context, self._work(stage, name, skipped))
        return LocalTask(assignment, self._shuffle(name.step) if name.kind == "r" else ())

    def _work(self, stage: Stage, name: TaskName, skipped: tuple[BadRecord, ...]) -> Work:
        if name.kind == "r":
            return ReduceWork()
        if name.kind == "s":
            sources = tuple(map(self._files_of, stage.inspected_sources))
            later = b"" if stage.number else pickle.dumps(self._spec.stages[1:], protocol=5)
            inputs = tuple(map(self._files_of, stage.inputs))
            return SetupWork(inputs, self._slots, sources=sources, later_stages=later)
        split = self._steps[name.step].plan.splits[name.number]
        return MapWork(self._current_split(stage, split), skipped)

    def _current_split(self, stage: Stage, split: Split) -> Split:
        files = self._locate(stage.inputs[split.input], [piece.file for piece in split.pieces])
        pieces = (replace(p, file=file) for p, file in zip(split.pieces, files, strict=True))
        sides = tuple(self._current_split(stage, side) for side in split.sides)
        return replace(split, pieces=tuple(pieces), sides=sides)

    def _files_of(self, source: Input) -> tuple[InputFile, ...]:
        if source.stage is None:
            return tuple(self._inputs(self._job.inputs[source.name]))
        return self._parts(source.stage, self._writers(source.stage))

    def _locate(self, source: Input, files: list[InputFile]) -> list[InputFile]:
        """Some of an input's files, as they are now."""
        if source.stage is None:
            return self._inputs(files)
        with suppress(OSError):
            if files == _describe_now(files):
                return files
        parts = list(self._parts(source.stage, [os.path.basename(file.path) for file in files]))
        if [part.size for part in parts] != [file.size for file in files]:
            raise HowdahError(
                f"Step {source.stage + 1} no longer writes what it did in this run, so this "
                "task's input cannot be rebuilt. Run the job again, and debug that run."
            )
        return parts

    def _inputs(self, files: Sequence[InputFile]) -> list[InputFile]:
        try:
            return list(map(self._compared, files, _describe_now(files)))
        except OSError as error:
            shown = display_path(error.filename)
            raise UsageError(f"Cannot read the input {shown}: {error.strerror}.") from None

    def _compared(self, then: InputFile, now: InputFile) -> InputFile:
        shown = display_path(then.path)
        if now.size != then.size:
            raise UsageError(
                f"The input {shown} has changed since this run. Run the job again, and debug that."
            )
        if (now.mtime_ns, now.version) != (then.mtime_ns, then.version):
            say(f"The input {shown} was modified after this run.")
        return now

    def _writers(self, step: int) -> dict[bytes, TaskName]:
        """The task that wrote each of a step's parts."""
        return {
            file.name: TaskName(step, *task)
            for task, finished in sorted(self._steps[step].tasks.items())
            for file in finished.done.files
            if file.is_part or file.rejects
        }

    def _parts(self, step: int, names: Iterable[bytes]) -> tuple[InputFile, ...]:
        writers = self._writers(step)
        wanted = [(name, writers[name]) for name in names if name in writers]
        self._rebuild([task for _, task in wanted], f"the output of step {step + 1}")
        return tuple(
            describe_file(os.path.join(self._staging, made.attempt.encode(), name))
            for name, task in wanted
            if (made := self._rebuilt[task])
        )

    def _shuffle(self, step: int) -> tuple[MapOutput, ...]:
        if step not in self._map_outputs:
            maps = [TaskName(step, "m", n) for n in range(len(self._steps[step].plan.splits))]
            self._rebuild(
                [name for name in maps if not self._has_shuffle(name)],
                f"the shuffle files of step {step + 1}",
            )
            made = [self._rebuilt.get(name, self._finished(name)) for name in maps]
            self._map_outputs[step] = tuple(
                MapOutput(n, each.attempt, "", each.done.shuffle_file, each.done.shuffle_size)
                if each
                else MapOutput(n, "", "", b"", 0)
                for n, each in enumerate(made)
            )
        return self._map_outputs[step]

    def _has_shuffle(self, name: TaskName) -> bool:
        finished = self._finished(name)
        if not finished or name.step in self._distrusted:
            return False
        return (
            LocalStorage().size(os.fsdecode(finished.done.shuffle_file))
            == finished.done.shuffle_size
        )

    def _rebuild(self, names: list[TaskName], what: str) -> None:
        orders = {}
        for name in dict.fromkeys(names):
            if name in self._rebuilt:
                continue
            if finished := self._finished(name):
                orders[name] = self._order(name, number_of(finished.attempt), finished.done.skipped)
            else:
                orders[name] = self._order(name, 0)
        if orders:
            say(f"Rebuilding {what}: {counted(len(orders), 'task')}.")
        running: deque[tuple[TaskName, Fork]] = deque()
        for name, order in orders.items():
            running.append((name, Fork(order, self._folder)))
            if len(running) == self._slots:
                self._collect(*running.popleft())
        while running:
            self._collect(*running.popleft())

    def _collect(self, name: TaskName, fork: Fork) -> None:
        outcome = fork.outcome()
        if isinstance(outcome, Done):
            self._rebuilt[name] = Finished(fork.task.assignment.attempt, "", outcome)
        elif self._spec.limits.failed_tasks_percent and not self._finished(name):
            self._rebuilt[name] = None
            say(f"{name} failed, and is left out as failed_tasks_percent allows.")
        else:
            reason = outcome.message if isinstance(outcome, Failed) else outcome.reason
            raise HowdahError(f"It needs the output of {name}, which failed.\n{reason}")


def _describe_now(files: Sequence[InputFile]) -> list[InputFile]:
    now = in_fork(lambda: describe_files(file.path for file in files))
    return [now[file.path] for file in files]
