"""CSV input: a dict of strings for each row, as Python's `csv` module parses it."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, cast

from howdah.formats.base.blocks import FirstLines, Located, Origin, Records
from howdah.formats.base.chunks import ByteChunk, cut_at, cut_chunks, nearest_starts
from howdah.formats.base.compressed_splits import Passed, extent_to_read, find_share
from howdah.formats.base.source import Source, is_seekable, open_source
from howdah.formats.csv.dialect import Dialect, align_to_rows, quote_advice, row_start, unescape
from howdah.formats.csv.doubts import are_whole_rows
from howdah.formats.csv.footer import CsvTable, drop_last_rows, refuse_totals
from howdah.formats.csv.header import TITLE_ADVICE, Header, is_blank, read_header
from howdah.formats.lines.reader import explain_undecodable
from howdah.graph.errors import DataError
from howdah.graph.plan import InputFile, Piece
from howdah.graph.protocol import BadRecord
from howdah.graph.stage import ReadOptions
from howdah.runtime import terms
from howdah.runtime.units import counted
from howdah.schema.kinds import row_maker

_SCAN_BYTES = 128 << 10
_LOOK_AHEAD_BYTES = 4 << 10


class CsvRecords(Records, kw_only=True):
    repeated_headers: int = 0


class _RowTexts(FirstLines):
    """Each row of a chunk as it was written, with all of its lines."""

    def __init__(self, data: bytes, lines: Sequence[int], dialect: Dialect) -> None:
        super().__init__(data, lines, dialect.encoding)
        self._starts, self._dialect = lines, dialect

    @cached_property
    def _ended_lines(self) -> list[bytes]:
        return self._data.splitlines(keepends=True)

    def __getitem__(self, index: int) -> str:
        start = self._starts[index]
        if index + 1 < len(self._starts) and self._starts[index + 1] == start + 1:
            return self._raw_lines[start].decode(self._encoding)
        # The lines before the next record may also be empty rows, or bad ones.
        lines = self._ended_lines
        onward = (lines[n].decode(self._encoding) for n in range(start, len(lines)))
        next(reader := self._dialect.parse(onward, strict=False))
        row = b"".join(lines[start : start + reader.line_num])
        return row.decode(self._encoding).removesuffix("\n").removesuffix("\r")


class ParsedRows(NamedTuple):
    table: Any
    lines: Any  # The line on which each row starts.
    line_count: int
    last_cells: list[str]


RowParser = Callable[[bytes, Header], ParsedRows]  # Raises ValueError for a chunk in any doubt.


def cut(file: InputFile, reading: ReadOptions, places: Sequence[int]) -> list[Piece]:
    """Cuts between rows, which takes a pass over the file: a line end may be inside quotes."""
    if places and is_seekable(file, reading.encoding):
        with Source(file) as source:
            if header := read_header(source, reading):
                # Not by the file's size: in an incremental run, an append must move no cut.
                scan_bytes = max(1, min(_SCAN_BYTES, places[0] // 32))
                chunks = _cut_rows(source, Piece(file, 0, file.size), header, scan_bytes)
                return cut_at(file, nearest_starts((chunk.offset for chunk in chunks), places))
    return cut_at(file, ())


def read(piece: Piece, reading: ReadOptions, block_bytes: int) -> Iterator[Records]:
    return cast(Iterator[Records], read_rows(piece, reading, block_bytes))


def read_rows(
    piece: Piece, reading: ReadOptions, block_bytes: int, parse_table: RowParser | None = None
) -> Iterator[Located]:
    """A table for each chunk that `parse_table` takes, and records for any other."""
    file = piece.file

    def read_whole_file() -> Iterator[Located]:
        assert header
        with open_source(file, reading.encoding) as again:
            whole = Piece(file, 0, file.size)
            yield from filter(None, _read_blocks(again, whole, header, reading, block_bytes))

    with open_source(file, reading.encoding) as source:
        header = read_header(source, reading)
        if header is None:
            return
        onward = _read_blocks(source, piece, header, reading, block_bytes, parse_table)
        blocks: Iterator[Located] = iter(partial(next, onward, None), None)
        later = filter(None, onward)
        if piece.end < file.size and not piece.expanded:
            rest = Piece(file, piece.end, file.size)
            later = filter(None, _read_blocks(source, rest, header, reading, _LOOK_AHEAD_BYTES))
        if reading.skip_last_rows:
            blocks = drop_last_rows(blocks, later, reading.skip_last_rows)
        elif reading.skip_last_rows is None and not header.written:
            blocks = refuse_totals(source, blocks, later, read_whole_file, header.labelled)
        yield from blocks


def _read_blocks(
    source: Source,
    piece: Piece,
    header: Header,
    reading: ReadOptions,
    block_bytes: int,
    parse_table: RowParser | None = None,
) -> Iterator[Located | None]:
    """The piece's blocks. For a share of a compressed file, None and the later blocks follow."""
    encoding, extent = header.dialect.encoding, extent_to_read(piece)
    origin = Origin(piece.file, None if extent.start else header.lines, extent.start)
    # Searching a block for the longest name is far quicker than comparing each row.
    telltale = max(header.names, key=len).partition('"')[0]
    line = 0
    chunks = _cut_rows(source, extent, header, block_bytes)
    for chunk in find_share(chunks, piece, partial(row_start, source, header.dialect)):
        if chunk is None:
            yield None
            continue
        if isinstance(chunk, Passed):
            line += chunk.lines
            yield Records(origin=origin, records=[], size=0, consumed=0)
            continue
        _, data, consumed = chunk
        if parse_table and (rows := _try_parsing(parse_table, data, header)):
            yield CsvTable(
                origin=origin,
                table=rows.table,
                size=len(data),
                consumed=consumed,
                first_line=line,
                lines=rows.lines,
                texts=_RowTexts(data, rows.lines, header.dialect),
                last_cells=rows.last_cells,
                has_decimal_commas=header.has_decimal_commas,
            )
            line += rows.line_count
            continue
        block = CsvRecords(
            origin=origin,
            records=[],
            size=len(data),
            consumed=consumed,
            first_line=line,
            has_decimal_commas=header.has_decimal_commas,
        )
        try:
            text = data.decode(encoding)
            line += _parse_sound(block, text, header)
        except (csv.Error, UnicodeDecodeError):
            text = data.decode(encoding, "replace")
            line += _parse_each(source, block, data, header)
        if header.may_repeat and telltale in text:
            _drop_headers(source, block, header, reading)
        if header.written and header.written.escaped and "'" in text:
            block.records = [{k: unescape(v) for k, v in row.items()} for row in block.records]
        if block.records:
            block.texts = _RowTexts(data, block.lines or (), header.dialect)
        del text
        yield block


