"""Finds a CSV file's delimiter and column names, or says why it cannot."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from howdah.formats.base.chunks import MAX_RECORD_BYTES, next_record, record_too_large
from howdah.formats.base.provenance import find_output
from howdah.formats.base.source import Source, open_source, prefetching
from howdah.formats.columns.cell_text import NUMBER_KINDS, has_decimal_commas
from howdah.formats.csv.dialect import Dialect, quote_advice, unescape
from howdah.formats.csv.doubts import ends_in_sums, find_text_above_values, find_value_among_names
from howdah.formats.csv.footer import refusal_of_totals
from howdah.formats.lines.reader import encoding_of_chunks, explain_undecodable, find_first_record
from howdah.graph.errors import DataError
from howdah.graph.plan import InputFile, Piece
from howdah.graph.stage import ReadOptions
from howdah.runtime import terms
from howdah.runtime.display import brief, excerpt
from howdah.schema.shapes import declared_kind
from howdah.storage.manifest import WrittenOutput

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 32 << 10
_SAMPLE_ROWS = 50
TITLE_ADVICE = (
    "If a title stands above the header, set `skip_rows` to the number of lines above it."
)


def _header_advice() -> str:
    no = terms.boolean(False)
    return f'If the file has no header, set `header = {no}`, or `header = ["name", ...]`.'


class Header(NamedTuple):
    names: tuple[str, ...]
    width: int  # More than there are names, if the header ends in empty cells.
    dialect: Dialect
    origin: str  # Where the number of columns comes from, for messages.
    lines: int  # Up to the header's end.
    end: int  # The offset of the first row.
    written: WrittenOutput | None  # Set if Howdah wrote the file, which leaves nothing in doubt.
    doubts_quotes: bool = False  # Whether a pair of quotes that joins lines may be an accident.
    labelled: bool = False  # Whether the first rows all have a first cell.
    may_repeat: bool = False  # Whether a row that is the header again is passed over.
    has_decimal_commas: bool = False  # Whether a column of numbers has them in the first rows.


class _Sample(NamedTuple):
    """The first lines of a file, from its first row on."""

    source: Source
    raw: list[bytes]
    offset: int
    line: int  # How many lines come before the sample.

    def place(self, index: int = 0) -> str:
        return f"at line {self.line + index + 1} ({excerpt(self.raw[index].rstrip()[:200])})"

    def rows(
        self, dialect: Dialect, most: int | None = _SAMPLE_ROWS
    ) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the index of its line, as far as they parse."""
        reader = dialect.parse(raw.decode(dialect.encoding, "replace") for raw in self.raw)
        index = 0
        with suppress(csv.Error):
            for row in islice(reader, most):
                if not is_blank(row):
                    yield index, row
                index = reader.line_num


def read_header(source: Source, reading: ReadOptions) -> Header | None:
    """None if the file has no rows at all."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    encoding = encoding_of_chunks(reading.encoding)
    written = find_output(source.file.path, source.file.size)
    written = written if written and written.format == "csv" else None
    line = reading.skip_rows or 0
    offset = find_first_record(source, reading.encoding, line)
    delimiter = reading.delimiter or ("," if written else None)
    padding = f" {_DELIMITERS}" + ('"' if _has_header(reading) else "")
    while lines := _read_sample(source, offset):
        for index, raw in enumerate(lines):
            text = raw.decode(encoding, "replace").rstrip("\r\n")
            bare = text.strip('"')
            if not written and bare.lower().startswith("sep=") and len(bare) == 5:  # Excel's.
                delimiter = delimiter or bare[4]
            elif written or text.strip(padding + (delimiter or "")):
                sample = _Sample(source, lines[index:], offset, line)
                header = _parse(
                    sample, reading, _choose_dialect(sample, reading, delimiter), written
                )
                return header if written else _examine(sample, reading, header)
            offset, line = offset + len(raw), line + 1
        source.release(offset)
    return None


def stored_columns(files: Sequence[InputFile], reading: ReadOptions) -> Iterator[dict[str, Any]]:
    """A file that starts with the same bytes as the latest header is not examined again."""
    import pyarrow as pa

    known = b""
    for piece in prefetching([Piece(file, 0, 0) for file in files]):
        with suppress(DataError), open_source(piece.file, reading.encoding) as source:
            start = source.read(0, _SAMPLE_BYTES)
            if not (known and start.startswith(known)) and (header := read_header(source, reading)):
                is_whole = _has_header(reading) and start[: header.end].endswith((b"\n", b"\r"))
                known = start[: header.end] if is_whole and header.end <= len(start) else b""
                yield dict.fromkeys(header.names, pa.string())
                if isinstance(reading.header, tuple):  # Every file has these names.
                    return


def is_blank(row: list[str]) -> bool:
    """An empty line, a line of spaces, or the bare delimiters of a spreadsheet's empty row."""
    return not any(row) or (len(row) == 1 and row[0].isspace())


