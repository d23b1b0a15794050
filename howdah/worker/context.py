"""What any kind of program needs while it runs as an attempt."""

import errno
import os
import pickle
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from time import monotonic
from typing import BinaryIO

import msgspec

from howdah.graph import ids
from howdah.graph.errors import DataError
from howdah.graph.plan import Split, StagePlan, place_of
from howdah.graph.protocol import (
    Assignment,
    BadRecord,
    Code,
    Counters,
    Done,
    KeyKind,
    MapWork,
    OutputFile,
    StageContext,
)
from howdah.graph.spec import JobSettings
from howdah.graph.stage import Input, Stage, for_attempts
from howdah.runtime import linux
from howdah.runtime.text import valid
from howdah.runtime.umbilical import Umbilical
from howdah.schema.arrays import Batch
from howdah.shuffle.budget import Budget
from howdah.shuffle.fetch import Fetcher, output_groups
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.merge import Sorter
from howdah.shuffle.order import Chunk
from howdah.storage.locations import Remote, is_url, remote_of, storage_of
from howdah.storage.manifest import PERSISTED
from howdah.worker.folder import Spare, WorkingFolder, files_under
from howdah.worker.pausing import CallPause
from howdah.worker.progress import Progress
from howdah.worker.task import task

_CONTEXT = msgspec.msgpack.Decoder(StageContext)
_spare_output_folder = Spare()
_UPLOADS_AT_ONCE = 8
_FETCHING = 0.2  # The share of a reduce's progress that comes before its first key.

_OLD_NAMES = {
    "mapreduce_job_id": "mapred_job_id",
    "mapreduce_job_local_dir": "job_local_dir",
    "mapreduce_job_maps": "mapred_map_tasks",
    "mapreduce_job_reduces": "mapred_reduce_tasks",
    "mapreduce_map_input_file": "map_input_file",
    "mapreduce_map_input_length": "map_input_length",
    "mapreduce_map_input_start": "map_input_start",
    "mapreduce_task_attempt_id": "mapred_task_id",
    "mapreduce_task_id": "mapred_tip_id",
    "mapreduce_task_ismap": "mapred_task_is_map",
    "mapreduce_task_output_dir": "mapred_work_output_dir",
    "mapreduce_task_partition": "mapred_task_partition",
}
_INPUT_NAMES = [name for names in _OLD_NAMES.items() for name in names if "map_input" in name]


