"""The program of a step that runs commands."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from msgspec.structs import replace

from howdah.formats.base.source import prefetching
from howdah.graph.errors import UsageError
from howdah.graph.plan import InputFile, Piece, Split, StagePlan
from howdah.graph.protocol import MapWork, SetupWork
from howdah.graph.stage import Input, ReadOptions, Stage
from howdah.hadoop import splits
from howdah.hadoop.command_step import CommandStep, command_step_of
from howdah.hadoop.executables import locate
from howdah.hadoop.keyspec import KeySpec
from howdah.hadoop.limits import classify
from howdah.hadoop.properties import LONGEST_VALUE, note_on_tuning
from howdah.hadoop.settings import COMPARATOR, Framing, Settings, read_settings
from howdah.hadoop.tasks import CommandTask
from howdah.runtime import terms
from howdah.runtime.text import valid
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import Chunk
from howdah.worker.context import TaskContext
from howdah.worker.folder import digest_of
from howdah.worker.parts import Part
from howdah.worker.pipeline import Outline, Program
from howdah.worker.splits import sizing

# A small MRJob gets one reducer: each must import mrjob, and one gives the order of `-r local`.
_SMALLEST_MRJOB_REDUCE = 2 << 20


class CommandProgram(Program):
    """The setup task is given every step of the script. Other tasks find theirs in the plan."""

    runs_commands = True

    def __init__(self, steps: Sequence[CommandStep] = ()) -> None:
        self._steps, self.code = steps, {}

    @classmethod
    def of_stage(cls, stage: Stage) -> Self:
        step = command_step_of(stage)
        check(step)  # The first setup task loads every stage, so this refuses before any map.
        return cls([step])

    def outline(self, attempt: TaskContext, work: SetupWork) -> Outline:
        stage = attempt.stage
        step, files = self._steps[stage.step.script_step], [f for own in work.inputs for f in own]
        attempt.folder.copy_job_files(step.files, step.archives)
        self._notes = [note for each in self._steps for note in check(each)]
        self._note_code(step)
        self._step, self._settings = step, settings_of(step)
        most = max(1, sizing.input_size(files) // _SMALLEST_MRJOB_REDUCE)
        return Outline(
            step.reducers,
            combines=step.combiner is not None,
            most_reducers=most if step.verbatim else None,
            split_size=splits.hinted_split_size(files, self._settings),
            continues=stage.step.script_step + 1 < len(self._steps),
        )

    def files(
        self, attempt: TaskContext, source: Input, files: Sequence[InputFile]
    ) -> Sequence[InputFile]:
        if source.stage is not None:
            return files
        checked = () if self._step.whole_files else files
        for piece in prefetching([Piece(file, 0, file.size) for file in checked]):
            splits.check_readable(piece.file)
            attempt.progress.moved()
        return splits.with_repeats(files, self._settings)

    def cut(
        self, attempt: TaskContext, source: Input, files: Sequence[InputFile], plan: StagePlan
    ) -> Sequence[Split]:
        if source.stage is not None:
            return super().cut(attempt, source, files, plan)
        if self._step.whole_files:
            pieces = [Piece(file, 0, file.size) for file in files]
        else:
            pieces = splits.cut_files(files, self._settings, plan.split_size)
        # Hadoop numbers maps largest first, which shows in a map-only job's part names.
        # With reducers, maps stay in input order, so that each key's values do too.
        if not (plan.reducers or self._step.verbatim):
            pieces.sort(key=lambda piece: piece.start - piece.end)
        return [Split((piece,)) for piece in pieces]

    def count_records(
        self, attempt: TaskContext, source: Input, file: InputFile, limit: int
    ) -> int:
        if source.stage is not None:
            return super().count_records(attempt, source, file, limit)
        attempt.progress.moved()
        return 1 if self._step.whole_files else splits.count_lines(file, self._settings, limit)

    def cut_first_records(self, source: Input, file: InputFile, limit: int) -> Sequence[Split]:
        if source.stage is None and self._settings.input_format == "n-line":
            return splits.cut_first_lines(file, self._settings, limit)
        return super().cut_first_records(source, file, limit)

    def framing(self, source: Input) -> tuple[ReadOptions, bytes | None]:
        return replace(source.reading, format="bytes"), self._settings.record_delimiter

    def complete(self, attempt: TaskContext, work: SetupWork, plan: StagePlan) -> StagePlan:
        notes = (
            "" if attempt.stage.step.script_step else valid("\n".join(dict.fromkeys(self._notes)))
        )
        return replace(plan, program=self._step.encode(), notes=notes)

    def map_to_part(self, attempt: TaskContext, work: MapWork, part: Part) -> None:
        with self._task(attempt) as task:
            task.map_to_part(work.split, part)

    def map_to_shuffle(self, attempt: TaskContext, work: MapWork, shuffle: MapFileWriter) -> int:
        with self._task(attempt) as task:
            return task.map_to_shuffle(work.split, shuffle)

    def reduce(self, attempt: TaskContext, chunks: Iterator[Chunk], part: Part) -> None:
        with self._task(attempt) as task:
            task.reduce(chunks, part)

    @contextmanager
    def _task(self, attempt: TaskContext) -> Iterator[CommandTask]:
        step = CommandStep.decode(attempt.plan.program)
        attempt.folder.copy_job_files(step.files, step.archives)
        yield CommandTask(attempt, step, settings_of(step))
        self._note_code(step)  # Last, so that the master learns of an edit during the task too.

    def _note_code(self, step: CommandStep) -> None:
        self.code = {os.fsencode(path): digest_of(path) for path in step.code}


def check(command_step: CommandStep) -> list[str]:
    """Refuses what cannot work, and returns notes. The job's files must already be copied."""
    properties = classify(command_step.properties)
    settings = read_settings(properties.shaping)
    if command_step.aggregates and settings.sort_keys:
        raise UsageError(f"The aggregate reducer cannot be used with {COMPARATOR}.")
    for name, text in (*command_step.properties.items(), *command_step.environment.items()):
        if "\0" in name + text or len(os.fsencode(text)) > LONGEST_VALUE:
            raise UsageError(f"{name!r} cannot be a variable: it holds a NUL, or over 100 KB.")
    if bad := [name for name in command_step.environment if not name or "=" in name]:
        raise UsageError(f"{bad[0]!r} cannot be the name of an environment variable.")
    for role, command in command_step.commands().items():
        locate(command.words, role, {**os.environ, **command_step.environment})
    notes = note_on_tuning(properties.tuning) + settings.notes
    # `adapt` has removed a command's limits. An MRJob's come too late for the master to use.
    if properties.limiting:
        example = terms.on_command_line(", as in --set limits.timeout=1h")
        notes.append(
            f"These have no effect from an MRJob: {', '.join(properties.limiting)}. "
            f"Use [limits] and [scheduler]{example}."
        )
    return notes


def settings_of(command_step: CommandStep) -> Settings:
    settings = read_settings(classify(command_step.properties).shaping)
    if command_step.keyed_by_offset:
        settings = settings._replace(
            feeds_key=True, map_input_separator=b"\t", map_output=Framing(b"\t")
        )
        if settings.input_format != "key-value" and not settings.sort_keys:
            settings = settings._replace(sort_keys=(KeySpec(numeric=True),))
    return settings
