"""Text and JSON Lines as tables, with no Python object for each line.

A chunk that Arrow might read differently from the record reader is left to the record reader.
"""

import codecs
import json
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from howdah.formats.base.blocks import Located, Records, TableRequest
from howdah.formats.lines import jsonl
from howdah.formats.lines.reader import read_lines
from howdah.graph.plan import Piece
from howdah.graph.stage import ReadOptions
from howdah.schema.arrays import Array, Numbers, from_offsets
from howdah.schema.types import arrow_kind

_NEWLINE, _OPEN, _CLOSE = b"\n{}"
_JSON_KINDS = ("null", "bool", "int64", "float64", "string")


def read_text(
    piece: Piece, reading: ReadOptions, block_bytes: int, request: TableRequest
) -> Iterator[Located]:
    return read_lines(piece, reading.encoding, reading.skip_rows or 0, block_bytes, _parse_text)


def read_jsonl(
    piece: Piece, reading: ReadOptions, block_bytes: int, request: TableRequest
) -> Iterator[Located]:
    parse = partial(_parse_json, request, reading.types or ())
    for block in read_lines(piece, reading.encoding, reading.skip_rows or 0, block_bytes, parse):
        yield jsonl.parse_lines(block) if isinstance(block, Records) else block


def as_utf8(data: bytes, encoding: str) -> bytes:
    """Raises UnicodeError unless the bytes are valid in their encoding."""
    if codecs.lookup(encoding).name != "utf-8":
        return data.decode(encoding).encode()
    if not data.isascii():
        data.decode()
    return data


def _lines(data: bytes, encoding: str) -> tuple[bytes, Numbers]:
    """The chunk in UTF-8 with LF after every line, and where each LF is."""
    data = as_utf8(data, encoding)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.endswith(b"\n"):
        data += b"\n"
    return data, np.flatnonzero(np.frombuffer(data, np.uint8) == _NEWLINE)


def _parse_text(data: bytes, encoding: str) -> tuple[Any, None, int]:
    data, ends = _lines(data, encoding)
    offsets = np.append(0, ends - np.arange(len(ends)))
    lines = from_offsets(offsets, data.replace(b"\n", b""), pa.string())
    return pa.Table.from_arrays([lines], ["line"]), None, len(ends)


def _parse_json(
    request: TableRequest, declared: Collection[str], data: bytes, encoding: str
) -> tuple[Any, Any, int]:
    data, ends = _lines(data, encoding)
    codes, starts = np.frombuffer(data, np.uint8), np.append(0, ends[:-1] + 1)
    filled = np.flatnonzero(starts < ends)
    # Arrow lets an object span lines. One that did could not have these at the ends of each line.
    if (codes[starts[filled]] != _OPEN).any() or (codes[ends[filled] - 1] != _CLOSE).any():
        raise ValueError("a line is not one whole object")
    schema = pa.schema({name: _as_json(type_) for name, type_ in request.types.items()})
    # To ignore other columns would be to ignore the new keys of a struct too.
    others = "infer" if any(map(_holds_struct, schema.types)) else "ignore"
    options = pyarrow.json.ParseOptions(
        explicit_schema=schema,
        unexpected_field_behavior="error" if request.columns is None else others,
    )
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    table = pyarrow.json.read_json(pa.BufferReader(data), reading, options).select(schema.names)
    if table.schema != schema:
        raise ValueError("a struct has a new key")
    if len(table) != len(filled):
        raise ValueError("a line holds several objects")
    if any(_may_be_rounded(chunk) for column in table.columns for chunk in column.chunks):
        raise ValueError("an integer may have been rounded")
    table.validate(full=True)  # An escape can spell a lone surrogate, which UTF-8 cannot.
    for name in set(request.from_folders) & set(table.column_names):
        if table[name].null_count and json.dumps(name, ensure_ascii=False).encode() in data:
            raise ValueError("only the records show which rows have a null of their own")
    columns = dict(zip(table.column_names, (each.chunk(0) for each in table.columns), strict=True))
    present = [name for name, column in columns.items() if column.null_count < len(table)]
    if request.is_exact:
        present = [
            n for n, column in columns.items() if _is_in_every_row(n, column, data, n in declared)
        ]
    return table.select(present), filled, len(ends)


def _is_in_every_row(name: str, column: Array, data: bytes, is_declared: bool) -> bool:
    """False if no row has the key. Raises ValueError if the column may differ from the rows.

    Arrow gives null for a missing key, and a float for an integer among floats.
    """
    key = re.escape(json.dumps(name, ensure_ascii=False).encode()) + rb"\s*:\s*"
    if column.null_count == len(column) and not re.search(key, data):
        if b"\\u" in data and not name.isascii():
            raise ValueError("the key may be spelled with escapes")
        return False
    is_exact = not column.null_count or len(re.findall(key + b"null", data)) == column.null_count
    if pa.types.is_floating(column.type) and not is_declared and _has_whole_floats(column):
        is_exact &= len(re.findall(key + rb"-?\d+[.eE]", data)) == len(column) - column.null_count
    if not is_exact or not all(map(_is_plainly_exact, _children(column))):
        raise ValueError("a table would change the rows")
    return True


def _children(array: Array) -> list[Array]:
    if not array.type.num_fields:
        return []
    inside = array.drop_null().flatten()
    return inside if pa.types.is_struct(array.type) else [inside]


def _is_plainly_exact(array: Array) -> bool:
    is_doubtful = array.null_count or (
        pa.types.is_floating(array.type) and _has_whole_floats(array)
    )
    return not is_doubtful and all(map(_is_plainly_exact, _children(array)))


def _has_whole_floats(array: Array) -> bool:
    return bool(pc.any(pc.equal(pc.floor(array), array)).as_py())


def _as_json(type_: Any) -> Any:
    """The type in which Arrow parses a column. Dates and the like are parsed from their text."""
    if pa.types.is_struct(type_):
        return pa.struct({field.name: _as_json(field.type) for field in type_})
    kind = arrow_kind(type_)
    if kind == "list":
        return pa.list_(_as_json(type_.value_type))
    if kind == "float64":
        return pa.float64()
    return type_ if kind in _JSON_KINDS and not pa.types.is_dictionary(type_) else pa.string()


def _holds_struct(type_: Any) -> bool:
    return _holds_struct(type_.value_type) if pa.types.is_list(type_) else pa.types.is_struct(type_)


def _may_be_rounded(array: Array) -> bool:
    if not pa.types.is_floating(array.type):
        return any(map(_may_be_rounded, _children(array)))
    return bool((pc.max(pc.abs(array)).as_py() or 0) >= jsonl.EXACT_FLOATS)
