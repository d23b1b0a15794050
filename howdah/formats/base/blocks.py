"""The blocks that readers yield, of records or of a table, and how they find a record's line."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from howdah.formats.base.chunks import count_lines_before
from howdah.formats.base.results import Lines
from howdah.formats.base.whole_records import encode_whole
from howdah.graph.errors import DataError
from howdah.graph.expressions import Expression
from howdah.graph.plan import InputFile, display_path
from howdah.graph.protocol import BadRecord, Position
from howdah.runtime.display import excerpt
from howdah.runtime.units import counted

_MOST_DICTS = 8192  # In a block that is made from a table.


class Origin:
    """Where a piece's first record is. The lines before it are counted once, if ever."""

    def __init__(
        self, file: InputFile, lines_before: int | None, offset: int = 0, unit: str = "line"
    ) -> None:
        self._unit = unit
        self.path = os.fsdecode(file.path)
        self._file, self._shown_path = file, display_path(file.path)
        self._lines_before = lines_before
        self._offset = offset

    def position(self, line: int, record: object, exact: bool = True) -> Position:
        """`line` counts from 0 at the piece's first record."""
        if self._lines_before is None and exact:
            with contextlib.suppress(DataError):  # A changed file has no line to give.
                self._lines_before = count_lines_before(self._file, self._offset)
        number = 0 if self._lines_before is None else self._lines_before + line + 1
        whole = encode_whole(record) if exact else None
        return Position(self._shown_path, number, excerpt(record), unit=self._unit, whole=whole)


Place = tuple[Origin, int]  # An origin, and a line counted from it.


class Texts(Protocol):
    def __getitem__(self, index: int, /) -> object: ...


class Located(Struct, kw_only=True):
    """Consecutive records of one file. Its bounds depend on the input and settings alone."""

    origin: Origin
    size: int  # About how many bytes the records took, uncompressed.
    consumed: int  # How many of the split's bytes this block accounts for.
    first_line: int = 0  # Counted from the origin.
    # Each record's line, counted from `first_line`, if they do not follow one another.
    lines: Sequence[int] | None = None
    texts: Texts | None = None  # Each record as it was written, if that differs.
    unparsed: Sequence[BadRecord] = ()  # Left out of the block. The caller skips them or fails.
    has_decimal_commas: bool = False  # Whether its CSV file's first rows have decimal commas.
    stored_types: Mapping[str, Any] = {}  # The Arrow types in its Parquet file.

    @property
    def path(self) -> str:
        return self.origin.path

    @property
    def count(self) -> int:
        raise NotImplementedError

    def record(self, index: int) -> Any:
        raise NotImplementedError

    def place(self, index: int) -> Place:
        return self.origin, self.first_line + int(
            index if self.lines is None else self.lines[index]
        )

    def locate(self, index: int, exact: bool = True) -> Position:
        """Says where a record is. Safe from any thread, even once the split is read.

        The first exact call in a split counts the file's lines before the split. A call that is
        not exact never reads: its line is 0 unless that count is already known.
        """
        shown = self.record(index) if self.texts is None else self.texts[index]
        return self.origin.position(self.place(index)[1], shown, exact)

    def describe(self, exact: bool, start: int = 0, count: int | None = None) -> Position:
        """The position of many records. It has no line, so that no one record is blamed."""
        first = self.locate(start, exact)
        where = f"{first.unit} {first.line}" if first.line else first.record
        size = self.count if count is None else count
        return Position(
            first.file, record=f"the batch of {counted(size, 'record')} from {where}", key=first.key
        )

    def narrow(self, rows: Sequence[int]) -> None:
        """Keeps the positions of these rows only. The caller removes the other rows."""
        self.lines = rows if self.lines is None else _Subset(self.lines, rows)  # type: ignore[assignment]
        self.texts = None if self.texts is None else _Subset(self.texts, rows)


class FirstLines:
    """The first line of each record of a chunk, as it was written."""

    def __init__(self, data: bytes, lines: Sequence[int] | None, encoding: str) -> None:
        self._data = data
        self._lines = lines
        self._encoding = encoding

    @functools.cached_property
    def _raw_lines(self) -> list[bytes]:
        return self._data.splitlines()

    def __getitem__(self, index: int) -> str:
        line = index if self._lines is None else self._lines[index]
        return self._raw_lines[line].decode(self._encoding)


class _Subset(Struct):
    items: Texts
    rows: Sequence[int]

    def __getitem__(self, index: int) -> object:
        return self.items[self.rows[index]]


class Records(Located, kw_only=True):
    records: list[Any]
    non_pair: int | None = None  # Among an earlier stage's results, the first that is not a pair.
    lines_printed: Lines | None = None  # As an earlier stage's command printed them.

    @property
    def count(self) -> int:
        return len(self.records)

    def record(self, index: int) -> Any:
        return self.records[index]

    def to_table(self) -> Any:
        from howdah.schema.tables import table_of

        return table_of(self.records)


class TableBlock(Located, kw_only=True):
    table: Any  # A pyarrow.Table.

    @property
    def count(self) -> int:
        return len(self.table)

    def record(self, index: int) -> Any:
        try:
            return self.table.slice(index, 1).to_pylist()[0]
        except (ValueError, OverflowError):  # A date that Python lacks, for one.
            return ""

    def to_table(self) -> Any:
        return self.table

    def as_records(self, block_bytes: int = 256 << 10) -> Iterator[Records]:
        """Its rows as dicts, a few at a time."""
        from howdah.schema.tables import rows_of

        step = max(1, min(_MOST_DICTS, self.count * block_bytes // max(1, self.size)))
        for part in self.slices(step):
            rows = (
                rows_of(part.table) if part.table.num_columns else ({} for _ in range(part.count))
            )
            yield Records(records=list(rows), non_pair=0, **_place_of(part))

    def slices(self, max_rows: int) -> Iterator["TableBlock"]:
        """No slice is empty. The first slice carries the block's bad records."""
        count = self.count
        for start in range(0, count, max_rows):
            stop = min(start + max_rows, count)
            part = replace(
                self,
                table=self.table.slice(start, stop - start),
                size=self.size * stop // count - self.size * start // count,
                consumed=self.consumed * stop // count - self.consumed * start // count,
                unparsed=() if start else self.unparsed,
            )
            part.narrow(range(start, stop))
            yield part


def _place_of(block: Located) -> dict[str, Any]:
    return {name: getattr(block, name) for name in Located.__struct_fields__}


def as_records(block: Located, records: list[Any]) -> Records:
    return Records(records=records, **_place_of(block))


def as_table(block: Located, table: Any) -> TableBlock:
    return TableBlock(table=table, **_place_of(block))


class TableRequest(NamedTuple):
    """What a program asks of the tables that it reads."""

    # Only these are needed. Any that the input lacks is absent.
    columns: Sequence[str] | None = None
    dictionaries: Sequence[str] = ()  # These may come dictionary-encoded, where that is quicker.
    # Whether a row that does not fit the input's schema is a bad record. Otherwise, its block
    # comes as records.
    one_schema: bool = True
    # Whether lines of JSON come as records where a table would change them, as by adding nulls.
    is_exact: bool = False

    # `FileColumns` adds these for the format's reader.
    types: Mapping[str, Any] = {}  # The columns' Arrow types, for a parser that can use them.
    from_folders: Sequence[str] = ()  # The columns that a row without them gets from its folder.
    where: Expression | None = None  # Rows that cannot meet it may be left out.