def _try_parsing(parse_table: RowParser, data: bytes, header: Header) -> ParsedRows | None:
    try:
        return parse_table(data, header)
    except (ValueError, csv.Error):
        return None


def _cut_rows(
    source: Source, piece: Piece, header: Header, chunk_bytes: int
) -> Iterator[ByteChunk]:
    chunks = cut_chunks(source, piece, chunk_bytes, None, header.end)
    return align_to_rows(source, chunks, header.dialect)


def _parse_sound(block: Records, text: str, header: Header) -> int:
    """Fills the block and returns its number of lines, or raises if any row may be at fault."""
    raw_lines = io.StringIO(text, newline="").readlines()
    reader = header.dialect.parse(raw_lines)
    make_row, width = row_maker(header.names), len(header.names)
    records, lines, line = [], [], 0
    for row in reader:
        if len(row) == width > 1 and any(row):
            records.append(make_row(*row))
            lines.append(line)
        elif _is_record(row, raw_lines[line], header):
            records.append(make_row(*row[:width]))
            lines.append(line)
        line = reader.line_num
    if header.doubts_quotes and line > len(lines) and '"' in text:
        for start, end in pairwise([*lines, line]):
            while end - start > 1 and '"' not in raw_lines[end - 1]:  # Blank rows follow it.
                end -= 1
            if end - start > 1 and _joins_rows(raw_lines[start:end], header):
                raise csv.Error
    block.records, block.lines = records, lines
    return line


