"""CSV as tables, through Arrow's parser.

Arrow is more lenient than the record reader, so it is given only chunks in which every row is
plainly sound. Any other chunk is left to the record reader.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from howdah.formats.base.blocks import Located, TableRequest
from howdah.formats.csv.header import Header
from howdah.formats.csv.reader import ParsedRows, read_rows
from howdah.formats.lines.tables import as_utf8
from howdah.graph.plan import Piece
from howdah.graph.stage import ReadOptions
from howdah.schema.arrays import Numbers, from_bytes

_QUOTE, _LF, _CR, _SPACE, _TILDE = b'"\n\r ~'
_LIKE_A_NUMBER = re.compile(r"[-+]?(\.?\d|nan|inf)", re.IGNORECASE)


def read(
    piece: Piece, reading: ReadOptions, block_bytes: int, request: TableRequest
) -> Iterator[Located]:
    return read_rows(piece, reading, block_bytes, partial(_parse, reading, request))


def _parse(reading: ReadOptions, request: TableRequest, data: bytes, header: Header) -> ParsedRows:
    """Raises ValueError to leave the chunk to the record reader."""
    dialect, names = header.dialect, header.names
    data = as_utf8(data, dialect.encoding)
    if (
        dialect.spaced
        or not dialect.delimiter.isascii()
        or data.startswith(codecs.BOM_UTF8)
        or (dialect.escape and dialect.escape.encode() in data)
        or (header.written and header.written.escaped and b"'" in data)
    ):
        raise ValueError("Arrow does not know this dialect")
    if not data.endswith((b"\n", b"\r")):
        data += b"\n"
    wanted = [name for name in names if request.columns is None or name in request.columns]
    numbers = {name: t for name in wanted if _is_number(t := request.types.get(name, pa.string()))}
    if reading.decimal_mark == "," or header.has_decimal_commas:  # Arrow would read 1.300 as 1.3.
        numbers = {name: t for name, t in numbers.items() if pa.types.is_integer(t)}
    may_repeat = header.may_repeat and _holds_all(data, names)
    if may_repeat:
        numbers.pop(names[-1], None)
    if may_repeat or not wanted:  # To Arrow, an empty list means every column.
        wanted = list(dict.fromkeys([*wanted, names[-1]]))
    table = _read_table(data, header, wanted, numbers, reading.null or ())
    lines, line_count, last_start = _find_rows(data, header, table)
    if len(table) != len(lines):
        raise ValueError("Arrow found other rows")
    if may_repeat:
        known = from_bytes([name.encode() for name in names], pa.string())
        if pc.any(pc.is_in(pc.utf8_trim_whitespace(table[names[-1]]), known)).as_py():
            raise ValueError("a row may be the header again")
    last_lines = (line.decode() for line in data[last_start:].splitlines(keepends=True))
    return ParsedRows(table, lines, line_count, next(dialect.parse(last_lines)))


def _holds_all(data: bytes, names: tuple[str, ...]) -> bool:
    texts = sorted((name.partition('"')[0].encode() for name in names), key=len, reverse=True)
    # One byte is far quicker to search for than a word, and often settles it.
    return all(byte in data for byte in set(b"".join(texts))) and all(t in data for t in texts)


def _is_number(type_: Any) -> bool:
    return bool(pa.types.is_integer(type_) or type_ == pa.float64())


def _read_table(
    data: bytes, header: Header, wanted: list[str], numbers: dict[str, Any], nulls: tuple[str, ...]
) -> Any:
    """Numbers are parsed at once if they are all spelled plainly. Other columns stay text."""

    def read_as(types: dict[str, Any]) -> Any:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=header.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.dialect.delimiter,
                quote_char='"' if header.dialect.quote else False,
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()) | types,
                null_values=["", *nulls],
                include_columns=wanted,
            ),
        )

    delimiter = header.dialect.delimiter
    if numbers and not (_may_hold_hex(data, delimiter) or _may_pad_null(data, delimiter, nulls)):
        with suppress(pa.ArrowInvalid):
            return read_as(numbers)
    return read_as({})


def _may_hold_hex(data: bytes, delimiter: str) -> bool:
    """Whether a cell starts with 0x, which Arrow would read as an integer, and wrap."""
    codes = np.frombuffer(data, np.uint8)
    for mark in (mark for mark in b"xX" if mark in data):
        marks = np.flatnonzero(codes == mark)
        before = codes[marks[codes[marks - 1] == ord("0")] - 2]
        if ((before <= _QUOTE) | (before == ord(delimiter))).any():
            return True
    return False


def _may_pad_null(data: bytes, delimiter: str, nulls: tuple[str, ...]) -> bool:
    """Whether a `null` such as -999 has a space beside it. Arrow would read it as a number."""
    numbers = [text.encode() for text in nulls if _LIKE_A_NUMBER.match(text)]
    spaces = {b" ", b"\t"} - {delimiter.encode()}
    return any(s in data and (s + n in data or n + s in data) for n in numbers for s in spaces)


def _find_rows(data: bytes, header: Header, table: Any) -> tuple[Numbers, int, int]:
    """The line on which each row starts, the number of lines, and the last row's offset."""
    codes, delimiter = np.frombuffer(data, np.uint8), ord(header.dialect.delimiter)
    is_end, row_count = codes == _LF, len(table)
    is_plain = b"\r" not in data and b'"' not in data and len(header.names) > 1
    if is_plain and np.count_nonzero(is_end) == row_count and any(map(_is_filled, table.columns)):
        return np.arange(row_count), row_count, data.rfind(b"\n", 0, -1) + 1
    ends = np.flatnonzero(is_end)
    if b"\r" in data:
        returns = np.flatnonzero(codes == _CR)
        alone = returns[codes.take(returns + 1, mode="clip") != _LF]
        ends = np.union1d(ends, alone) if len(alone) else ends
    starts = np.append(0, ends[:-1] + 1)
    first = codes[starts]
    begins_row = (first != _LF) & (first != _CR)
    if header.dialect.quote and b'"' in data:
        quotes = _find_quotes(codes, delimiter)
        if np.count_nonzero(begins_row) != row_count:  # Some lines begin inside quotes.
            if header.doubts_quotes:
                raise ValueError("a quote may have joined rows by accident")
            begins_row &= np.searchsorted(quotes, starts) % 2 == 0
    if len(header.names) == 1:
        may_be_blank = (first <= _SPACE) | (first > _TILDE) | (first == _QUOTE)
    else:
        bare = len(header.names) - 1 + (codes[ends - 1] == _CR)  # A row of delimiters alone.
        may_be_blank = (first == delimiter) & (ends - starts <= bare)
    lines = np.flatnonzero(begins_row)
    if not len(lines) or (may_be_blank & begins_row).any():
        raise ValueError("a row may be blank")
    return lines, len(ends), int(starts[lines[-1]])


def _is_filled(column: Any) -> bool:
    """Whether no cell is empty, and so no row is blank."""
    is_text = column.type == pa.string()
    return bool(pc.min(pc.binary_length(column)).as_py()) if is_text else not column.null_count


def _find_quotes(codes: Numbers, delimiter: int) -> Numbers:
    """Where the quotes are. Raises ValueError unless they open and close fields by turns."""
    quotes = np.flatnonzero(codes == _QUOTE)
    is_border = np.zeros(256, np.bool_)
    is_border[[delimiter, _QUOTE, _LF, _CR]] = True
    # Before the first byte comes the last, which ends a line.
    before, after = codes[quotes[::2] - 1], codes[quotes[1::2] + 1]
    if len(quotes) % 2 or not (is_border[before].all() and is_border[after].all()):
        raise ValueError("a quote is out of place")
    return quotes
