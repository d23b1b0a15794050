"""Collects the pairs that a user's function yields into batches."""

import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from typing import Any

import numpy as np

from howdah.graph.errors import DataError
from howdah.runtime import terms
from howdah.schema.arrays import Array, take
from howdah.schema.keys import sort_key
from howdah.shuffle.budget import Budget
from howdah.shuffle.typed_collectors import (
    OBJECT_BYTES,
    TYPED_COLLECTORS,
    Pair,
    PendingBatch,
    Strides,
    immutable_size,
)

# Large keys and values are added up as they come. Doing so for small ones would slow a word count
# by a tenth, so their sizes are sampled, one pair in this many. The number is prime, so that a
# mapper that yields a few kinds of pair in turn has each kind sampled.
_STRIDE = 1021
# A typed collector is dropped at a mismatch, unless it has just taken this many pairs. So long
# runs of one type after another, as in a join, keep their quick loop.
_LONG_RUN = 1024


@dataclass
class Pairs:
    keys: list[Any]
    encode: Callable[[], Array]
    str_keys: bool  # Whether every key is known to be exactly a str, or a tuple of them.
    objects: list[Any] | None  # The values as they were yielded, if they cannot change.

    @cached_property
    def values(self) -> Array:
        """A row per key, or one row that all of them share."""
        return self.encode()

    @property
    def shared(self) -> bool:
        return len(self.values) < len(self.keys)

    @property
    def value_bytes(self) -> int:
        return int(self.values.nbytes) * (len(self.keys) if self.shared else 1)

    def value_per_key(self) -> Array:
        if not self.shared:
            return self.values
        return take(self.values, np.zeros(len(self.keys), np.int32))


def as_pair(result: Any, function: str) -> Pair:
    if isinstance(result, tuple) and len(result) == 2:
        return result[0], result[1]
    if hasattr(result, "__arrow_c_stream__"):
        raise DataError(
            f"The {function} gave a table, but only pairs have a key to shuffle by. "
            f"Name its key columns, as in {terms.assignment('group_by', ['customer'])}."
        )
    for_rows = ", or name the key's columns in `group_by`" * isinstance(result, dict)
    raise DataError(
        f"The {function} yielded {reprlib.repr(result)} ({type(result).__name__}), which is not "
        f"a pair. Write `yield key, value`{for_rows}."
    )


def _is_text_tuple(key: Any) -> bool:
    return type(key) is tuple and set(map(type, key)) == {str}


class Collector:
    """Hands batches of pairs to `sink`.

    It starts with the quickest typed collector, and drops that for the next when the values do not
    match it, so that values of mixed types cannot cut the input into many tiny batches.
    """

    def __init__(
        self,
        function: str,
        sink: Callable[[Pairs], object],
        budget: Budget,
        check_key: Callable[[Any], object] = sort_key,
    ) -> None:
        self._function, self._check_key = function, check_key
        self._sink = sink
        self._budget = budget
        self._collectors = list(TYPED_COLLECTORS)
        self._keys: list[Any] = []
        self.count = 0

    def collect(self, results: Iterator[Any]) -> None:
        unmatched: list[Any] = []
        while firsts := unmatched or list(islice(results, 1)):
            first = as_pair(firsts.pop(), self._function)
            key_type = str if _is_text_tuple(first[0]) else type(first[0])
            self._check_key(first[0])
            room = self._budget.batch_bytes
            batch = PendingBatch([], {key_type}, [], unmatched, room, self._check_key)
            self._keys = batch.keys
            strides = self._strides(first, results, batch)
            while not (encode_values := self._collectors[0](strides, first, batch)):
                del self._collectors[0]
            if unmatched:
                as_pair(unmatched[0], self._function)
                if type(unmatched[0]) is not tuple:  # Named tuples are pairs too, once made plain.
                    results = map(as_pair, results, repeat(self._function))
                elif len(batch.keys) < _LONG_RUN:
                    del self._collectors[0]
            if batch.keys:
                self.count += len(batch.keys)
                # A loop copies every value or none, so the first one tells which.
                objects = batch.values if batch.values and batch.values[0] is first[1] else None
                self._sink(Pairs(batch.keys, encode_values, batch.key_types == {str}, objects))

    def _strides(self, first: Pair, results: Iterator[Any], batch: PendingBatch) -> Strides:
        """One batch's results, which end once the sampled sizes say that the batch is full."""
        yield (first,)
        keys, _, values, _, room, _ = batch
        stride = min(_STRIDE, self._budget.batch_rows - 1)
        room //= stride
        for expected in range(1, self._budget.batch_rows - stride + 1, stride):
            if len(keys) != expected:
                return
            key = keys[-1]
            size = 1 + len(key) if type(key) is str else immutable_size(key) or OBJECT_BYTES
            if width := len(values) // expected:
                size += immutable_size(tuple(values[-width:])) or 0
            if width > 1:  # A tuple's items are quicker to encode while they are still in cache.
                size += OBJECT_BYTES * width
            if size > room:
                yield islice(results, stride * room // size)
                return
            room -= size
            yield islice(results, stride)

    def drawn(self) -> int:
        """How many pairs have been collected so far, give or take a batch."""
        return self.count + len(self._keys)