def _is_record(row: list[str], raw: str, header: Header) -> bool:
    """False for an empty row. Raises for a ragged one, whose cells may have shifted."""
    named = len(header.names)
    fits = len(row) == named or (len(row) == header.width and not any(row[named:]))
    if is_blank(row):
        # Unlike a spreadsheet's padding, "" is written on purpose.
        return fits and ('"' in raw or header.written is not None)
    if fits:
        return True
    raise _Ragged(
        f"it has {counted(len(row), 'field')}, but {header.origin} {named} "
        f"(the `delimiter` is {header.dialect.delimiter!r}). {TITLE_ADVICE} "
        "For notes below the table, set `skip_last_rows`."
    )


def _joins_rows(lines: Sequence[str], header: Header) -> bool:
    return header.doubts_quotes and are_whole_rows(lines, header.dialect.delimiter, header.width)


def _parse_each(source: Source, block: Records, data: bytes, header: Header) -> int:
    """Like `_parse_sound`, but a row at a time, so that each faulty row becomes a bad record."""

    def refusal(problem: str) -> DataError:
        number = block.origin.position(block.first_line + start, "").line
        return source.error(f"has a quote in the row at line {number} that {problem}")

    dialect, encoding = header.dialect, header.dialect.encoding
    raw_lines = data.splitlines(keepends=True)
    texts = [raw.decode(encoding, "replace") for raw in raw_lines]
    # The lenient reader only says where rows end, which is where `align_to_rows` says they do.
    reader = dialect.parse(texts, strict=False)
    lines, unparsed, start = [], [], 0
    for _ in reader:
        raw_row = raw_lines[start : reader.line_num]
        if raw_row[1:] and _joins_rows(texts[start : reader.line_num], header):
            raise refusal(
                f"joins {len(raw_row):,} lines, each of which would be a whole row without it. "
                f"Set `quote = {terms.boolean(False)}` to read them as rows, "
                f"or `quote = {terms.boolean(True)}` to read them as one. "
                'If the file writes a quote as \\", set `escape = "\\\\"`.'
            )
        problem = ""
        try:
            row = next(dialect.parse(raw.decode(encoding) for raw in raw_row))
            if _is_record(row, texts[start], header):
                block.records.append(dict(zip(header.names, row, strict=False)))
                lines.append(start)
        except UnicodeDecodeError as error:
            problem = explain_undecodable(error, encoding)
        except csv.Error as error:
            problem = f"The row is malformed: {str(error).removesuffix('.')}."
            if dialect.quote and '"' in texts[start]:
                problem += f" {quote_advice()}"
            if raw_row[1:] and not isinstance(error, _Ragged):
                # Skipping this as one bad record would lose all the rows that the quote took in.
                raise refusal(
                    f"is not closed properly, and so takes in {len(raw_row):,} lines: {error}. "
                    f"{quote_advice()}"
                ) from None
        if problem:
            shown: str | bytes = (stored := b"".join(raw_row).rstrip(b"\r\n"))
            with suppress(UnicodeDecodeError):
                shown = stored.decode(encoding)
            position = block.origin.position(block.first_line + start, shown)
            unparsed.append(BadRecord(position, problem))
        start = reader.line_num
    block.lines, block.unparsed = lines, unparsed
    return start


def _drop_headers(source: Source, block: CsvRecords, header: Header, reading: ReadOptions) -> None:
    """Passes over the headers of files that were joined end to end, with any BOM before them."""
    names, lines = list(header.names), list(block.lines or ())
    known, last = set(names), names[-1]
    suspects = [index for index, row in enumerate(block.records) if row[last].strip() in known]
    repeats = set()
    for index in suspects:
        cells = [cell.strip() for cell in block.records[index].values()]
        if cells[0].startswith("\ufeff"):
            cells[0] = cells[0][1:].strip('"')
        if cells == names:
            repeats.add(index)
        elif set(cells) == known and reading.header is None:
            raise source.error(
                f"has its header again at line {block.locate(index).line}, with the columns in "
                "another order. Give the files that were joined as separate inputs. If that line "
                f"is a record, set `header = {terms.boolean(True)}`."
            )
    if repeats:
        block.records = [row for index, row in enumerate(block.records) if index not in repeats]
        block.lines = [line for index, line in enumerate(lines) if index not in repeats]
        block.repeated_headers = len(repeats)


class _Ragged(csv.Error):
    """A row has too many or too few fields."""
