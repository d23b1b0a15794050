"""Turns sorted chunks into keys, each with an iterator over its values."""

import weakref
from collections.abc import Callable, Iterator
from itertools import chain, islice
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from howdah.schema.arrays import Numbers, kernel, take, true_rows
from howdah.schema.values import decode_role
from howdah.shuffle.order import Chunk
from howdah.shuffle.pairs import KEY_ONLY_ROW, VALUE, decode_keys, key_columns, value_columns


class Groups(NamedTuple):
    """Consecutive groups. The lists are valid until the next `Groups` is asked for."""

    keys: list[Any]
    values: list[Iterator[Any]]
    unread_in_last: Callable[[], int] = int  # Changes as the last group's values are drawn.


def split(values: list[Any], sizes: Numbers) -> list[Iterator[Any]]:
    if len(values) == len(sizes) and sizes.all():
        return list(map(iter, zip(values)))
    ends = np.cumsum(sizes).tolist()
    return [iter(values[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


class _ValueIterator(chain[Any]):
    """The values of a group that may span chunks. Unlike a `chain`, it takes a weak reference."""


# Gives a chunk's keys, values and bounds. Key `n` has `values[bounds[n] : bounds[n + 1]]`.
Decode = Callable[[Chunk], tuple[list[Any], list[Any], Numbers]]


def decode_pairs(chunk: Chunk) -> tuple[list[Any], list[Any], Numbers]:
    keys = decode_keys(take(key_columns(chunk.source), chunk.rows[chunk.starts]))
    batch = take(value_columns(chunk.source), chunk.rows)
    bounds = np.append(chunk.starts, batch.num_rows)
    if KEY_ONLY_ROW in batch.schema.names:
        rows = true_rows(kernel("is_null", batch[KEY_ONLY_ROW]))
        batch, bounds = take(batch, rows), np.searchsorted(rows, bounds)
    return keys, decode_role(batch, VALUE), bounds


class _Decoded:
    """One chunk's groups, of which the first and last may go on in its neighbours."""

    def __init__(self, decode: Decode, chunk: Chunk) -> None:
        self.continues = chunk.continues
        self.keys, values, bounds = decode(chunk)
        self.sizes = np.diff(bounds)
        self.values = split(values, self.sizes)

    def pop_first(self) -> tuple[Iterator[Any], int]:
        size, self.sizes = int(self.sizes[0]), self.sizes[1:]
        del self.keys[0]
        return self.values.pop(0), size


class Tally:
    """Counts groups and their values, and keeps the keys of the largest groups."""

    def __init__(self, heaviest: int) -> None:
        self._kept = heaviest
        self.heaviest: list[tuple[Any, int]] = []
        self.groups = 0
        self.values = 0

    def add(self, keys: list[Any], sizes: Numbers) -> None:
        self.groups += len(keys)
        self.values += int(sizes.sum())
        if not self._kept:
            return
        floor = self.heaviest[-1][1] if len(self.heaviest) == self._kept else 0
        rows = np.flatnonzero(sizes > floor)
        rows = rows[np.argsort(-sizes[rows], kind="stable")]
        found = [(keys[row], int(sizes[row])) for row in islice(rows, self._kept)]
        self.heaviest = sorted(self.heaviest + found, key=lambda item: -item[1])[: self._kept]


class Grouper:
    """Yields whole groups. One that spans chunks is read only as its values are drawn."""

    def __init__(
        self, chunks: Iterator[Chunk], heaviest: int = 0, decode: Decode = decode_pairs
    ) -> None:
        self._chunks = (_Decoded(decode, chunk) for chunk in chunks)
        self._chunk: _Decoded | None = None
        self._piece: Iterator[Any] = iter(())
        self._error: BaseException | None = None
        self.tally = Tally(heaviest)

    def __iter__(self) -> Iterator[Groups]:
        self._chunk = next(self._chunks, None)
        while chunk := self._chunk:
            self.tally.add(chunk.keys[:-1], chunk.sizes[:-1])
            pieces = self._pieces_of_last(chunk)
            unread: list[Iterator[Any]] = []
            values = [*chunk.values[:-1], _ValueIterator.from_iterable(chain(pieces, unread))]
            last = weakref.ref(values[-1])
            yield Groups(chunk.keys, values, lambda: length_hint(self._piece))
            values.clear()
            # Unread values are dropped, unless the user's function stored their iterator.
            unread.extend(piece for piece in pieces if last() is not None)
            if self._error:  # The user's function caught a read error, and so missed values.
                raise self._error

    def _pieces_of_last(self, chunk: _Decoded) -> Iterator[Iterator[Any]]:
        key, size, self._piece = chunk.keys[-1], int(chunk.sizes[-1]), chunk.values[-1]
        yield self._piece
        while True:
            try:
                following = self._chunk = next(self._chunks, None)
            except BaseException as error:
                self._error = error
                raise
            if following is None or not following.continues:
                break
            self._piece, more = following.pop_first()
            size += more
            yield self._piece
            if following.keys:
                break
        self.tally.add([key], np.array([size]))
