"""Turns results into rows of named columns, for the formats that are tables."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import repeat, zip_longest
from operator import iconcat
from typing import Any

import msgspec

from howdah.formats.base.results import BATCH_BYTES, ResultWriter
from howdah.graph.errors import DataError
from howdah.graph.stage import WriteOptions
from howdah.runtime.display import brief
from howdah.schema.frames import is_table
from howdah.schema.kinds import CONVERSION_ERRORS, copy_value, has_surrogate
from howdah.schema.shapes import Shaper, cannot_hold

MAX_COLUMNS = 16_384
_MOST_CELLS = 1 << 20  # In a batch whose earlier rows are padded for a new column.
_ROW_BYTES, _CELL_BYTES = 32, 16  # What each weighs besides its text.
_CONTAINERS, _TEXTS = (list, tuple, dict), (str, bytes)


def _weigh(value: Any) -> int:
    if isinstance(value, _CONTAINERS):
        items = value.values() if isinstance(value, dict) else value
        return _CELL_BYTES * len(value) + sum(map(_weigh, items))
    if isinstance(value, int):
        return value.bit_length() // 8
    return len(value) if isinstance(value, _TEXTS) else getattr(value, "nbytes", 0)


class TableWriter(ResultWriter):
    """Gathers rows, and hands them on in batches of columns. Columns are only ever added."""

    keeps_numpy = False  # Whether `write_columns` takes NumPy's numbers and times as they are.

    def __init__(self, writing: WriteOptions) -> None:
        self.names: tuple[str, ...] = tuple(writing.columns or ())
        self._known = frozenset(self.names)
        self._writing = writing
        self._shaper = Shaper(writing)
        self._rows: list[tuple[Any, ...]] = []
        self._size = 0
        self._flushed = 0

    @abstractmethod
    def write_columns(self, columns: list[Sequence[Any]]) -> None:
        """Takes one column for each of `names`."""

    def write(self, results: Iterable[Any]) -> int:
        rows, size, names, takes_pairs = self._rows, self._size, None, False
        before = self._flushed + len(rows)
        pack = msgspec.msgpack.Encoder().encode
        untyped = not isinstance(self._writing.columns, dict)
        for result in results:
            if type(result) is tuple and len(result) == 2 and takes_pairs:
                row = result
            elif type(result) is dict and [*result] == names:
                row = (*result.values(),)
            elif is_table(result):
                self._size = size
                self.write_frame(result)
                size, names, takes_pairs = self._size, None, False
                continue
            else:
                row = self._align(result)
                if untyped:  # Later results of this form can take the quick branches above.
                    names, takes_pairs = list(self.names), self._shaper.pair_names == self.names
            try:
                # A row needs no copy if it can be hashed (is immutable) and packed (is plain).
                hash(row)
                size += len(pack(row)) + _ROW_BYTES
            except CONVERSION_ERRORS:
                row = self._capture(result, row)
                size += _weigh(row)
            rows.append(row)
            if size > BATCH_BYTES:
                self.flush()
                size = 0
        self._size = size
        return self._flushed + len(rows) - before

    def flush(self) -> None:
        if self._rows:
            self.write_columns(_transpose(self._rows, len(self.names)))
            self._flushed += len(self._rows)
            self._rows.clear()
            self._size = 0

    def shape(self, result: Any) -> dict[Any, Any]:
        return self._shaper.shape(result)

    def add_columns(self, names: Sequence[str]) -> bool:
        """Returns False, and adds none, if a row with these names would be refused."""
        if not self._known.issuperset(names):
            merged = tuple(dict.fromkeys([*self.names, *names]))
            if self._writing.columns or len(merged) > MAX_COLUMNS:
                return False
            self.names, self._known = merged, frozenset(merged)
        return True

    def refuse(self, index: int, column: int, reason: object) -> DataError:
        """The error for a cell of the batch that is being written."""
        row = self._rows[index]
        paired = self.names[: len(row)] == self._shaper.pair_names
        result = row if paired else dict(zip(self.names, row, strict=False))
        reason = f"in the column {brief(self.names[column])}, {reason}"
        return cannot_hold(result, self._writing.output_format, reason)

    def _capture(self, result: Any, row: tuple[Any, ...]) -> tuple[Any, ...]:
        try:
            return tuple(map(copy_value, row, repeat(self.keeps_numpy)))
        except RecursionError:
            raise cannot_hold(
                result, self._writing.output_format, "it is nested too deeply"
            ) from None
        except CONVERSION_ERRORS as error:
            raise cannot_hold(result, self._writing.output_format, error) from None

    def _align(self, result: Any) -> tuple[Any, ...]:
        row = self.shape(result)
        if not row or not self._known.issuperset(row):
            if not (row and all(isinstance(n, str) and not has_surrogate(n) for n in row)):
                reason = "a row needs columns, and their names must be text"
                raise cannot_hold(result, self._writing.output_format, reason)
            if len(self._rows) * len(self._known.union(row)) > _MOST_CELLS:
                self.flush()
            if not self.add_columns(list(row)):
                reason = f"it takes the output past the limit of {MAX_COLUMNS:,} columns"
                raise cannot_hold(result, self._writing.output_format, reason)
        return tuple(map(row.get, self.names))


def _transpose(rows: list[tuple[Any, ...]], width: int) -> list[Sequence[Any]]:
    if len(rows[0]) < width:  # A row from before a column was added is shorter than the rest.
        return list(zip_longest(*rows))
    cells: list[Any] = reduce(iconcat, rows, [])  # Slicing this is quicker than `zip`.
    return [cells[number::width] for number in range(width)]
