"""CSV output: UTF-8, commas, LF, and the same header in every part.

Not `csv.writer`, which before Python 3.12 writes None and "" alike. Here "" is quoted.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import starmap
from typing import Any

import msgspec

from howdah.formats.base.chunks import read_chunks, whole_file
from howdah.formats.base.compression import CODECS, Sink, describe_part
from howdah.formats.base.provenance import find_output
from howdah.formats.base.results import BATCH_BYTES, PartWriter, simplify, to_text
from howdah.formats.base.rows import TableWriter
from howdah.formats.csv.dialect import needs_escape, unescape
from howdah.graph.plan import InputFile
from howdah.graph.protocol import NO_ROWS, OutputFile
from howdah.graph.stage import WriteOptions
from howdah.schema.kinds import CONVERSION_ERRORS, has_surrogate

_NEEDS_QUOTES = re.compile(r'[",\r\n]|\A\Z|\A\ufeff')
# Finds a cell whose start may need quotes or escaping, among cells that each follow a line end.
_SUSPECT_START = re.compile(r"\n'*+[-+=@\s\ufeff]")
_SUSPECT = re.compile(r"""\A(?:[-+=@'\s\ufeff]|\Z)|[",\r\n]""")

_LITERALS = frozenset({int, float, bool, type(None)})
_NEVER_QUOTED = (int, float, Decimal, date, time)
_CELL = re.compile(rb'("[^"]*+(?:""[^"]*+)*+"|[^,\n]*+)([,\n])')


class CsvFormatter(TableWriter):
    """Spells cells, and counts those that it escapes."""

    _escaped = 0

    def _format_lines(self, columns: Iterable[tuple[int, Sequence[Any]]]) -> Iterator[str]:
        """Takes each column with its number in `names`."""
        return map(",".join, zip(*starmap(self._format_column, columns), strict=True))

    def _format_column(self, number: int, column: Sequence[Any]) -> Iterable[str]:
        types = set(map(type, column))
        if types <= _LITERALS and (literals := _format_literals(column)):
            return literals
        if types == {str} and not has_surrogate(unbroken := "".join(column)):
            return self._format_texts(column, unbroken)
        cells: list[str] = []
        try:
            cells.extend(map(self._format_cell, column))
        except CONVERSION_ERRORS as error:
            raise self.refuse(len(cells), number, error) from None
        return cells

    def _format_texts(self, column: Sequence[str], unbroken: str) -> Sequence[str]:
        """Searches the whole column first, so that most columns need no check of each cell."""
        if "" in column or "\r" in unbroken or _SUSPECT_START.search("\n".join(["", *column])):
            return [self._format_text(cell) if _SUSPECT.search(cell) else cell for cell in column]
        if '"' in unbroken or "," in unbroken or "\n" in unbroken:
            return [_quote(c) if "," in c or '"' in c or "\n" in c else c for c in column]
        return column

    def _format_cell(self, value: object) -> str:
        if type(value) is float and not math.isfinite(value):
            return "NaN" if math.isnan(value) else repr(value)
        if type(value) is float:
            return msgspec.json.encode(value).decode()
        if value is None:
            return ""
        if isinstance(value, str | bytes):
            return self._format_text(to_text(value))
        if isinstance(value, _NEVER_QUOTED):
            return to_text(value)
        if isinstance(value, tuple | list | dict):
            raise TypeError(
                "a cell cannot hold a tuple, list or dict. Yield a dict with a column for each "
                "item, name them in `columns`, or use jsonl or parquet"
            )
        return self._format_cell(simplify(value))  # An Enum's value may need quotes, for one.

    def _format_text(self, text: str) -> str:
        if has_surrogate(text):
            raise ValueError("the text is not valid Unicode")
        if self._writing.escape_formulas and needs_escape(text):
            text = "'" + text
            self._escaped += 1
        return _quote(text) if _NEEDS_QUOTES.search(text) else text


class CsvWriter(CsvFormatter, PartWriter):
    def __init__(self, stem: bytes, writing: WriteOptions, _types: bytes = b"") -> None:
        super().__init__(writing)
        self._sink = Sink(stem, writing.compression)
        self._header: list[str] = []

    def write_columns(self, columns: list[Sequence[Any]]) -> None:
        if not self._header:
            self._write_header()
        self._sink.write(encode_lines(self._format_lines(enumerate(columns)), len(columns)))

    def close(self) -> tuple[OutputFile, dict[str, int]]:
        self.flush()
        empty = not self._header
        if empty:
            self._write_header()
        self._sink.close()
        header = self._header + list(map(self._format_text, self.names[len(self._header) :]))
        if header != self._header:
            temporary = self._sink.path + b".new"
            rewrite_part(self._sink.path, temporary, json.dumps(header).encode(), self._writing)
            os.replace(temporary, self._sink.path)
        # A part with only a header would make Polars read every column as text.
        schema = NO_ROWS if empty else json.dumps(header).encode()
        file, counters = describe_part(self._sink.path, schema)
        return file, counters | {"ESCAPED_FORMULAS": self._escaped}

    def _write_header(self) -> None:
        self._header = list(map(self._format_text, self.names))
        self._sink.write(",".join(self._header).encode() + b"\n")


def encode_lines(lines: Iterable[str], width: int) -> bytes:
    # A lone empty cell is quoted, because readers pass over an empty line.
    return ("\n".join(lines if width > 1 else (line or '""' for line in lines)) + "\n").encode()


def _format_literals(column: Sequence[Any]) -> list[str] | None:
    """Numbers, bools and None, all in one call. Gives up on what JSON cannot spell, like NaN."""
    try:
        text = msgspec.json.encode(column)[1:-1].decode()
    except ValueError:
        return None
    if "null" in text and text.count("null") != column.count(None):
        return None
    return text.replace("null", "").split(",")


def _quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def target_schema(schemas: Iterable[bytes]) -> bytes:
    """The schema for all parts: every column, in the order that the parts first have it."""
    names = (name for schema in dict.fromkeys(schemas) for name in json.loads(schema))
    return json.dumps(list(dict.fromkeys(names))).encode()


def fit_to_table(target: bytes, parts: Sequence[InputFile]) -> bytes:
    headers = ([cell.decode() for cell in next(_read_cells(part.path), [])] for part in parts)
    # Each change adds columns at the end, so the longest header has them all in order.
    ordered = sorted(headers, key=len, reverse=True)
    return target_schema([*(json.dumps(header).encode() for header in ordered), target])


def rewrite_part(source: bytes, target: bytes, schema: bytes, writing: WriteOptions) -> None:
    """Moves each cell under its name in `schema`, as written: quoted and escaped only once."""
    wanted = [name.encode() for name in json.loads(schema)]
    rows = _read_cells(source)
    order = _places(next(rows), wanted)
    with open(target, "wb") as file:
        stream = CODECS[writing.compression].compress(file) if writing.compression else file
        stream.write(b",".join(wanted) + b"\n")
        for row in rows:
            row += [b""] * (len(wanted) - len(row))
            stream.write(b",".join([row[index] for index in order]) + b"\n")
        stream.close()


def with_header(lines: list[str], header: list[str], wanted: list[str]) -> list[str]:
    """The lines, with each cell under its name in `wanted`, which has all of `header`."""
    padding = "," * (len(wanted) - len(header))
    lines = [line + padding for line in lines] if padding else lines
    if header == wanted[: len(header)]:
        return lines
    order = _places(header, wanted)
    rows = (_CELL.findall(f"{line}\n".encode()) for line in lines)
    return [b",".join([row[index][0] for index in order]).decode() for row in rows]


def _places(header: Sequence[object], wanted: Sequence[object]) -> list[int]:
    """Where each wanted column is in a row. Those that the header lacks follow it, in order."""
    present = {name: index for index, name in enumerate(dict.fromkeys([*header, *wanted]))}
    return [present[name] for name in wanted]


def _read_cells(path: bytes) -> Iterator[list[bytes]]:
    held: list[bytes] = []
    quotes = 0
    for chunk in read_chunks(whole_file(path), BATCH_BYTES):
        for line in chunk.data.splitlines(keepends=True):
            if not held and b'"' not in line:
                yield line[:-1].split(b",")
                continue
            held.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0:  # Enough, because this module quotes every cell that holds a quote.
                yield [cell for cell, _ in _CELL.findall(b"".join(held))]
                held = []


def read_back(path: bytes) -> Iterator[dict[str, str]]:
    rows = ([_unquote(cell) for cell in row] for row in _read_cells(path))
    written = find_output(path, whole_file(path).file.size)
    if written and written.escaped:
        rows = (list(map(unescape, row)) for row in rows)
    names = next(rows)
    for row in rows:
        yield dict(zip(names, row, strict=True))


def _unquote(cell: bytes) -> str:
    return (cell[1:-1].replace(b'""', b'"') if cell.startswith(b'"') else cell).decode()
