"""JSON Lines and key-value records, parsed a chunk at a time where every line is plainly sound.

Any other chunk is read line by line, which gives the same records.
"""

import codecs
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any, cast

import msgspec
import numpy as np

from howdah.formats.base.blocks import Records
from howdah.formats.lines import jsonl
from howdah.formats.lines.reader import read_lines
from howdah.graph.plan import Piece
from howdah.graph.stage import ReadOptions
from howdah.schema.arrays import Numbers

_NEWLINE, _OPEN, _CLOSE = b"\n{}"
_decode_lines = msgspec.json.Decoder().decode_lines


def read_jsonl(piece: Piece, reading: ReadOptions, block_bytes: int) -> Iterator[Records]:
    for block in _read(piece, reading, block_bytes, _parse_objects):
        yield jsonl.parse_lines(block) if block.texts is None else block
        del block  # Or it would stay in memory while the next is read.


def read_key_value(piece: Piece, reading: ReadOptions, block_bytes: int) -> Iterator[Records]:
    delimiter = reading.delimiter or "\t"
    for block in _read(piece, reading, block_bytes, partial(_parse_pairs, delimiter)):
        if block.texts is None:
            block.texts = block.records
            parts = map(str.partition, block.records, repeat(delimiter))
            block.records = [(key, value) for key, _, value in parts]
        yield block
        del block


def _read(
    piece: Piece, reading: ReadOptions, block_bytes: int, parse: Callable[[Numbers], list[Any]]
) -> Iterator[Records]:
    """A block with `texts` holds the records that `parse` made. One without holds plain lines."""

    def parse_chunk(data: bytes, encoding: str) -> tuple[list[Any], None, int]:
        if codecs.lookup(encoding).name != "utf-8" or b"\r" in data or data[-1] != _NEWLINE:
            raise ValueError("the lines are not UTF-8 that ends in LF")
        if len(data) > 2 * block_bytes:
            raise ValueError("a line is long, so its copies would take much memory")
        records = parse(np.frombuffer(data, np.uint8))
        return records, None, len(records)

    blocks = read_lines(piece, reading.encoding, reading.skip_rows or 0, block_bytes, parse_chunk)
    return cast(Iterator[Records], blocks)


def _parse_objects(codes: Numbers) -> list[Any]:
    ends = np.flatnonzero(codes == _NEWLINE)
    # `decode_lines` lets a value span lines, but no value can have "}" and then "{" with no comma.
    if (codes[ends - 1] != _CLOSE).any() or (codes[ends[:-1] + 1] != _OPEN).any():
        raise ValueError("a line is not one whole object")
    try:
        rows: list[Any] = _decode_lines(codes.data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(error) from None
    if len(rows) != len(ends):
        raise ValueError("a line holds several objects")
    return rows


def _parse_pairs(delimiter: str, codes: Numbers) -> list[Any]:
    """Makes a line end of each line's first delimiter, so that one split gives keys and values."""
    if not delimiter.isascii():
        raise ValueError("the delimiter is more than a byte")
    marks = np.flatnonzero((codes == ord(delimiter)) | (codes == _NEWLINE))
    firsts = marks[np.append(True, codes[marks[:-1]] == _NEWLINE)]
    if (codes[firsts] == _NEWLINE).any():
        raise ValueError("a line has no delimiter")
    codes = codes.copy()
    codes[firsts] = _NEWLINE
    halves = iter(str(codes.data, "utf-8").split("\n"))
    return list(zip(halves, halves, strict=False))
