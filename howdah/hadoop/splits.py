"""Cuts input as Hadoop does. Each map reads one file, since its command may ask for the name."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from howdah.formats.base.chunks import ByteChunk, cut_at, read_chunks
from howdah.formats.base.source import Source, is_seekable
from howdah.formats.lines.signatures import HEAD_BYTES, check_head
from howdah.formats.splits import SLOP
from howdah.graph.errors import DataError, UsageError
from howdah.graph.plan import InputFile, Piece, Split, display_path
from howdah.hadoop.settings import Settings
from howdah.schema.arrays import Numbers, offsets_of

_BLOCK_BYTES = 128 << 20
_CHUNK_BYTES = 1 << 20
_DEFAULT_MAPS = 2
_MOST_MAPS = 1_000_000
_HADOOP_CODECS = (b".snappy", b".lz4", b".lzo", b".lzo_deflate")


def hinted_split_size(files: Sequence[InputFile], settings: Settings) -> int | None:
    """Hadoop's split size, or None if the job sets neither of the properties behind it."""
    if settings.maps is None and settings.least_split_bytes is None:
        return None
    maps = _DEFAULT_MAPS if settings.maps is None else max(1, settings.maps)
    goal = sum(file.size for file in files) // maps
    return max(1, settings.least_split_bytes or 0, min(goal, _BLOCK_BYTES))


def with_repeats(files: Sequence[InputFile], settings: Settings) -> list[InputFile]:
    times = json.loads(settings.repeats)
    return [file for file in files for _ in range(times.get(os.fsdecode(file.path), 1))]


def check_readable(file: InputFile) -> None:
    if file.path.endswith(_HADOOP_CODECS):
        raise UsageError(
            f"The input {display_path(file.path)} is in a codec that Howdah does not read."
        )
    try:
        if is_seekable(file):
            with Source(file) as source:
                check_head(source, source.read(0, HEAD_BYTES), as_text=False)
    except DataError as error:
        raise UsageError(str(error)) from None


def cut_files(files: Sequence[InputFile], settings: Settings, split_size: int) -> list[Piece]:
    pieces: list[Piece] = []
    for file in files:
        if settings.input_format == "n-line":
            found = _every_nth_line(file, settings)
        else:
            found = _every_nth_byte(file, split_size)
        if starts := list(islice(found, _MOST_MAPS + 1 - len(pieces))):
            pieces += cut_at(file, starts[1:])
        if len(pieces) > _MOST_MAPS:
            raise UsageError(f"The job would have over {_MOST_MAPS:,} maps. Give each more input.")
    return pieces


def count_lines(file: InputFile, settings: Settings, limit: int) -> int:
    """How many records the file has. Counting may stop at `limit`."""
    count, delimiter = 0, settings.record_delimiter
    for chunk in read_chunks(Piece(file, 0, file.size), _CHUNK_BYTES, delimiter):
        count += len(split_records(chunk.data, delimiter))
        if count >= limit:
            break
    return count


def cut_first_lines(file: InputFile, settings: Settings, limit: int) -> list[Split]:
    """NLineInputFormat's splits, as far as `limit` lines."""
    limits = range(limit, 0, -settings.lines_per_map)
    starts = list(islice(_every_nth_line(file, settings), len(limits) + 1))
    pieces = cut_at(file, starts[1:]) if starts else []
    return [Split((piece,), limit=left) for piece, left in zip(pieces, limits, strict=False)]


def owned(piece: Piece, settings: Settings) -> Piece:
    """The bytes in which a split's records start: after each delimiter that starts in the split."""
    if settings.input_format == "n-line":
        return piece
    shift, size = len(settings.record_delimiter or b"\n"), piece.file.size
    return Piece(
        piece.file, piece.start and min(piece.start + shift, size), min(piece.end + shift, size)
    )


def _every_nth_byte(file: InputFile, split_size: int) -> Iterator[int]:
    start = 0
    yield start
    while is_seekable(file) and (file.size - start) / split_size > 1 + SLOP:
        start += split_size
        yield start


def _every_nth_line(file: InputFile, settings: Settings) -> Iterator[int]:
    if not is_seekable(file):
        raise UsageError(f"NLineInputFormat cannot cut {display_path(file.path)}: decompress it.")
    lines = 0
    for chunk in read_chunks(Piece(file, 0, file.size), _CHUNK_BYTES, settings.record_delimiter):
        starts = record_starts(chunk, settings.record_delimiter)
        yield from starts[-lines % settings.lines_per_map :: settings.lines_per_map].tolist()
        lines += len(starts)


def split_records(data: bytes, delimiter: bytes | None) -> list[bytes]:
    if delimiter is None:
        return data.splitlines()
    records = data.split(delimiter)
    return records if records[-1] else records[:-1]


def record_starts(chunk: ByteChunk, delimiter: bytes | None) -> Numbers:
    """Each record's offset in its file."""
    if delimiter is None:
        return chunk.offset + offsets_of(chunk.data.splitlines(keepends=True))[:-1]
    starts = offsets_of(split_records(chunk.data, delimiter))[:-1]
    starts += chunk.offset + len(delimiter) * np.arange(len(starts))
    return starts