def _has_header(reading: ReadOptions) -> bool:
    return reading.header in (None, True)


def _read_sample(source: Source, offset: int) -> list[bytes]:
    limit = offset + _SAMPLE_BYTES + MAX_RECORD_BYTES
    stop = next_record(source, offset + _SAMPLE_BYTES, limit)
    if stop == limit:
        raise record_too_large(source, "its start")
    return source.read(offset, stop - offset).splitlines(keepends=True)


def _parse(
    sample: _Sample, reading: ReadOptions, dialect: Dialect, written: WrittenOutput | None
) -> Header:
    source, line, offset = sample.source, sample.line, sample.offset
    if isinstance(reading.header, tuple):
        width = len(reading.header)
        return Header(reading.header, width, dialect, "`header` names", line, offset, written)
    first = "header" if _has_header(reading) else "first row"
    reader = dialect.parse(raw.decode(dialect.encoding) for raw in sample.raw)
    try:
        names = next(reader)
    except csv.Error as error:
        raise source.error(
            f"has a malformed {first} {sample.place()}: {error}. {TITLE_ADVICE} {quote_advice()}"
        ) from None
    except UnicodeDecodeError as error:
        raise source.error(
            f"has a {first} {sample.place()}. {explain_undecodable(error, dialect.encoding)}"
        ) from None
    width = len(names)
    if not _has_header(reading):
        numbered = tuple(f"f{number}" for number in range(width))
        return Header(numbered, width, dialect, f"line {line + 1} has", line, offset, written)
    if not written:
        names = [name.strip() for name in names]
        while len(names) > 1 and not names[-1]:
            names.pop()
    elif written.escaped:
        names = list(map(unescape, names))
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        problem = f"repeats the column name {brief(name)}" if name else "has columns with no name"
        raise source.error(
            f"has a header {sample.place()} that {problem}. {TITLE_ADVICE} {_header_advice()}"
        )
    end = offset + sum(map(len, sample.raw[: reader.line_num]))
    origin = f"the header on line {line + 1} names"
    return Header(tuple(names), width, dialect, origin, line + reader.line_num, end, written)


def _examine(sample: _Sample, reading: ReadOptions, header: Header) -> Header:
    """Refuses a file whose header is in doubt, and notes what its first rows show."""
    names, dialect = header.names, header.dialect
    numbered = islice(sample.rows(dialect), int(_has_header(reading)), None)
    body = {index: row[: len(names)] for index, row in numbered if len(row) >= len(names)}
    rows = list(body.values())
    if reading.header is None:
        if reading.skip_rows is None and (odd := find_text_above_values(names, rows)) is not None:
            index = list(body)[odd]
            above = sample.line + index
            raise sample.source.error(
                f"has a row of text {sample.place(index)} above columns of numbers or dates. If "
                f"it is the header, set `skip_rows = {above}`. If it is a record, set `header = "
                f"{terms.boolean(True)}`. To drop it, set `skip_rows = {above + 1}` and list "
                "the names in `header`."
            )
        if value := find_value_among_names(names, rows):
            raise sample.source.error(
                f"has a first row {sample.place()} in which {brief(value)} looks like a value, "
                f"not a column's name. {_header_advice()} "
                f"If this is its header, set `header = {terms.boolean(True)}`."
            )
    # A longer file's totals are found as it is read, but only by their label.
    short = len(sample.raw) <= _SAMPLE_ROWS and sum(map(len, sample.raw)) < _SAMPLE_BYTES
    if reading.skip_last_rows is None and short and ends_in_sums(rows):
        raise refusal_of_totals(sample.source, sample.place(max(body)))
    # In a file of commas or semicolons, two quoted fields show that its writer meant the quotes.
    opening = re.compile(rb'(?:^|%s)"' % re.escape(dialect.delimiter.encode()), re.MULTILINE)
    quoted = b"".join(line for line in sample.raw if b'"' in line)
    in_use = dialect.delimiter in ",;" and any(islice(opening.finditer(quoted), 1, 2))
    return header._replace(
        doubts_quotes=reading.quote is None and not in_use,
        labelled=all(row[0] for row in rows[:-1]),
        may_repeat=len(names) > 1 and reading.header is not False,
        has_decimal_commas=_shows_decimal_commas(sample, reading, header),
    )


