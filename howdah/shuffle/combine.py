"""Holds a map's pairs until there are enough to group for its combiner."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from howdah.schema import values as codec
from howdah.schema.arrays import KEY, Array, Batch, Numbers, batch_of, chunk_bounds, take, weight
from howdah.shuffle.budget import Budget
from howdah.shuffle.collect import Pairs
from howdah.shuffle.compaction import compact
from howdah.shuffle.dictionary import Dictionary
from howdah.shuffle.groups import Grouper, Groups, split
from howdah.shuffle.order import order_of_keys, order_of_numbers, sort_batch, with_continuation
from howdah.shuffle.pairs import VALUE, decode_keys, encode_keys, encode_pairs, original_keys

_UNCOUNTED_ROWS = 1 << 20


class SortingBuffer:
    """For `sort_values`: groups pairs just as a reduce does."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._batches: list[Batch] = []
        self.weight = 0

    def add(self, pairs: Pairs) -> int:
        """Returns the size of the pairs."""
        batch = encode_pairs(pairs, sort_values=True)
        self._batches.append(batch)
        self.weight += weight(batch)
        return int(batch[KEY].nbytes) + pairs.value_bytes

    def groups(self) -> Iterator[Groups]:
        batch, self._batches = compact(self._batches), []
        return iter(Grouper(with_continuation(sort_batch(batch, self._budget.chunk_bytes))))


class NumberingBuffer:
    """Dictionary-encodes keys. While all values are the same, it keeps only a count for each."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._dictionary = Dictionary()
        self._keys: list[Batch] = []  # A row for each key number.
        # The leading pairs, which all share one value: that value, how many pairs have each key
        # number, and the key numbers that are yet to be added to those counts.
        self._shared: Array | None = None
        self._counts = np.zeros(0, np.int64)
        self._uncounted: list[Numbers] = []
        # The pairs after them: their key numbers and their values.
        self._numbers: list[Numbers] = []
        self._values: list[Batch] = []
        self.weight = 0

    def add(self, pairs: Pairs) -> int:
        """Returns the size of the pairs."""
        keys, plain = encode_keys(pairs.keys)
        numbers, new = self._dictionary.number(keys, plain)
        if len(new):
            originals = original_keys(pairs, plain, new)
            self._keys.append(batch_of({KEY: take(keys, new), **originals}))
            self.weight += weight(self._keys[-1])
        if self._shares_value(pairs):
            self._shared = pairs.values
            self._uncounted.append(numbers)
            if len(self._uncounted) * self._budget.batch_rows >= _UNCOUNTED_ROWS:
                self._count()
        else:
            self._numbers.append(numbers)
            self._values.append(batch_of(codec.named(VALUE, pairs.value_per_key())))
            self.weight += weight(self._values[-1])
        return int(keys.nbytes) + pairs.value_bytes

    def _shares_value(self, pairs: Pairs) -> bool:
        if self._values or not pairs.shared:
            return False
        old, new = self._shared, pairs.values
        # Compare the bits, since 0.0 == -0.0.
        return old is None or (old.type == new.type and old.buffers() == new.buffers())

    def _count(self) -> None:
        numbers = np.concatenate(self._uncounted)
        counts = np.bincount(numbers, minlength=self._dictionary.size)
        counts[: len(self._counts)] += self._counts
        self._counts, self._uncounted = counts, []

    def groups(self) -> Iterator[Groups]:
        keys, self._keys = compact(self._keys), []
        order, group_starts = order_of_keys(keys[KEY])
        starts = group_starts.nonzero()[0]
        if self._uncounted:
            self._count()
        counts = np.zeros(len(order), np.int64)
        counts[: len(self._counts)] = self._counts
        if self._values:
            ranks = np.empty(len(order), np.int32)
            ranks[order] = np.cumsum(group_starts) - 1
            return self._varying(keys, order[starts], ranks, counts)
        return self._counted(keys, order[starts], np.add.reduceat(counts[order], starts))

    def _counted(self, keys: Batch, firsts: Numbers, counts: Numbers) -> Iterator[Groups]:
        (value,) = codec.decode(self._shared)
        for start, end in chunk_bounds(keys, firsts, self._budget.chunk_bytes):
            values: list[Iterator[Any]] = list(
                map(repeat, repeat(value), counts[start:end].tolist())
            )
            yield Groups(decode_keys(take(keys, firsts[start:end])), values)

    def _varying(
        self, keys: Batch, firsts: Numbers, ranks: Numbers, counts: Numbers
    ) -> Iterator[Groups]:
        """Groups values that differ. A key may be in several groups, as a combiner must allow."""
        if self._shared is not None:
            totals = np.bincount(ranks, counts).astype(np.int64)
            yield from self._counted(keys, firsts[totals > 0], totals[totals > 0])
        values, ranks = compact(self._values), ranks[np.concatenate(self._numbers)]
        self._values, self._numbers = [], []
        rows, group_starts = order_of_numbers(ranks)
        for start, end in chunk_bounds(values, rows, self._budget.chunk_bytes):
            group_starts[start] = True
            starts = group_starts[start:end].nonzero()[0]
            these = rows[start:end]
            decoded = codec.decode_role(take(values, these), VALUE)
            yield Groups(
                decode_keys(take(keys, firsts[ranks[these[starts]]])),
                split(decoded, np.diff(starts, append=len(these))),
            )
