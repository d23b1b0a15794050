"""Numbers the keys of a map's rows, by a method that suits their type and range.

Text, and any other value that is not one machine word, is numbered by a dictionary. Words of a
small range are their own numbers, and the rest go through a hash table. Two keys never share a
number. One key may be given several, which the sort brings together.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from howdah.operators.column_keys import sort_keys_of
from howdah.operators.columns import Column, concat, pick, plain_array
from howdah.schema.arrays import Array, Numbers, from_numpy, kernel, take, to_numpy
from howdah.schema.casts import masked, valid_rows
from howdah.schema.keys import is_plain_text
from howdah.schema.to_arrow import column_of
from howdah.shuffle.dictionary import Dictionary, WordTable
from howdah.shuffle.order import first_of_each
from howdah.shuffle.pairs import encode_keys

_OBJECT_BYTES = 64
_HASHED_AT_ONCE = 1 << 14  # The slots that so many keys look in are still cached when they store.
# Every number of a range takes memory, which few rows would leave unused.
_CHEAP_NUMBERS, _NUMBERS_PER_ROW = 1 << 20, 256
_INT64 = np.iinfo(np.int64)


def _layout(column: Column) -> tuple[Any, bool]:
    """The type of a column that is one word wide (else None), and whether that has nulls."""
    kind = None if isinstance(column, list) else column.type
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal)
    if kind and any(test(kind) for test in tests) and kind.bit_width <= 64:
        return kind, column.null_count > 0
    return None, False


def _in_pieces(count: int, number: Callable[[slice], Numbers]) -> Numbers:
    starts = range(0, max(count, 1), _HASHED_AT_ONCE)
    return np.concatenate([number(slice(start, start + _HASHED_AT_ONCE)) for start in starts])


class _WordField:
    """A column's bits as integers. If it may hold nulls, a second word says which rows do not."""

    weight = 0

    def __init__(self, kind: Any, nullable: bool) -> None:
        self._kind = kind
        self._dtype = np.dtype(f"i{kind.bit_width // 8}")
        self.width = 1 + nullable

    def words(self, column: Array) -> list[Numbers]:
        bits = to_numpy(column, self._dtype.type).astype(np.int64, copy=False)
        if self.width == 1:
            return [bits]
        valid = valid_rows(column)
        return [np.where(valid, bits, bits[valid.argmax()]), valid.astype(np.int64)]

    def column(self, words: list[Numbers]) -> Array:
        bits = words[0].astype(self._dtype, copy=False)
        array = from_numpy(bits) if self.width == 1 else masked(bits, words[1] != 0)
        return array.view(self._kind)


class _DictionaryField:
    width = 1

    def __init__(self, table_bytes: int) -> None:
        self._dictionary = Dictionary(table_bytes)
        self._values: list[Column] = []  # End to end, each number's value.
        # The latest Arrow dictionary, which a row group's batches share, and its values' numbers.
        self._coded: tuple[Array, Numbers] | None = None
        self._value_bytes = 0

    @property
    def size(self) -> int:
        return self._dictionary.size

    @property
    def weight(self) -> int:
        return self._dictionary.weight + self._value_bytes

    def words(self, column: Column) -> list[Numbers]:
        if isinstance(column, list) or not pa.types.is_dictionary(column.type):
            return [self._number(column)]
        if column.null_count or len(column.dictionary) > 8 * len(column):
            return [self._number(plain_array(column))]
        if not (self._coded and self._coded[0].equals(column.dictionary)):
            self._coded = column.dictionary, self._number(plain_array(column.dictionary))
        return [to_numpy(from_numpy(self._coded[1]).take(column.indices), np.int32)]

    def _number(self, column: Column) -> Numbers:
        if isinstance(column, list):  # Such batches are small already.
            return self._number_piece(column)
        return _in_pieces(len(column), lambda rows: self._number_piece(column[rows]))

    def _number_piece(self, column: Column) -> Numbers:
        if isinstance(column, list):
            keys, plain = encode_keys(column)
        elif column.type == pa.string() and is_plain_text(column):
            # Such text has no byte as low as the tag that starts a sort key, so it equals none.
            keys, plain = column, False
        else:
            keys, plain = sort_keys_of([column], len(column)), False
        numbers, new = self._dictionary.number(keys, plain)
        if len(new):
            values = pick(column, new)
            values = column_of(values) if isinstance(values, list) else values
            self._values.append(values)
            if isinstance(values, list):
                self._value_bytes += take(keys, new).nbytes + _OBJECT_BYTES * len(new)
            else:
                self._value_bytes += values.nbytes
        return numbers

    def column(self, words: list[Numbers]) -> Column:
        self._values = [concat(self._values)]
        return pick(self._values[0], words[0])


