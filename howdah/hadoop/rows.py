"""Printed lines as rows of the shuffle, and back.

A row holds a sort key, the line as the next command will read it, and how often it was printed.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from howdah.hadoop.keyspec import KeySpec
from howdah.hadoop.lines import KeyedLines
from howdah.hadoop.settings import Framing
from howdah.hadoop.sortkeys import sort_keys
from howdah.runtime.display import excerpt
from howdah.schema.arrays import (
    KEY,
    Array,
    Batch,
    Numbers,
    batch_of,
    from_numpy,
    offsets_and_data,
    take,
    to_numpy,
)
from howdah.shuffle.order import Chunk

LINE, COUNT = "line", "count"

_EXPANDED_BYTES = 1 << 20
_BLOCKS_BETWEEN_TRIES = 16
_HEAVY_KEYS = 3


class Layout(NamedTuple):
    framing: Framing
    separator: bytes | None  # What the next command finds after the key.
    pad: bool
    sort_keys: tuple[KeySpec, ...]
    key_separator: bytes


class Encoder:
    """Makes lines into rows. A line that repeats within a block becomes one row with a count."""

    def __init__(self, layout: Layout, partitioner: Callable[[Array], Numbers] | None) -> None:
        self._layout = layout
        self._partitioner = partitioner
        self._blocks_to_wait = 0

    def encode(self, lines: Array) -> tuple[Batch, Numbers]:
        """Rows and their partitions. Lines whose sort keys are equal stay in their order."""
        if self._blocks_to_wait:
            self._blocks_to_wait -= 1
            return self._rows(lines)
        coded = lines.dictionary_encode()
        if 2 * len(coded.dictionary) > len(lines):
            # Few lines repeat, so spare the next blocks the cost of looking.
            self._blocks_to_wait = _BLOCKS_BETWEEN_TRIES
            return self._rows(lines)
        distinct, partitions = self._rows(coded.dictionary)
        codes = to_numpy(coded.indices, np.int32)
        keys = to_numpy(distinct[KEY].dictionary_encode().indices, np.int32)
        # Lines that share a key with other lines must keep their places among them.
        alone = np.bincount(keys)[keys] == 1
        rows, counts = np.flatnonzero(alone), np.bincount(codes)[alone]
        if not alone.all():
            others = codes[~alone[codes]]
            rows, counts = np.append(rows, others), np.append(counts, np.ones_like(others))
        batch = take(distinct, rows)
        return _batch(batch[KEY], batch[LINE], counts), partitions[rows]

    def _rows(self, lines: Array) -> tuple[Batch, Numbers]:
        layout = self._layout
        records = KeyedLines(lines, layout.framing)
        keys = records.keys.column() if self._partitioner or not layout.sort_keys else None
        partitions = (
            self._partitioner(keys) if self._partitioner else np.zeros(len(lines), np.int64)
        )
        if layout.sort_keys:
            keys = sort_keys(records.keys, layout.sort_keys, layout.key_separator)
        lines = records.joined(layout.separator, layout.pad)
        return _batch(keys, lines, np.ones(len(lines), np.int32)), partitions


def _batch(keys: Array, lines: Array, counts: Numbers) -> Batch:
    return batch_of(
        {KEY: keys, LINE: lines, COUNT: from_numpy(counts.astype(np.int32, copy=False))}
    )


def counts_of(batch: Batch) -> Numbers:
    return to_numpy(batch[COUNT], np.int32)


def expand(chunk: Chunk, name: str = LINE) -> Iterator[Array]:
    """A column, with each row as often as it was printed, a little at a time."""
    rows, column = chunk.rows, chunk.source[name]
    counts = counts_of(chunk.source)[rows]
    if counts.max() == 1:
        yield take(column, rows)
        return
    offsets = offsets_and_data(chunk.source[LINE])[0]
    sizes = np.cumsum(counts * (offsets[1:][rows] - offsets[rows]), dtype=np.int64)
    ends = np.searchsorted(sizes, range(_EXPANDED_BYTES, sizes[-1], _EXPANDED_BYTES), "right")
    for start, end in pairwise(sorted({0, *ends.tolist(), len(rows)})):
        yield take(column, np.repeat(rows[start:end], counts[start:end]))


class GroupTally:
    """Counts the records and groups of sorted rows as they pass, and notes the largest groups."""

    def __init__(self, shown: str) -> None:
        self._shown = shown  # The column that names a group in reports.
        self._heaviest: dict[int, tuple[str, int]] = {}  # By the group's number, largest first.
        self.records = self.groups = 0

    def passing(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        last_size = 0
        for chunk in chunks:
            counts = counts_of(chunk.source)[chunk.rows]
            sizes = np.add.reduceat(counts, chunk.starts, dtype=np.int64)
            self.records += int(sizes.sum())
            if chunk.continues:
                sizes[0] += last_size
                self.groups -= 1
            last_size = int(sizes[-1])
            self._note_heaviest(chunk, sizes)
            self.groups += len(sizes)
            yield chunk

    def heaviest(self) -> list[tuple[str, int]]:
        return list(self._heaviest.values())

    def _note_heaviest(self, chunk: Chunk, sizes: Numbers) -> None:
        while len(self._heaviest) < _HEAVY_KEYS or sizes.max() > self.heaviest()[-1][1]:
            group = int(sizes.argmax())
            if not sizes[group]:
                return
            shown = chunk.source[self._shown][int(chunk.rows[chunk.starts[group]])].as_py()
            name = repr(excerpt(shown.rstrip(b"\n")))[:100]
            self._heaviest[self.groups + group], sizes[group] = (name, int(sizes[group])), 0
            ranked = sorted(self._heaviest.items(), key=lambda item: -item[1][1])
            self._heaviest = dict(ranked[:_HEAVY_KEYS])
