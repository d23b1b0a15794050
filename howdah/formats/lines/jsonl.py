"""JSON Lines: one value on each line."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import msgspec

from howdah.formats.base.blocks import Records
from howdah.formats.lines.reader import read_text
from howdah.formats.lines.text_writer import read_back as read_lines_back
from howdah.graph.plan import InputFile, Piece
from howdah.graph.protocol import BadRecord
from howdah.graph.stage import ReadOptions

EXACT_FLOATS = 2**53  # From here on, a float may be an integer that was rounded.
_decode = msgspec.json.Decoder().decode
_SEARCH_BYTES = 64 << 10


def parse_lines(block: Records) -> Records:
    try:
        # Not decode_lines, which lets values share a line or span several.
        block.texts, block.records = block.records, list(map(_decode, block.records))
    except (msgspec.DecodeError, ValueError, RecursionError):
        _parse_each(block)
    return block


def has_key(file: InputFile, reading: ReadOptions, key: str) -> bool:
    """Whether any row of the file has the key. Parses only the lines that may spell it."""
    return _has_key(file, reading.encoding, reading.skip_rows, key)


@functools.lru_cache(maxsize=4096)  # Each block that lacks the key asks, and a search is a pass.
def _has_key(file: InputFile, encoding: str, skip_rows: int | None, key: str) -> bool:
    reading = ReadOptions(encoding=encoding, skip_rows=skip_rows)
    plain = json.dumps(key, ensure_ascii=False)
    for block in read_text(Piece(file, 0, file.size), reading, _SEARCH_BYTES):
        block.records = [line for line in block.records if plain in line or "\\" in line]
        block.lines = None
        if any(type(row) is dict and key in row for row in parse_lines(block).records):
            return True
    return False


def _parse(line: str) -> Any:
    try:
        return _decode(line)
    except (msgspec.DecodeError, ValueError):
        return json.loads(line)  # Also takes NaN, Infinity and lone surrogates, as Python writes.


def _parse_each(block: Records) -> None:
    records, lines, texts, unparsed = [], [], [], list(block.unparsed)
    for line, text in zip(block.lines or range(len(block.records)), block.records, strict=True):
        if not text or text.isspace():
            continue
        try:
            records.append(_parse(text))
        except (ValueError, RecursionError) as error:
            position = block.origin.position(block.first_line + line, text)
            unparsed.append(BadRecord(position, _explain(error)))
        else:
            lines.append(line)
            texts.append(text)
    block.records, block.lines, block.texts = records, lines, texts
    block.unparsed = sorted(unparsed, key=lambda record: record.position.line)


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "The line's JSON is nested too deeply."
    if isinstance(error, json.JSONDecodeError):
        return (
            f"The line is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}. "
            'With `format = "jsonl"`, each line holds one whole value.'
        )
    return f"The line's JSON cannot be read: {error}."


def read_back(path: bytes) -> Iterator[Any]:
    return map(_parse, read_lines_back(path))
