"""Reads a task's split, and keeps its counters and progress up to date."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from msgspec.structs import replace

from howdah.formats.base.blocks import TableBlock, TableRequest
from howdah.formats.base.compression import codec_of
from howdah.formats.base.first_records import first_records, later_records, records_in
from howdah.formats.base.source import prefetching
from howdah.formats.reading import read_split, read_split_tables
from howdah.graph.errors import DataError, UsageError
from howdah.graph.operators import Scan
from howdah.graph.plan import InputFile, InputPlan, Piece, Split
from howdah.graph.stage import Input
from howdah.schema.types import dump_types
from howdah.worker.context import TaskContext
from howdah.worker.splits.sizing import input_size

BLOCK_BYTES = 256 << 10
TABLE_BYTES = 4 << 20
_SAMPLE_BYTES = 128 << 10


def begin_split(attempt: TaskContext, split: Split) -> None:
    """Names the split's first file, so that `setup` and the script's top level can ask for it."""
    piece, source = split.pieces[0], attempt.stage.inputs[split.input]
    attempt.reading_from(source, os.fsdecode(piece.file.path), piece.start, piece.end - piece.start)


def request_of(op: Scan) -> TableRequest | None:
    return (
        TableRequest(op.columns, op.dictionaries, op.one_schema, op.is_exact)
        if op.as_tables
        else None
    )


def reader_for(source: Input, op: Scan) -> tuple[Callable[..., Iterator[Any]], int]:
    """An earlier stage's tables come as tables, and the rest as records."""
    if not op.as_tables and source.stage is None:
        return read_split, BLOCK_BYTES
    return partial(read_split_tables, request=request_of(op) or TableRequest()), TABLE_BYTES


def scan(attempt: TaskContext, split: Split, op: Scan) -> Iterator[Any]:
    return _read(attempt, split, *reader_for(attempt.stage.inputs[split.input], op))


def read_side(attempt: TaskContext, number: int, op: Scan) -> Iterator[Any]:
    """The blocks of a side input, none of whose records may be skipped."""
    source, plan = attempt.stage.inputs[number], attempt.plan.inputs[number]
    read, block_bytes = reader_for(source, op)
    for side in (each for each in attempt.split.sides if each.input == number):
        blocks = read(side, source, block_bytes, plan=plan)
        for block in first_records(blocks, side.limit) if side.limit else blocks:
            for bad in block.unparsed:
                raise DataError(f"Cannot read {bad.position.describe()}\n{bad.error}")
            attempt.progress.moved()
            yield replace(block, consumed=0)


def decoded_size(op: Scan, source: Input, files: Sequence[InputFile]) -> int:
    """About how many bytes the scan gives, going by the start of the largest file."""
    size, sampled, consumed = input_size(files), 0, 0
    if (
        source.stage is not None
        or not (size and op.as_tables)
        or any(codec_of(f.path) for f in files)
    ):
        return size
    file = max(files, key=lambda each: each.size)
    split = Split((Piece(file, 0, file.size),))
    request = TableRequest(op.columns, (), op.one_schema, op.is_exact)  # With no dictionaries.
    with suppress(DataError, UsageError):  # The file's own map will report it.
        for block in read_split_tables(
            split, replace(source, where=None), _SAMPLE_BYTES, False, request=request
        ):
            sampled += block.table.nbytes if isinstance(block, TableBlock) else block.size
            consumed += block.consumed
            if sampled >= _SAMPLE_BYTES and consumed:
                break
    return size * sampled // consumed if consumed else size


def count_records(
    attempt: TaskContext, source: Input, piece: Piece, limit: int = sys.maxsize
) -> int:
    attempt.progress.moved()
    split = Split((piece,))
    blocks: Iterator[Any]
    if source.stage is None and source.reading.format == "parquet":  # No column need be decoded.
        plan = InputPlan(schema=dump_types({}))
        blocks = read_split_tables(split, source, TABLE_BYTES, False, None, plan, TableRequest(()))
    else:  # These settings change no count.
        source = replace(
            source, reading=replace(source.reading, select=None, types=None, null=None)
        )
        blocks = read_split(split, source, BLOCK_BYTES, False)
    return sum(map(records_in, first_records(blocks, limit)))


def _read(
    attempt: TaskContext, split: Split, read: Callable[..., Iterator[Any]], block_bytes: int
) -> Iterator[Any]:
    """Keeps `task.input_file` and the task's progress up to date."""
    source, fails_fast = attempt.stage.inputs[split.input], not attempt.job.limits.bad_records
    plan = attempt.plan.inputs[split.input] if attempt.plan.inputs else None
    consumed, size, progress = 0, max(1, split.size), attempt.progress
    attempt.counters.setdefault("LOAD_MILLISECONDS", round(1000 * (monotonic() - attempt.began)))
    if split.limit:
        block_bytes = min(block_bytes, BLOCK_BYTES)
    for number, piece in enumerate(prefetching(split.pieces, source.reading.format)):
        alone = Split((piece,), split.input)
        if number:
            begin_split(attempt, alone)
        limit = split.limit if piece is split.pieces[-1] else None
        # Of the splits that share a piece, the one that reads to its end counts for all.
        counters = {} if limit and split.own_bytes is not None else attempt.counters
        blocks = read(alone, source, block_bytes, fails_fast, counters, plan)
        blocks = first_records(blocks, limit) if limit else blocks
        for block in later_records(blocks, split.skip) if split.skip and not number else blocks:
            progress.moved()
            progress.block_fraction = block.consumed / size
            yield block
            consumed += block.consumed
            progress.fraction, progress.block_fraction = min(1.0, consumed / size), 0.0
    if split.limit and split.own_bytes is None:
        attempt.counters["BYTES_READ"] = consumed
