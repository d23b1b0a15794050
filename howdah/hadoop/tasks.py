"""A map or a reduce that runs commands."""

import os
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from howdah.formats.base.results import Lines
from howdah.graph.plan import Split
from howdah.hadoop import feeding, hashing
from howdah.hadoop.combining import sorted_runs
from howdah.hadoop.command_step import Command, CommandStep
from howdah.hadoop.executables import locate
from howdah.hadoop.lines import KeyedLines, bytes_of, whole_lines
from howdah.hadoop.process import Bytes, CommandProcess, run_command
from howdah.hadoop.properties import as_variables
from howdah.hadoop.reporter import OWN_GROUP, Reporter
from howdah.hadoop.rows import LINE, Encoder, GroupTally, Layout, counts_of, expand
from howdah.hadoop.settings import Framing, Settings
from howdah.schema.arrays import KEY, Array, Batch, Numbers, join_rows
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import Chunk, already_sorted
from howdah.storage.locations import is_url
from howdah.worker.context import TaskContext
from howdah.worker.parts import Part
from howdah.worker.task import task

_SHUFFLE_BLOCK_BYTES = 4 << 20  # The larger, the more often a line is seen to repeat.
_PART_BLOCK_BYTES = 256 << 10
_TASK_COUNTS = ("mapreduce.job.maps", "mapreduce.job.reduces")  # The attempt exports the real ones.
_ANY_STATUS = range(256)
_FILTER_STATUSES = (0, 1)  # grep's way to say that nothing matched.


