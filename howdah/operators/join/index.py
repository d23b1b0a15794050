"""Finds the held rows that have each of many keys at once.

Integers of a small range index an array. Other keys go through a hash table: integers and text as
they are, and anything else as its sort key, which is also how keys of different types are compared.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from howdah.operators.column_keys import sort_keys_of
from howdah.operators.columns import Column, plain_array
from howdah.schema.arrays import Array, Numbers, kernel, take, true_rows
from howdah.schema.to_arrow import column_of
from howdah.shuffle.key_words import MIXER
from howdah.shuffle.order import integers_of, is_integer_key, rows_by_number
from howdah.shuffle.partition import hashes_of

_SPARSEST = 8  # An array has up to this many places for each key.
_SMALL_ARRAY = 1 << 16
_HASHED_AT_ONCE = 1 << 16


class Keys(NamedTuple):
    """The keys of some rows, none of which is null."""

    kinds: tuple[Any, ...]  # Of the columns. Empty if the one column holds sort keys.
    columns: Sequence[Array]

    @classmethod
    def of(cls, columns: Sequence[Column]) -> "Keys":
        columns = [
            column_of(each) if isinstance(each, list) else plain_array(each) for each in columns
        ]
        if not any(isinstance(each, list) for each in columns):
            if all(map(is_integer_key, columns)):
                return cls(tuple(pa.types.is_integer(c.type) or c.type for c in columns), columns)
            if len(columns) == 1 and _is_text(columns[0]):
                return cls((str,), [columns[0].cast(pa.string()).view(pa.binary())])
        return cls((), [sort_keys_of(columns, len(columns[0]))])

    @classmethod
    def joined(cls, parts: Sequence["Keys"]) -> "Keys":
        if len({(each.kinds, *(column.type for column in each.columns)) for each in parts}) > 1:
            parts = [each.encoded() for each in parts]
        sides = zip(*(each.columns for each in parts), strict=True)
        return cls(parts[0].kinds, list(map(pa.concat_arrays, sides)))

    def encoded(self) -> "Keys":
        columns = [self.columns[0].view(pa.string())] if self.kinds == (str,) else self.columns
        return Keys((), [sort_keys_of(columns, self.size)]) if self.kinds else self

    @property
    def size(self) -> int:
        return len(self.columns[0])


def _is_text(column: Array) -> bool:
    return column.type in (pa.string(), pa.large_string()) and not column.null_count


class _Array:
    def __init__(self, numbers: Numbers, size: int) -> None:
        self._rows = np.full(size + 1, -1, np.int32)  # The last is for any other number.
        self._rows[numbers] = np.arange(len(numbers), dtype=np.int32)
        self.own = self.find(numbers)

    def find(self, numbers: Numbers) -> Numbers:
        return self._rows.take(
            np.minimum(numbers.view(np.uint64), len(self._rows) - 1).view(np.int64)
        )


class _HashTable:
    """Open addressing. All keys try their first slots together, and the rest then try the next."""

    def __init__(self, hashes: Numbers, texts: Array | None = None) -> None:
        """Without `texts`, a hash is the key itself."""
        self._hashes, self._texts = hashes, texts
        self._bits = (2 * len(hashes)).bit_length()
        self._rows = np.full(1 << self._bits, -1, np.int32)
        self.own = np.empty(len(hashes), np.int32)
        for start in range(0, len(hashes), _HASHED_AT_ONCE):
            some = slice(start, start + _HASHED_AT_ONCE)
            self.own[some] = self.find(
                hashes[some], None if texts is None else texts[some], first_row=start
            )

    def find(
        self, hashes: Numbers, texts: Array | None = None, first_row: int | None = None
    ) -> Numbers:
        """With `first_row`, these are its own keys, and each that is not found is added."""
        found, waiting = np.full(len(hashes), -1, np.int32), np.arange(len(hashes))
        slots = ((hashes * MIXER) >> np.uint64(64 - self._bits)).view(np.int64)
        while len(waiting):
            rows = self._rows.take(slots, mode="wrap")
            if first_row is not None and len(free := np.flatnonzero(rows < 0)):
                self._rows.put(slots.take(free), waiting.take(free) + first_row, mode="wrap")
                rows = self._rows.take(slots, mode="wrap")
            is_taken = rows >= 0
            hits = np.flatnonzero((self._hashes.take(rows) == hashes) & is_taken)
            if texts is not None:
                pair = take(texts, waiting.take(hits)), take(self._texts, rows.take(hits))
                hits = hits.take(true_rows(kernel("equal", *pair)))
            found[waiting.take(hits)] = rows.take(hits)
            is_taken[hits] = False
            rest = np.flatnonzero(is_taken)
            waiting, hashes, slots = waiting.take(rest), hashes.take(rest), slots.take(rest) + 1
        return found


class _Finder:
    """Gives one held row for each key, or -1. It takes keys of the kinds that it was made for."""

    def __init__(self, keys: Keys) -> None:
        self._ranges: list[range] = []
        self._table: _Array | _HashTable
        if keys.kinds in ((), (str,)):
            self._table = _HashTable(hashes_of(keys.columns[0]), keys.columns[0])
            return
        self._ranges = [
            range(int(n.min()), int(n.max()) + 1) for n in map(integers_of, keys.columns)
        ]
        numbers, size = self._numbers(keys), math.prod(r.stop - r.start for r in self._ranges)
        is_dense = size <= _SPARSEST * keys.size + _SMALL_ARRAY
        self._table = _Array(numbers, size) if is_dense else _HashTable(numbers.view(np.uint64))

    @property
    def own(self) -> Numbers:
        """What it gives for the held keys."""
        return self._table.own

    def find(self, keys: Keys) -> Numbers:
        if isinstance(self._table, _Array):
            return self._table.find(self._numbers(keys))
        if self._ranges:
            return self._table.find(self._numbers(keys).view(np.uint64))
        return self._table.find(hashes_of(keys.columns[0]), keys.columns[0])

    def _numbers(self, keys: Keys) -> Numbers:
        """Numbers each combination of integers. One that is out of range gets no key's number."""
        digits = [integers_of(c) - r.start for c, r in zip(keys.columns, self._ranges, strict=True)]
        numbers = digits[0]
        if len(digits) > 1:
            is_outside = numbers.view(np.uint64) >= len(self._ranges[0])
            for digit, each in zip(digits[1:], self._ranges[1:], strict=True):
                is_outside |= digit.view(np.uint64) >= len(each)
                numbers = numbers * len(each) + digit
            numbers[is_outside] = -1
        return numbers


