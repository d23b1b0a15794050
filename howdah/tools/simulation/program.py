"""The simulated job's code, and the answer that it must come to.

A task's result is one number, made from its name and the numbers it read from the disk. So a part
is right only if it came from exactly the right map outputs, which came from the right parts.
"""

import os
import pickle
import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec

from howdah.graph.ids import Kind, TaskName
from howdah.graph.plan import Piece, Split, StagePlan
from howdah.graph.protocol import (
    NO_ROWS,
    Assignment,
    BadRecord,
    Done,
    FetchFailed,
    MapOutput,
    MapOutputs,
    MapWork,
    OutputFile,
    Position,
    SetupWork,
    StageContext,
)
from howdah.graph.stage import Stage
from howdah.storage.manifest import part_name
from howdah.storage.memory import MemoryStorage
from howdah.tools.simulation.shape import JobShape
from howdah.worker.dependencies import TASK_NUMBER

BAD_LINE, CRASHING_LINE = 1, 2
NARROW, WIDE = b"narrow", b"wide"  # Schemas. Beside a wide part, a narrow one must be rewritten.
PARTITIONS_A_DAY = 3
_RECORD_BYTES = 100
_LONGEST_REFERENCE = 1000  # A longer message is the list of maps itself, and slow to decode.

_decode_outputs = msgspec.msgpack.Decoder(MapOutputs).decode
_unpacked = lru_cache(16)(zlib.decompress)


class Fetched(NamedTuple):
    maps: int = 0  # A bit for each.
    total: int = 0


class Answer(NamedTuple):
    files: dict[str, bytes]
    records: Counter[str]
    bad_records: list[tuple[str, int]]