class _Ranges:
    """Each combination of words within fixed ranges has its own number."""

    weight = 0

    def __init__(self, ranges: list[range]) -> None:
        self.ranges = ranges
        self.size = math.prod(each.stop - each.start for each in ranges)

    def number(self, words: list[Numbers]) -> Numbers:
        numbers = None
        for word, each in zip(words, self.ranges, strict=True):
            digit = np.subtract(word, each.start, dtype=np.int64) if each.start else word
            numbers = (
                digit
                if numbers is None
                else numbers.astype(np.int64, copy=False) * len(each) + digit
            )
        assert numbers is not None
        return numbers

    def words(self, numbers: Numbers) -> list[Numbers]:
        words = []
        for each in self.ranges[:0:-1]:
            numbers, digit = np.divmod(numbers, len(each))
            words.append(digit + each.start)
        return [numbers + self.ranges[0].start, *words[::-1]]


class _Hashed:
    def __init__(self, width: int, table_bytes: int, packing: _Ranges | None) -> None:
        """`packing` makes one word of several, which is quicker to look up."""
        self._packing, self.ranges = packing, packing.ranges if packing else []
        self._table = WordTable(1 if packing else width, table_bytes)
        self._words: list[Numbers] = []  # Side by side, a column for each number.
        self.size = 0

    @property
    def weight(self) -> int:
        return self._table.weight + 8 * self._table.width * self.size

    def number(self, words: list[Numbers]) -> Numbers:
        words = [self._packing.number(words)] if self._packing else words
        unsigned = [word.astype(np.int64, copy=False).view(np.uint64) for word in words]
        return _in_pieces(len(words[0]), lambda rows: self._look_up([w[rows] for w in unsigned]))

    def _look_up(self, unsigned: list[Numbers]) -> Numbers:
        numbers = self._table.find(unsigned)
        if len(missing := (numbers < 0).nonzero()[0]):
            unknown = [word.take(missing) for word in unsigned]
            codes = _distinct_codes(unknown)
            numbers[missing] = codes + self.size
            firsts = first_of_each(codes)
            new = np.stack([word.take(firsts) for word in unknown])
            self._table.store(list(new), np.arange(self.size, self.size + len(firsts)))
            self._words.append(new.view(np.int64))
            self.size += len(firsts)
        return numbers

    def words(self, numbers: Numbers) -> list[Numbers]:
        if len(self._words) > 1:
            self._words = [np.concatenate(self._words, axis=1)]
        words = [word.take(numbers) for word in self._words[0]]
        return self._packing.words(words[0]) if self._packing else words


def _distinct_codes(words: list[Numbers]) -> Numbers:
    """Numbers the distinct rows in order of appearance."""
    array = from_numpy(words[0])
    if len(words) > 1:
        rows = pa.py_buffer(np.stack(words, axis=1))
        array = pa.Array.from_buffers(pa.binary(8 * len(words)), len(array), [None, rows])
    return to_numpy(kernel("dictionary_encode", array).indices, np.int32)