class CommandTask:
    def __init__(self, attempt: TaskContext, command_step: CommandStep, settings: Settings) -> None:
        self._attempt = attempt
        self._command_step = command_step
        self._settings = settings
        self._temporary = attempt.temporary_folder()
        self._source = f"partition {attempt.name.number} of the maps' output"

    def map_to_part(self, split: Split, part: Part) -> None:
        self._write(self._as_output(self._map_output(split), self._settings.map_output), part)

    def reduce(self, sorted_chunks: Iterator[Chunk], part: Part) -> None:
        attempt, command_step, settings = self._attempt, self._command_step, self._settings
        tally = GroupTally(LINE if settings.sort_keys else KEY)
        chunks = tally.passing(sorted_chunks)
        if command_step.aggregates:
            from howdah.hadoop.aggregate import aggregate

            separator = settings.output_separator
            blocks = (join_rows(ids, separator, sums, b"\n") for ids, sums in aggregate(chunks))
            self._write(blocks, part)
        elif command_step.reducer:
            printed = self._reduce_output(command_step.reducer, chunks)
            self._write(self._as_output(printed, settings.reduce_output), part)
        else:
            self._write(_lines_of(chunks), part)
        attempt.counters["REDUCE_INPUT_GROUPS"] += tally.groups
        attempt.counters["REDUCE_INPUT_RECORDS"] += tally.records
        attempt.heavy_keys = tally.heaviest()

    def _map_output(self, split: Split) -> Iterator[bytes]:
        attempt, mapper, piece = self._attempt, self._command_step.mapper, split.pieces[0]
        self._source = split.describe()
        uri = ("" if is_url(piece.file.path) else "file://") + os.fsdecode(piece.file.path)
        if self._command_step.verbatim:
            attempt.export(mapreduce_map_input_file=uri)  # As mrjob's own runners spell it.
        if mapper and self._command_step.whole_files:
            copy = feeding.copy_whole(attempt, piece, self._temporary)
            return self._run("mapper", Command([*mapper.words, copy, uri]), ())
        if attempt.stage.inputs[split.input].stage is not None:
            feed = feeding.feed_results(attempt, split, self._command_step.keyed_by_offset)
        else:
            has_command = not self._command_step.keyed_by_offset
            feed = feeding.feed_lines(attempt, piece, self._settings, split.limit, has_command)
        return self._run("mapper", mapper, feed) if mapper else feed

    def map_to_shuffle(self, split: Split, writer: MapFileWriter) -> int:
        blocks = self._lines(self._map_output(split), _SHUFFLE_BLOCK_BYTES)
        attempt, combiner, settings = self._attempt, self._command_step.combiner, self._settings
        separator = settings.reduce_input_separator if combiner else self._reduce_separator()
        encoder = Encoder(self._layout(settings.map_output, separator), self._partitioner())
        count = 0

        def encoded() -> Iterator[tuple[Batch, Numbers]]:
            nonlocal count
            for lines in blocks:
                count += len(lines)
                attempt.counters["MAP_OUTPUT_BYTES"] += len(bytes_of(lines))
                yield encoder.encode(lines)
                attempt.progress.moved()

        rows = encoded()
        if combiner:
            runs = sorted_runs(rows, attempt.budget.combine_bytes)
            rows = chain.from_iterable(self._combine(combiner, *run) for run in runs)
        for batch, partitions in rows:
            writer.add(batch, partitions)
        return count

    def _combine(
        self, combiner: Command, batch: Batch, partition: int
    ) -> Iterator[tuple[Batch, Numbers]]:
        settings, counters = self._settings, self._attempt.counters
        # Hadoop cuts a combiner's lines as a reducer's, even where that changes their keys.
        # Here they are cut as the mapper's, if the separators allow it.
        framing = settings.reduce_output
        if (
            settings.map_output.separator == settings.reduce_input_separator
            and framing.separator in (None, settings.map_output.separator)
        ):
            framing = settings.map_output
        # A combiner may change keys, so its lines are partitioned again if cut as the mapper's.
        partitioner = self._partitioner() if framing == settings.map_output else None
        encoder = Encoder(self._layout(framing, self._reduce_separator()), partitioner)
        counters["COMBINE_INPUT_RECORDS"] += int(counts_of(batch).sum())
        printed = self._run("combiner", combiner, map(bytes_of, expand(already_sorted(batch))))
        for lines in self._lines(printed, _SHUFFLE_BLOCK_BYTES):
            counters["COMBINE_OUTPUT_RECORDS"] += len(lines)
            rows, partitions = encoder.encode(lines)
            yield rows, partitions if partitioner else np.full_like(partitions, partition)

    def _reduce_separator(self) -> bytes | None:
        """What follows the key in the lines that a reduce fetches."""
        settings = self._settings
        if self._command_step.aggregates:
            return b"\t"
        if self._command_step.reducer:
            return settings.reduce_input_separator
        return settings.map_output.separator and settings.output_separator

    def _layout(self, framing: Framing, separator: bytes | None) -> Layout:
        settings, pad = self._settings, not self._command_step.verbatim
        return Layout(framing, separator, pad, settings.sort_keys, settings.key_separator)

    def _partitioner(self) -> Callable[[Array], Numbers] | None:
        settings, reducers = self._settings, self._attempt.plan.reducers
        if reducers == 1:
            return None
        if (specs := settings.partition_keys) is not None:
            return lambda keys: hashing.by_key_fields(keys, specs, settings.key_separator, reducers)
        offsets = self._command_step.keyed_by_offset and settings.input_format != "key-value"
        return partial(hashing.by_long_hash if offsets else hashing.by_text_hash, reducers=reducers)

    def _reduce_output(self, reducer: Command, chunks: Iterator[Chunk]) -> Iterator[bytes]:
        first = next(chunks, None)
        if first is not None or (self._command_step.verbatim and self._attempt.plan.reducers == 1):
            rows = chunks if first is None else chain([first], chunks)
            yield from self._run("reducer", reducer, map(bytes_of, _lines_of(rows)))
            return
        # Hadoop drops the output of a reducer with no input. Jobs rely on that, since many a
        # script prints `None 0` when it has read nothing.
        log = Reporter(self._settings.reporter_prefix)
        for lines in self._lines(
            self._run("reducer", reducer, (), counting=False), _PART_BLOCK_BYTES
        ):
            log.log(bytes(bytes_of(lines)))
            task.count("LINES_DROPPED_FROM_REDUCERS_WITH_NO_INPUT", len(lines), OWN_GROUP)

    def _as_output(self, printed: Iterable[bytes], framing: Framing) -> Iterator[Array]:
        separator, pad = self._settings.output_separator, not self._command_step.verbatim
        for lines in self._lines(printed, _PART_BLOCK_BYTES):
            yield KeyedLines(lines, framing).joined(separator, pad) if framing.separator else lines

    def _write(self, blocks: Iterable[Array], part: Part) -> None:
        settings = self._settings
        part.default_compression, part.skips_empty_file = settings.compression, settings.lazy_output
        for lines in blocks:
            part.write_lines(Lines(bytes_of(lines), len(lines), settings.output_separator))

    def _lines(self, printed: Iterable[bytes], size: int) -> Iterator[Array]:
        return whole_lines(printed, size, returns_end_lines=not self._command_step.verbatim)

    def _run(
        self, role: str, command: Command, feed: Iterable[Bytes], counting: bool = True
    ) -> Iterator[bytes]:
        if command.pre_filter:
            words = ["/bin/sh", "-c", command.pre_filter]
            feed = self._start(f"{role}'s pre-filter", words, _FILTER_STATUSES, feed, counting)
        return self._start(role, command.words, [0], feed, counting)

    def _start(
        self,
        role: str,
        words: list[str],
        good: Container[int],
        feed: Iterable[Bytes],
        counting: bool,
    ) -> Iterator[bytes]:
        settings, environment = self._settings, self._environment()
        command = CommandProcess(
            role=role,
            words=words,
            argv=locate(words, role, environment),
            environment=environment,
            source=self._source,
            good_statuses=_ANY_STATUS if settings.forgives_status else good,
            forgives_unread=settings.forgives_unread,
        )
        reporter = Reporter(settings.reporter_prefix, counting)
        return run_command(command, feed, reporter, self._attempt.progress.moved)

    def _environment(self) -> dict[str, str]:
        command_step, job = self._command_step, self._attempt.job
        scheme = "" if is_url(job.output) else "file:"
        implied = {
            "mapreduce.job.name": job.name,
            "mapreduce.output.fileoutputformat.outputdir": scheme + job.output,
        }
        told = {
            name: text for name, text in command_step.properties.items() if name not in _TASK_COUNTS
        }
        variables = as_variables(implied | told)
        cut = {name: text[: self._settings.longest_variable] for name, text in variables.items()}
        return {**os.environ, **cut, "TMPDIR": self._temporary, **command_step.environment}


def _lines_of(chunks: Iterable[Chunk]) -> Iterator[Array]:
    return (lines for chunk in chunks for lines in expand(chunk))