def _fit_one_word(keys: Keys) -> bool:
    if len(keys.columns) == 1:
        return True
    return (
        math.prod(int(n.max()) - int(n.min()) + 1 for n in map(integers_of, keys.columns)) < 2**63
    )


class KeyIndex:
    """Each distinct key is known by one of its rows: its leader."""

    def __init__(self, parts: Sequence[Keys]) -> None:
        self.leaders: Numbers = np.zeros(0, np.int32)
        if parts:
            keys = Keys.joined(parts)
            self._keys = keys if _fit_one_word(keys) else keys.encoded()
            self._finder = _Finder(self._keys)
            self.leaders = self._finder.own
        self._for_other_kinds: _Finder | None = None
        self.has_duplicates = bool(
            (self.leaders != np.arange(len(self.leaders), dtype=np.int32)).any()
        )
        if self.has_duplicates:
            self._counts = np.bincount(self.leaders, minlength=len(self.leaders)).astype(np.int32)
            self._starts = self._counts.cumsum(dtype=np.int32) - self._counts
            self._rows = rows_by_number(self.leaders).astype(np.int32, copy=False)

    def find(self, keys: Keys) -> Numbers:
        """Each key's leader, or -1."""
        if not len(self.leaders):
            return np.full(keys.size, -1, np.int32)
        if keys.kinds == self._keys.kinds or not self._keys.kinds:
            return self._finder.find(keys if self._keys.kinds else keys.encoded())
        self._for_other_kinds = self._for_other_kinds or _Finder(self._keys.encoded())
        found = self._for_other_kinds.find(keys.encoded())
        return np.where(found < 0, found, self.leaders.take(found))

    def matches(self, leaders: Numbers, most: int) -> Iterator[tuple[Numbers, Numbers]]:
        """Places in `leaders`, each with every row that has its key, up to `most` at a time.

        A leader of -1 has the one row -1.
        """
        if not self.has_duplicates:
            for start in range(0, len(leaders), most):
                yield (
                    np.arange(start, min(start + most, len(leaders))),
                    leaders[start : start + most],
                )
            return
        counts = np.where(leaders < 0, 1, self._counts.take(leaders))
        ends = counts.cumsum(dtype=np.int64)
        for start in range(0, int(ends[-1]) if len(ends) else 0, most):
            numbers = np.arange(start, min(start + most, int(ends[-1])))
            first, last = ends.searchsorted(numbers[[0, -1]], "right")
            sizes = np.diff(ends[first:last], prepend=start, append=numbers[-1] + 1)
            places = np.arange(first, last + 1).repeat(sizes)
            own, within = leaders.take(places), numbers - (ends.take(places) - counts.take(places))
            yield places, np.where(own < 0, own, self._rows.take(self._starts.take(own) + within))