class SimulatedProgram:
    def __init__(self, shape: JobShape, disk: MemoryStorage) -> None:
        self._shape, self._disk = shape, disk
        # Every reduce gets the same batches. Uncached, they would cost maps times reduces.
        self._batches: dict[int, int] = {}
        self._reads: dict[tuple[int, int], int | FetchFailed] = {}

    def forget_reads(self) -> None:
        """Clears the caches, since shuffle files may have changed."""
        self._batches.clear()
        self._reads.clear()

    def size(self, task: TaskName, maps: int) -> int:
        """The bytes that a task is taken to read."""
        shape = self._shape
        if task.kind == "s" or shape.is_added(task.step):
            return 0
        planned = shape.stages[task.step]
        if task.kind == "m" and not planned.stage.upstream:
            return planned.splits[task.number].size
        return shape.sizes[task.step] // (planned.reducers if task.kind == "r" else maps)

    def position(self, task: TaskName, line: int) -> Position:
        return Position(f"input of {task}", line)

    def crashes(self, task: TaskName, assignment: Assignment) -> bool:
        if task not in self._shape.crashing_record_in:
            return False
        work, place = assignment.work, self.position(task, CRASHING_LINE)
        return isinstance(work, MapWork) and all(
            bad.position != place for bad in work.crashing_records
        )

    def plan(self, work: SetupWork, context: StageContext) -> Done:
        stage = _stage_in(context.stage)
        plan = work.earlier or self._new_plan(work, stage)
        return Done(plan=plan, code=self._shape.code_of(stage.number))

    def _new_plan(self, work: SetupWork, stage: Stage) -> StagePlan:
        if stage.role == "reconcile":
            narrow = tuple(
                Split((Piece(file, 0, file.size, hint=part.name),))
                for file, part in zip(work.inputs[0], work.parts, strict=True)
                if part.schema == NARROW
            )
            return StagePlan(splits=narrow, split_size=1, reducers=0)
        if stage.role == "assemble":
            pieces = (
                Piece(file, 0, file.size, self._part_name(n, self._number(file.path) or 0))
                for n, file in enumerate(work.inputs[0])
            )
            return StagePlan(splits=tuple(Split((p,)) for p in pieces), split_size=1, reducers=0)
        shape, planned = self._shape, self._shape.stages[stage.number]
        splits: list[Split] = []
        for index, (source, files) in enumerate(zip(stage.inputs, work.inputs, strict=True)):
            if source.stage is None:
                given = set(files)
                splits += [
                    split
                    for split in planned.splits
                    if split.input == index and split.pieces[0].file in given
                ]
            else:
                # A simulated part is a few bytes, which stand for its share of the stage's results.
                share = shape.sizes[source.stage] // max(1, len(files))
                splits += [
                    Split((Piece(file, 0, file.size if shape.changes else share),), index)
                    for file in files
                ]
        return StagePlan(
            splits=tuple(splits),
            split_size=planned.split_size,
            reducers=planned.reducers,
            continues=shape.is_mrjob and stage.number < len(shape.stages) - 1,
            is_spooled=shape.is_spooled and bool(planned.stage.output),
        )

    def fetch(self, held: Fetched, message: bytes, cut_off: set[str]) -> Fetched | FetchFailed:
        """Adds the outputs that a message names to those that a reduce holds.

        `cut_off` has the nodes that do not answer that reduce.
        """
        if len(message) < _LONGEST_REFERENCE and (copy := _decode_outputs(message).copy):
            packed = self._disk.read(os.fsdecode(copy.path))
            if copy.node in cut_off or not packed:
                return FetchFailed(copy, "it cannot be read", copy.node in cut_off)
            message = _unpacked(packed)
        for output in _outputs_in(message).values() if cut_off else ():
            if output.path and output.node in cut_off and not held.maps >> output.number & 1:
                return FetchFailed(output, "nothing answered in time", is_unreachable=True)
        key = hash(message)  # Whole messages would take more memory than the master does.
        if key not in self._batches:
            self._batches[key] = _bits(_outputs_in(message))
        maps = self._batches[key]
        known = maps & held.maps
        if (key, known) not in self._reads:
            unknown = (each for n, each in _outputs_in(message).items() if not known >> n & 1)
            self._reads[key, known] = self._read(unknown)
        news = self._reads[key, known]
        if isinstance(news, FetchFailed):
            return news
        return Fetched(held.maps | maps, held.total + news)

    def finish(
        self, task: TaskName, assignment: Assignment, context: StageContext, read: int, scratch: str
    ) -> Done:
        """Writes a map's or a reduce's files. `read` is the total that a reduce fetched."""
        work, attempt, stage = assignment.work, assignment.attempt, _stage_in(context.stage)
        folder = f"{context.staging.decode()}/{attempt}"
        skipped: tuple[BadRecord, ...] = ()
        if isinstance(work, MapWork):
            piece, skipped = work.split.pieces[0], work.crashing_records
            if stage.inputs[work.split.input].stage is not None:
                read = self._number(piece.file.path) or 0
            else:
                read = _number_in(work.split)
            if stage.role == "reconcile":
                self._disk.put(f"{folder}/{piece.hint.decode()}", data := _widened(read))
                return Done(files=(OutputFile(piece.hint, len(data), WIDE),))
            if stage.role == "assemble":
                self._disk.put(f"{folder}/{piece.hint.decode()}", data := _content(read))
                return Done(files=(OutputFile(piece.hint, len(data)),))
            if task in self._shape.bad_record_in:
                skipped += (BadRecord(self.position(task, BAD_LINE), "ValueError"),)
        value, shuffle_file = self._value(task, read), ""
        data = _content(value)
        if task.kind == "m" and self._shape.reducers(task.step):
            self._disk.put(shuffle_file := f"{scratch}/{attempt}.shuffle", data)
        files = self._files(task, stage, value)
        for file in files:
            self._disk.put(f"{folder}/{file.name.decode()}", data)
        return Done(
            counters={"task": self._records(task, value, context.maps)},
            code=self._shape.code_of(task.step),
            depends={TASK_NUMBER: "read"} if self._shape.uses_task_numbers else {},
            shuffle_file=shuffle_file.encode(),
            shuffle_size=len(data) if shuffle_file else 0,
            files=files,
            skipped=skipped,
        )

    def answer(self, given_up: Collection[str]) -> Answer:
        """What a run without faults must produce, if these tasks are left out."""
        answer = Answer({}, Counter(), [])
        parts: list[list[int]] = []  # The numbers in each stage's parts.
        for planned in self._shape.stages:
            stage = planned.stage
            reads: list[int] = []
            for index, source in enumerate(stage.inputs):
                own = (_number_in(split) for split in planned.splits if split.input == index)
                reads += own if source.stage is None else parts[source.stage]
            values = self._run(stage, "m", reads, given_up, answer)
            if planned.reducers:
                values = self._run(stage, "r", [sum(values)] * planned.reducers, given_up, answer)
            parts.append(values)
        return answer

    def _run(
        self, stage: Stage, kind: Kind, reads: list[int], given_up: Collection[str], answer: Answer
    ) -> list[int]:
        """Adds what a stage's maps, or its reduces, give to the answer. Returns their numbers."""
        shape, values = self._shape, []
        written: list[tuple[OutputFile, int]] = []
        for number, read in enumerate(reads):
            task = TaskName(stage.number, kind, number)
            if given_up and str(task) in given_up:
                continue
            values.append(value := self._value(task, read))
            written += [(file, value) for file in self._files(task, stage, value)]
            if stage.role == "step":
                answer.records.update(self._records(task, value, len(reads)))
            for line, tasks in [
                (BAD_LINE, shape.bad_record_in),
                (CRASHING_LINE, shape.crashing_record_in),
            ]:
                if task in tasks:
                    answer.bad_records.append((self.position(task, line).file, line))
        schemas = {file.schema for file, _ in written if file.is_part}
        has_wide, counts = WIDE in schemas or bool(shape.writing.replace), Counter[bytes]()
        for file, value in written:
            name = file.name
            if file.is_draft:  # Spools are numbered as they come, and other drafts by partition.
                partition = b"" if shape.is_spooled else os.path.dirname(name)
                name = self._part_name(counts[partition], value)
                counts[partition] += 1
            is_dropped = file.schema == NO_ROWS and len(schemas) > 1
            if not is_dropped and (stage.output or not file.is_part):
                render = _widened if file.schema == NARROW and has_wide else _content
                answer.files[os.path.join(stage.folder or "", name.decode())] = render(value)
        return values

    def _value(self, task: TaskName, read: int) -> int:
        number = task.number if task.kind == "r" or self._shape.uses_task_numbers else 0
        (code,) = self._shape.code_of(task.step).values()
        return zlib.crc32(f"{task.step} {task.kind} {number} {code} {read}".encode())

    def _files(self, task: TaskName, stage: Stage, value: int) -> tuple[OutputFile, ...]:
        shape, files, size = self._shape, [], len(_content(value))
        if task.kind == "r" or not shape.reducers(task.step):
            name, is_draft = part_name(task.number, b""), False
            if shape.stages[task.step].stage.output:
                is_draft = shape.is_spooled or bool(shape.changes and shape.writing.partition_by)
                name = name if shape.is_spooled else self._part_name(task.number, value)
            files.append(OutputFile(name, size, shape.schema_of(task), is_draft=is_draft))
        if shape.side_files and stage.role == "step":
            files.append(OutputFile(f"side/{task}".encode(), size, is_part=False))
        return tuple(files)

    def _part_name(self, number: int, value: int) -> bytes:
        shape, name = self._shape, part_name(number, b"")
        partition = partitions_of(shape)[value % PARTITIONS_A_DAY]
        return b"%s/%s" % (partition.encode(), name) if shape.writing.partition_by else name

    def _records(self, task: TaskName, value: int, maps: int) -> dict[str, int]:
        # A task's size depends on other files, which an incremental run may find changed.
        size = 0 if self._shape.changes else self.size(task, maps)
        records = size // _RECORD_BYTES + 1 + value % 97
        if task.kind == "m":
            return {"MAP_INPUT_RECORDS": records, "MAP_OUTPUT_RECORDS": records}
        return {"REDUCE_INPUT_RECORDS": records, "REDUCE_OUTPUT_RECORDS": records}

    def _read(self, outputs: Iterable[MapOutput]) -> int | FetchFailed:
        total = 0
        for output in outputs:
            value = self._number(output.path) if output.path else 0
            if value is None:
                return FetchFailed(output, "the shuffle file is missing or damaged")
            total += value
        return total

    def _number(self, path: bytes) -> int | None:
        data = self._disk.read(os.fsdecode(path)) or b""
        return int(data) if data.endswith(b"\n") and data[:-1].isdigit() else None


def partitions_of(shape: JobShape) -> list[str]:
    """The partitions that the job may write. The next day's job shares all but one of them."""
    return [f"k={shape.day + n}" for n in range(PARTITIONS_A_DAY)]


@lru_cache(16)
def _stage_in(pickled: bytes) -> Stage:
    stage: Stage = pickle.loads(pickled)[0]
    return stage


def _outputs_in(message: bytes) -> dict[int, MapOutput]:
    return {output.number: output for output in _decode_outputs(message).outputs}


def _bits(numbers: Collection[int]) -> int:
    bits = bytearray(max(numbers, default=0) // 8 + 1)
    for number in numbers:
        bits[number >> 3] |= 1 << (number & 7)
    return int.from_bytes(bits, "little")


def _number_in(split: Split) -> int:
    piece = split.pieces[0]
    return zlib.crc32(piece.file.path + piece.digest.encode())


def _content(value: int) -> bytes:
    return b"%010d\n" % value


def _widened(value: int) -> bytes:
    return b"%020d\n" % value