class TaskContext:
    """A program does its work through this, and fills in the results that `done` reports."""

    def __init__(self, umbilical: Umbilical, assignment: Assignment, budget: Budget) -> None:
        self._umbilical = umbilical
        self._cleanup = ExitStack()
        self.began = monotonic()
        self.assignment = assignment
        self.budget = budget
        self.cores, self.gpus = umbilical.cores, umbilical.gpus
        self.ask_master = umbilical.ask_master
        self.id = assignment.attempt
        self.name = ids.name_of(self.id)
        self.context = _CONTEXT.decode(assignment.context)
        stage, self.job = _decode_stage(self.context.stage)
        if stage.params:  # The job's code may change them, so each attempt has its own.
            _decode_stage.cache_clear()
        self.stage = msgspec.structs.replace(stage, params=stage.params or {})
        self.progress = Progress(umbilical)
        self.pause = CallPause(umbilical, self.progress, assignment.is_held)
        self.output_folder = os.path.join(self.context.staging, self.id.encode())

        self.counters: Counter[str] = Counter()  # The group `task`.
        self.call_threads = 0  # Those started for `concurrency`.
        self.code: Code = {}
        self.caches: dict[str, object] = {}  # For setup: the function that each call cache serves.
        self.skipped: list[BadRecord] = []
        self.heavy_keys: list[tuple[str, int]] = []
        self.partition_sample: tuple[tuple[int, str, int], ...] = ()
        self.key_kinds: list[KeyKind] = []
        self.columns: dict[str, str] = {}
        self.parts: list[OutputFile] = []
        self.closers: list[Callable[[], None]] = []  # Each ends a file, such as one of rejects.
        self.partition_types: dict[str, str] = {}
        self.ignores_case = False
        self._shuffle_file, self._shuffle_size = b"", 0
        self._kept_folder = b""
        self._files: tuple[OutputFile, ...] = ()

    @property
    def plan(self) -> StagePlan:
        assert self.context.plan, "the setup task has no plan yet"
        return self.context.plan

    @property
    def is_resident(self) -> bool:
        """Whether it is a map of a stage with `setup_worker`, whose process serves later maps."""
        return self.name.kind == "m" and self.plan.keeps_workers

    @property
    def shares_process(self) -> bool:
        """Whether other tasks may follow it in its process."""
        scheduler = self.job.scheduler
        is_asked = scheduler.reuse_processes or scheduler.uber
        return bool(self.assignment.is_warm or is_asked or self.is_resident)

    @property
    def split(self) -> Split:
        assert isinstance(self.assignment.work, MapWork), "only a map has a split"
        return self.assignment.work.split

    @property
    def source(self) -> Input:
        return self.stage.inputs[self.split.input]

    @property
    def place(self) -> str:
        return place_of(self.stage, self.name, self.split if self.name.kind == "m" else None)

    def at_end(self, callback: Callable[[], None]) -> None:
        self._cleanup.callback(callback)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Gives the process this attempt's folders, environment and `task`, and reports on it."""
        with self._cleanup:
            destination = os.fsdecode(self.output_folder)
            if remote := remote_of(destination):
                # No TemporaryDirectory, which would go with the job's `atexit` functions.
                self.output_folder = os.fsencode(f"{self._umbilical.scratch}/{self.id}.output")
                self._cleanup.callback(shutil.rmtree, self.output_folder, ignore_errors=True)
            output_dir = os.fsdecode(self.output_folder)
            _spare_output_folder.become(output_dir)
            task._begin(self.stage.params, self.assignment.number, output_dir, self.name.label)
            self._cleanup.enter_context(self.progress.reporting())
            self._export_identity()
            self.folder = self._cleanup.enter_context(self.working_folder(self.id))
            yield
            self.code |= self.folder.code
            written = os.listdir(output_dir)
            if written and self.context.plan:
                self._files = self._output_files()
            if remote:
                self._upload(remote, destination)
            elif not written and self.shares_process:
                # Under another name, since the committer may yet abort this attempt.
                _spare_output_folder.path = f"{output_dir}.spare"
                os.rename(output_dir, _spare_output_folder.path)

    def _upload(self, remote: Remote, destination: str) -> None:
        """Under a hidden prefix of this attempt's own. Only the committer publishes."""

        def upload(file: OutputFile) -> None:
            name = os.fsdecode(file.name)
            source = os.path.join(os.fsdecode(self.output_folder), name)
            remote.upload(source, f"{destination}/{name}", self.progress.moved)

        try:
            for start in range(0, len(self._files), _UPLOADS_AT_ONCE):
                storage_of(destination).each(upload, self._files[start : start + _UPLOADS_AT_ONCE])
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENXIO):
                raise  # A retry may get past it.
            raise DataError(f"Cannot write {error.filename}: {error.strerror}.") from None

    @contextmanager
    def working_folder(self, name: str) -> Iterator[WorkingFolder]:
        """Makes a folder and works in it."""
        folder = WorkingFolder(f"{self._umbilical.work}/{name}", self.shares_process)
        with linux.folder_handle(os.curdir) as outer:
            try:
                os.chdir(folder.path)
                yield folder
            finally:
                os.fchdir(outer)
                if folder.close():
                    self._kept_folder = os.fsencode(folder.path)

    def _export_identity(self) -> None:
        self.export(
            mapreduce_job_id=self.context.job_id,
            mapreduce_job_local_dir=self._umbilical.work,
            mapreduce_job_maps=self.context.maps,
            mapreduce_job_reduces=self.context.plan.reducers if self.context.plan else 0,
            mapreduce_task_attempt_id=self.id,
            mapreduce_task_id=ids.task_of(self.id),
            mapreduce_task_ismap="false" if self.name.kind == "r" else "true",
            mapreduce_task_output_dir=f"file:{task.output_dir}",
            mapreduce_task_partition=self.name.number,
        )

    def export(self, **variables: object) -> None:
        """Sets Hadoop's environment variables, under their old names too, for this attempt."""
        for name, value in variables.items():
            os.environ[name] = os.environ[_OLD_NAMES[name]] = str(value)

    def reading_from(self, source: Input, path: str, start: int, length: int) -> None:
        if task._input_file is None:
            self._cleanup.callback(_forget_input)
        task.input_name, task.input_file = source.name or None, path
        is_persisted = source.is_stored and source.name.startswith(PERSISTED)
        are_results = source.stage is not None or is_persisted
        task._has_lost_file = are_results and bool(self.stage.pipeline)  # Only in a dataset.
        self.export(
            mapreduce_map_input_file=path if is_url(path) else f"file:{path}",
            mapreduce_map_input_start=start,
            mapreduce_map_input_length=length,
        )

    def temporary_file(self) -> BinaryIO:
        """A file in scratch that has no name, and so cannot outlive the process."""
        file = tempfile.TemporaryFile(prefix=self.id, dir=self._umbilical.scratch)  # noqa: SIM115
        return self._cleanup.enter_context(file)

    def temporary_folder(self) -> str:
        folder = tempfile.TemporaryDirectory(
            dir=self._umbilical.scratch, ignore_cleanup_errors=True
        )
        return self._cleanup.enter_context(folder)

    @contextmanager
    def shuffle_writer(self) -> Iterator[MapFileWriter]:
        """Writes this map's shuffle file."""
        path = os.fsencode(os.path.join(self._umbilical.scratch, f"{self.id}.shuffle"))
        try:
            with open(path, "wb") as file:
                writer = self._open_writer(file)
                yield writer
                size = writer.finish()
        except BaseException:
            with suppress(OSError):
                os.unlink(path)
            raise
        self._shuffle_file, self._shuffle_size = path, size
        self.counters.update(
            MAP_OUTPUT_MATERIALIZED_BYTES=size, SPILLED_RECORDS=writer.rows_written
        )

    def fetched_batches(self, share: float = 1) -> Iterator[Batch]:
        """This reduce's rows, in input order. Fetching them is that `share` of its work."""
        maps, reducers, moved = self.context.maps, self.plan.reducers, self.progress.moved
        fetcher = Fetcher(self._umbilical, self.name.number, reducers, self._open_writer, moved)
        for group in output_groups(lambda: fetcher.outputs_in(self._receive()), maps, reducers):
            for batch, size in fetcher.fetch(group):
                self.counters["REDUCE_SHUFFLE_BYTES"] += size
                yield batch
                moved()
            self.counters["SHUFFLED_MAPS"] += len(group)
            self.progress.fraction = share * (group[-1].number + 1) / maps

    def sorted_chunks(self) -> Iterator[Chunk]:
        """Fetches this reduce's rows, and returns them by key and then in input order."""
        sorter = Sorter(self.temporary_file, self.progress.moved, self.budget)
        for batch in self.fetched_batches(_FETCHING):
            sorter.add(batch)
        chunks = sorter.sorted()
        self.counters["SPILLED_RECORDS"] += sorter.rows_spilled
        return self._gauged(chunks, sorter.rows)

    def _gauged(self, chunks: Iterator[Chunk], rows: int) -> Iterator[Chunk]:
        for chunk in chunks:
            yield chunk
            self.progress.fraction += (1 - _FETCHING) * len(chunk.rows) / rows

    def _receive(self) -> bytes:
        self.progress.waiting = True
        message = self._umbilical.receive()
        self.progress.waiting = False
        return message

    def _open_writer(self, file: BinaryIO) -> MapFileWriter:
        partitions = self.plan.reducers
        spill_bytes = self.budget.spill_for(partitions)
        moved, compresses = self.progress.moved, self.plan.compresses
        return MapFileWriter(file, partitions, spill_bytes, self.temporary_file, moved, compresses)

    def done(self, plan: StagePlan | None) -> Done:
        counters: Counters = {"task": dict(self.counters)}
        for (group, name), count in task._counts.items():
            counters.setdefault(valid(group), {})[valid(name)] = count
        if plan:  # What the user's code counted or wrote while it was sampled is not output.
            return Done(plan=plan, code=self.code, kept_folder=self._kept_folder)
        return Done(
            counters=counters,
            code=self.code,
            shuffle_file=self._shuffle_file,
            shuffle_size=self._shuffle_size,
            files=self._files,
            skipped=tuple(self.skipped),
            heavy_keys=tuple(self.heavy_keys),
            partition_types=self.partition_types,
            ignores_case=self.ignores_case,
            key_kinds=tuple(self.key_kinds),
            columns=self.columns,
            partition_sample=tuple(self.partition_sample),
            kept_folder=self._kept_folder,
        )

    def _output_files(self) -> tuple[OutputFile, ...]:
        parts = {part.name: part for part in self.parts}
        names = map(os.fsencode, files_under(os.fsdecode(self.output_folder)))
        return tuple(parts.get(name) or self._side_file(name) for name in names)

    def _side_file(self, name: bytes) -> OutputFile:
        return OutputFile(name, os.lstat(self.output_folder + b"/" + name).st_size, is_part=False)


@lru_cache(1)
def _decode_stage(pickled: bytes) -> tuple[Stage, JobSettings]:
    stage, job = pickle.loads(pickled)
    return for_attempts(stage), job


def _forget_input() -> None:
    for name in _INPUT_NAMES:
        with suppress(KeyError):
            del os.environ[name]