def _shows_decimal_commas(sample: _Sample, reading: ReadOptions, header: Header) -> bool:
    if reading.decimal_mark or not reading.types:
        return False
    # Where commas divide the cells, only a quoted cell can hold one.
    pattern = rb'"[^",]*,\d' if header.dialect.delimiter == "," else rb",\d"
    if not re.search(pattern, b"".join(sample.raw)):
        return False
    typed = [
        (n, reading.types[name]) for n, name in enumerate(header.names) if name in reading.types
    ]
    plain = (each for each in typed if "%" not in each[1])  # The others are dates with a format.
    columns = [n for n, type_name in plain if declared_kind(type_name) in NUMBER_KINDS]
    rows = (row for _, row in sample.rows(header.dialect, None) if len(row) >= len(header.names))
    return has_decimal_commas(row[n] for row in rows for n in columns)


def _choose_dialect(sample: _Sample, reading: ReadOptions, given: str | None) -> Dialect:
    encoding = encoding_of_chunks(reading.encoding)
    dialect = Dialect(
        encoding, given or ",", reading.quote is not False, reading.escape, spaced=False
    )
    if given:
        return dialect
    delimiter = _choose_delimiter(sample, reading, dialect._replace(spaced=True))
    first = sample.raw[0].decode(encoding, "replace")
    bare_cells = re.sub('"[^"]*"', '""', first).split(delimiter)[1:]
    spaced = bool(bare_cells) and all(cell.startswith(" ") for cell in bare_cells)
    return dialect._replace(delimiter=delimiter, spaced=spaced)


def _choose_delimiter(sample: _Sample, reading: ReadOptions, dialect: Dialect) -> str:
    def widths(delimiter: str) -> Iterator[int]:
        return (len(row) for _, row in sample.rows(dialect._replace(delimiter=delimiter)))

    known = [delimiter for delimiter in _DELIMITERS if delimiter != reading.escape]
    candidates = [delimiter for delimiter in known if next(widths(delimiter), 0) > 1]
    if isinstance(reading.header, tuple):
        named = len(reading.header)
        candidates = [each for each in candidates if next(widths(each)) == named] or candidates
        if named == 1:
            return ","
    if len(candidates) == 1:
        return candidates[0]
    tables = {delimiter: list(widths(delimiter)) for delimiter in candidates or known}
    if not candidates:
        if reading.skip_rows != 0:
            _refuse_title(sample, tables, reading.header is None)
        return ","
    fits = {delimiter: table.count(table[0]) for delimiter, table in tables.items()}
    best = [delimiter for delimiter in candidates if fits[delimiter] == max(fits.values())]
    if "\t" in best:  # Unlike the others, a tab is never part of a column's name.
        return "\t"
    if len(best) > 1 and max(fits.values()) > 1:
        choices = " or ".join(map(brief, best))
        raise sample.source.error(
            f"could be separated by {choices} {sample.place()}. Set `delimiter`."
        )
    return best[0]


def _refuse_title(sample: _Sample, widths: dict[str, list[int]], doubts_header: bool) -> None:
    """A first row of one column is a title if most of the rows below agree on more."""
    for delimiter, table in widths.items():
        for width, rows in Counter(table[1:]).most_common(1):
            if width > 1 and rows * 2 >= len(table) - 1:
                sign = f"{brief(delimiter)} cuts the rows below it into {width}"
                raise _looks_like_title(sample, sign)
    if doubts_header and sample.raw[2:] and sample.raw[1].isspace():
        raise _looks_like_title(sample, "an empty line follows it")


def _looks_like_title(sample: _Sample, sign: str) -> DataError:
    return sample.source.error(
        f"has a first row {sample.place()} with one column, but {sign}. {TITLE_ADVICE} "
        'If the file has one column, set `delimiter = ","`.'
    )
