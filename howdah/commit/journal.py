"""The one store of finished tasks: a version line, then one checksummed record a line.

A run keeps a journal for its resume, and the cache of incremental runs keeps one for each stage.
Any prefix of a journal is true, so a reader stops at the first line that is cut off or damaged.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from howdah.actors.messages import RecoveredStage
from howdah.commit.code import source_texts
from howdah.commit.migrations import migrate_journal
from howdah.commit.runs import RunFolder
from howdah.graph.ids import TaskName, name_of
from howdah.graph.records import CodeRecord, Finished, JobRecord, PlanRecord, Record, TaskRecord
from howdah.graph.stage import Stage
from howdah.storage.local import LocalStorage
from howdah.storage.manifest import require_version
from howdah.worker.dependencies import merge

VERSION = 3


class _Version(Struct):
    version: int


class _Line(Struct):
    crc: int
    record: Raw


_encode = msgspec.json.Encoder().encode
_decode_line = msgspec.json.Decoder(_Line).decode
_decode_record = msgspec.json.Decoder(JobRecord | Record).decode


class Journal(NamedTuple):
    job: JobRecord
    stages: dict[int, RecoveredStage]

    @property
    def tasks(self) -> int:
        return sum(len(stage.tasks) for stage in self.stages.values())

    def encode(self) -> bytes:
        records: list[Struct] = [self.job]
        for number, stage in self.stages.items():
            loaded = CodeRecord(number, stage.code, stage.depends, stage.sources)
            records += loaded, PlanRecord(number, stage.plan)
            records += map(TaskRecord, stage.tasks.values())
        return b"".join([_encode(_Version(VERSION)), b"\n", *map(checked_line, records)])

    def add(self, record: CodeRecord | TaskRecord) -> None:
        if isinstance(record, CodeRecord):
            if stage := self.stages.get(record.step):
                merge(stage.code, record.code)
                merge(stage.depends, record.depends)
                stage.sources.update(record.sources)
            return
        finished, (step, kind, number) = record.finished, name_of(record.finished.attempt)
        if stage := self.stages.get(step):
            if first := stage.tasks.get((kind, number)):
                # The map ran again, and a reduce may hold either of its results.
                merge(depends := dict(first.done.depends), finished.done.depends)
                finished = replace(finished, done=replace(finished.done, depends=depends))
            stage.tasks[kind, number] = finished


class JournalFile:
    """A run's own. Each resume starts a new one that holds what it recovered."""

    def __init__(
        self, disk: LocalStorage, run_folder: str, start: Journal, stages: Sequence[Stage]
    ) -> None:
        self._disk, self._path = disk, RunFolder(run_folder).journal
        self._stages = {stage.number: stage for stage in stages if not stage.is_temporary}
        self._tasks: dict[
            TaskName, tuple[bytes, int]
        ] = {}  # With each one's shuffle file and size.
        for stage in start.stages.values():
            for finished in stage.tasks.values():
                self._count(finished)
        # Durable before any task starts: the old journal may vouch for files about to be redone.
        disk.replace(self._path, start.encode())
        self.copy_to: Callable[[Record], None] | None = None  # The cache of an incremental run.

    def append(self, record: Record) -> None:
        if isinstance(record, CodeRecord) and (stage := self._stages.get(record.step)):
            record = replace(record, sources=source_texts(stage, record.code))
        self._disk.write(self._path, checked_line(record), append=True)
        if isinstance(record, TaskRecord):
            self._count(record.finished)
        if self.copy_to:
            self.copy_to(record)

    @property
    def tasks(self) -> int:
        """How many have finished, however often."""
        return len(self._tasks)

    def count_lasting(self) -> int:
        """As `tasks`, less the maps whose output is gone before any reduce has finished with it."""
        reduced = {task.step for task in self._tasks if task.kind == "r"}
        return sum(
            not path or task.step in reduced or self._disk.size(os.fsdecode(path)) == size
            for task, (path, size) in self._tasks.items()
        )

    def sync(self) -> None:
        self._disk.sync([self._path])

    def _count(self, task: Finished) -> None:
        self._tasks[name_of(task.attempt)] = task.done.shuffle_file, task.done.shuffle_size


def read_journal(disk: LocalStorage, run_folder: str | None) -> Journal | None:
    return read_journal_at(disk, RunFolder(run_folder).journal) if run_folder else None


def read_journal_at(disk: LocalStorage, path: str) -> Journal | None:
    """What it says of each stage that was planned, unchecked."""
    job, *records = [*_records(disk, path)] or [None]
    if not isinstance(job, JobRecord):
        return None
    plans = (each for each in records if isinstance(each, PlanRecord))
    journal = Journal(job, {each.step: RecoveredStage(each.plan, {}, {}) for each in plans})
    for record in records:
        if isinstance(record, CodeRecord | TaskRecord):
            journal.add(record)
    return journal


def checked_line(record: Struct) -> bytes:
    data = _encode(record)
    return b'{"crc":%d,"record":%s}\n' % (zlib.crc32(data), data)


def _records(disk: LocalStorage, path: str) -> Iterator[JobRecord | Record | None]:
    header, *lines = (disk.read(path) or b"").split(b"\n")
    try:
        version = msgspec.json.decode(header, type=_Version).version
        require_version(version, VERSION, path)
        records = intact_records(lines)
        if version == 1:
            records = map(_encode, migrate_journal(map(msgspec.json.decode, records)))
        yield from map(_decode_record, records)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return


def intact_records(lines: Iterable[bytes]) -> Iterator[bytes]:
    for line in map(_decode_line, lines):
        if zlib.crc32(line.record) != line.crc:
            return
        yield bytes(line.record)