class Numbering:
    """For keys like those of its first batch. `widened` makes a successor for any others."""

    def __init__(self, most_numbers: int, table_bytes: int) -> None:
        self._most_numbers, self._table_bytes = most_numbers, table_bytes
        self._layouts: list[tuple[Any, bool]] = []
        self._extents: list[range] = []  # Of the words that have been seen.
        self._fields: list[_WordField | _DictionaryField] = []
        self._method: _Ranges | _Hashed | None = None
        self._rows = 0  # Including those of its predecessors.
        # After so many, a range that was too large may have become cheap.
        self._most_rows = math.inf

    @property
    def size(self) -> int:
        """All numbers are below this."""
        if self._method:
            return self._method.size
        return self._only_dictionary.size if self._only_dictionary else 1

    @property
    def weight(self) -> int:
        return sum(each.weight for each in (*self._fields, self._method) if each)

    @property
    def is_hashed(self) -> bool:
        """Whether each new key costs much more than a known one."""
        return not isinstance(self._method, _Ranges) and bool(self._fields)

    @property
    def _only_dictionary(self) -> _DictionaryField | None:
        only = self._fields[0] if len(self._fields) == 1 else None
        return only if isinstance(only, _DictionaryField) else None

    def widened(self) -> "Numbering":
        """An empty one, with room for all the keys that this one took or refused."""
        successor = Numbering(self._most_numbers, self._table_bytes)
        successor._layouts, successor._extents = self._layouts, self._extents
        successor._rows = self._rows
        return successor

    def number(self, columns: Sequence[Column], count: int) -> Numbers | None:
        """Each row's number, or None if the keys do not fit. A first batch always fits."""
        if not columns:
            return np.zeros(count, np.int64)
        self._rows += count
        if self._rows > self._most_rows or not self._take_layouts(list(map(_layout, columns))):
            return None
        pairs = zip(self._fields, columns, strict=True)
        words = [word for field, column in pairs for word in field.words(column)]
        if self._only_dictionary:
            return words[0]
        if (not self._method or self._method.ranges) and not self._take_extents(words):
            return None
        assert self._method
        return self._method.number(words)

    def _take_layouts(self, layouts: list[tuple[Any, bool]]) -> bool:
        for at, (kind, nullable) in enumerate(self._layouts):
            if nullable and kind == layouts[at][0]:
                layouts[at] = kind, True
        if layouts != self._layouts:
            self._layouts, self._extents = layouts, []
            if self._fields:
                return False
        table_bytes = self._table_bytes // len(layouts)
        self._fields = self._fields or [
            _WordField(kind, nullable) if kind else _DictionaryField(table_bytes)
            for kind, nullable in layouts
        ]
        return True

    def _take_extents(self, words: list[Numbers]) -> bool:
        found = [range(int(word.min()), int(word.max()) + 1) for word in words]
        self._extents = list(map(_cover, found, self._extents or found))
        if self._method:
            return self._method.ranges == list(map(_cover, found, self._method.ranges))
        affordable = _CHEAP_NUMBERS + _NUMBERS_PER_ROW * self._rows
        # A range gets as much room to grow as there is, so that it is seldom outgrown.
        for spare in (2, 8, 64):
            method = _Ranges([_padded(each, spare) for each in self._extents])
            if method.size <= min(affordable, self._most_numbers):
                self._method = method
                return True
        if method.size <= self._most_numbers:
            self._most_rows = 2 * method.size // _NUMBERS_PER_ROW
        packing = _Ranges([_padded(each, 1) for each in self._extents])
        fits = len(words) > 1 and packing.size <= _INT64.max
        self._method = _Hashed(len(words), self._table_bytes // 2, packing if fits else None)
        return True

    def columns(self, numbers: Numbers) -> list[Column]:
        """The keys that have these numbers."""
        words = iter(self._method.words(numbers) if self._method else [numbers])
        return [field.column([next(words) for _ in range(field.width)]) for field in self._fields]


def _cover(one: range, other: range) -> range:
    return range(min(one.start, other.start), max(one.stop, other.stop))


def _padded(extent: range, spare: int) -> range:
    """Adds one part in `spare` at each end, but does not go below zero for keys that did not."""
    margin = (extent.stop - extent.start) // spare
    start = max(extent.start - margin, 0 if extent.start >= 0 else _INT64.min)
    return range(start, min(extent.stop + margin, _INT64.max + 1))
