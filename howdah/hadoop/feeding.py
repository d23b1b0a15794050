"""A split's records as the lines that a mapper reads."""

import codecs
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from howdah.formats import intermediate
from howdah.formats.base.chunks import ByteChunk, read_chunks
from howdah.formats.base.compression import codec_of
from howdah.formats.base.first_records import first_records
from howdah.formats.base.source import open_source
from howdah.formats.lines.text_writer import format_result
from howdah.graph.errors import DataError
from howdah.graph.plan import Piece, Split, display_path
from howdah.graph.stage import ReadOptions
from howdah.hadoop.lines import KeyedLines, bytes_of, unify_line_ends
from howdah.hadoop.settings import Framing, Settings, read_settings
from howdah.hadoop.splits import owned, record_starts, split_records
from howdah.schema.arrays import from_bytes, from_numpy, join_rows
from howdah.schema.kinds import CONVERSION_ERRORS
from howdah.schema.shapes import cannot_hold
from howdah.worker.context import TaskContext

_CHUNK_BYTES = 256 << 10
_BY_OFFSET = read_settings({})._replace(feeds_key=True, map_input_separator=b"\t")


def feed_lines(
    attempt: TaskContext, piece: Piece, settings: Settings, limit: int | None, has_command: bool
) -> Iterator[bytes]:
    piece, consumed = owned(piece, settings), 0
    for chunk in read_chunks(piece, _CHUNK_BYTES, settings.record_delimiter):
        if limit:
            chunk = _first_lines(attempt, chunk, settings.record_delimiter, limit)
        data, count = _render(chunk, settings)
        if settings.record_delimiter and not has_command and len(data.splitlines()) != count:
            raise DataError(
                f"A record of {display_path(piece.file.path)} holds a line end, and a job with no "
                "command passes on each record as one line. Give a -mapper that joins its lines."
            )
        attempt.counters["MAP_INPUT_RECORDS"] += count
        yield data
        if attempt.counters["MAP_INPUT_RECORDS"] == limit:
            return
        consumed += chunk.consumed
        attempt.progress.fraction = min(1.0, consumed / max(1, piece.end - piece.start))


def _first_lines(
    attempt: TaskContext, chunk: ByteChunk, delimiter: bytes | None, limit: int
) -> ByteChunk:
    """Cuts the chunk short, so that the attempt reads at most `limit` records in all."""
    left, starts = limit - attempt.counters["MAP_INPUT_RECORDS"], record_starts(chunk, delimiter)
    if len(starts) <= left:
        return chunk
    return chunk._replace(data=chunk.data[: starts[left] - chunk.offset])


def _render(chunk: ByteChunk, settings: Settings) -> tuple[bytes, int]:
    """The lines, and how many records they stand for."""
    data, delimiter = chunk.data, settings.record_delimiter
    if not chunk.offset:
        data = data.removeprefix(codecs.BOM_UTF8)
    if not data:
        return b"", 0
    if not (settings.feeds_key or settings.input_format == "key-value" or delimiter):
        data = unify_line_ends(data)
        data = data if data.endswith(b"\n") else data + b"\n"
        return data, int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))
    lines = join_rows(from_bytes(split_records(data, delimiter)), b"\n")
    if settings.input_format == "key-value":
        records = KeyedLines(lines, Framing(settings.input_separator))
        if settings.feeds_key:
            lines = records.joined(settings.map_input_separator, pad=True)
        else:
            lines = records.values(line_ends=True)
    elif settings.feeds_key:
        offsets = from_numpy(record_starts(chunk, delimiter)).cast(pa.string()).view(pa.binary())
        lines = join_rows(offsets, settings.map_input_separator or b"", lines)
    return bytes(bytes_of(lines)), len(lines)


def feed_results(attempt: TaskContext, split: Split, numbered: bool) -> Iterator[bytes]:
    """An earlier stage's results as lines. With `numbered`, each starts with its byte offset."""
    consumed = 0
    for piece in split.pieces:
        offset = piece.start
        blocks = intermediate.read(piece, ReadOptions(), _CHUNK_BYTES, raw_lines=not split.limit)
        for block in first_records(blocks, split.limit) if split.limit else blocks:
            printed = block.lines_printed
            data = printed.data if printed else b"".join(map(_as_line, block.records))
            attempt.counters["MAP_INPUT_RECORDS"] += (
                printed.count if printed else len(block.records)
            )
            yield _render(ByteChunk(offset, data, 0), _BY_OFFSET)[0] if numbered else data
            offset, consumed = offset + len(data), consumed + block.consumed
            attempt.progress.fraction = consumed / max(1, split.size)


def _as_line(result: Any) -> bytes:
    try:
        line = format_result(result).encode(errors="surrogateescape")
    except CONVERSION_ERRORS as error:
        raise cannot_hold(result, "a command's input", error) from None
    if b"\n" in line or b"\r" in line:
        raise cannot_hold(result, "a command's input", "it holds a line end")
    return line + b"\n"


def copy_whole(attempt: TaskContext, piece: Piece, folder: str) -> str:
    """A decompressed copy of the file, for a mapper that takes a path."""
    name = os.path.basename(os.fsdecode(piece.file.path))
    path = os.path.join(folder, os.path.splitext(name)[0] if codec_of(piece.file.path) else name)
    with open_source(piece.file) as source, open(path, "wb") as copy:
        while data := source.read(copy.tell(), _CHUNK_BYTES):
            copy.write(data)
            source.release(copy.tell())
            attempt.progress.moved()
    attempt.counters["MAP_INPUT_RECORDS"] += 1
    return path
