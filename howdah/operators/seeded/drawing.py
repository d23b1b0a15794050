"""`sample` and `shuffle`. Each copy of a record gets a draw of its own.

Only a shuffle can number the copies in a way that does not depend on how the input was divided. A
sample then keeps the low draws, and `shuffle` sorts by them in a second stage.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from howdah.formats.base.blocks import TableBlock
from howdah.graph.operators import Draw, Scatter
from howdah.operators.blocks import Block, Settled, settled
from howdah.operators.carrying import block_in, origin_named, payload_of
from howdah.operators.column_keys import key_columns
from howdah.operators.exchange import Exchanger
from howdah.operators.seeded.digests import (
    as_fractions,
    digests_of,
    draws,
    key_or_pickle,
    record_keys,
)
from howdah.operators.sort.rows import first_sorted
from howdah.schema.arrays import Numbers, batch_of, from_numpy, to_numpy, whole_column
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import Chunk, integer_keys, integers_of
from howdah.worker.context import TaskContext

_DRAW = "\0draw"  # The column that takes a table's draws to the second stage.
_SIGN, _HALF = np.uint64(1 << 63), np.uint64(32)


class _ByNumber(Exchanger):
    """A total sort by numbers that are spread evenly, so that its cuts need no sample."""

    def __init__(self, op: Any, attempt: TaskContext, producer: str) -> None:
        super().__init__(attempt, producer)
        self._op = op

    @abstractmethod
    def _numbered(self, block: Settled) -> tuple[Numbers, Settled]: ...

    def pairs(self, results: Iterator[Any]) -> Iterator[Any]:
        return ((None, result) for result in results)

    def send(self, blocks: Iterable[Block], file: MapFileWriter) -> int:
        attempt, count = self._attempt, 0
        for given in (each for each in settled(blocks, attempt.progress) if each.count):
            numbers, block = self._numbered(given)
            keys = key_columns([from_numpy((numbers ^ _SIGN).view(np.int64))], block.count)
            parts = ((numbers >> _HALF) * np.uint64(attempt.plan.reducers)) >> _HALF
            file.add(batch := batch_of(keys | payload_of(block)), parts.view(np.int64))
            attempt.counters["MAP_OUTPUT_BYTES"] += batch.nbytes
            attempt.progress.moved()
            count += block.count
        return count


class Drawing(_ByNumber):
    _op: Draw

    def _numbered(self, block: Settled) -> tuple[Numbers, Settled]:
        return digests_of(record_keys(block, key_or_pickle), self._op.seed), block

    def receive(self, chunks: Iterator[Chunk]) -> Iterator[Block]:
        origin, fraction = origin_named("the drawn records"), self._op.fraction
        last, seen = None, 0  # The latest digest, and how many copies it has had.
        for chunk in chunks:
            self._attempt.counters["REDUCE_INPUT_RECORDS"] += len(chunk.rows)
            [(column, _)] = integer_keys(chunk.source)
            digests = integers_of(column).take(chunk.rows).view(np.uint64) ^ _SIGN
            sizes = np.diff(chunk.starts, append=len(digests))
            copies = np.arange(len(digests)) - chunk.starts.repeat(sizes)
            copies[: sizes[0]] += seen if digests[0] == last else 0
            last, seen, drawn = digests[-1], int(copies[-1]) + 1, draws(digests, copies)
            if fraction is None:
                yield _with_draws(block_in(chunk.source, origin, chunk.rows), drawn)
            elif len(rows := chunk.rows[as_fractions(drawn) < fraction]):
                yield block_in(chunk.source, origin, rows)


def _with_draws(block: Settled, drawn: Numbers) -> Settled:
    if isinstance(block, TableBlock):
        return replace(block, table=block.table.append_column(_DRAW, from_numpy(drawn)))
    return replace(block, records=list(zip(drawn.tolist(), block.records, strict=True)))


class Scattering(_ByNumber):
    _op: Scatter

    def _numbered(self, block: Settled) -> tuple[Numbers, Settled]:
        if isinstance(block, TableBlock):
            drawn = to_numpy(whole_column(block.table, _DRAW), np.uint64)
            return drawn, replace(block, table=block.table.drop_columns(_DRAW))
        numbers, records = zip(*block.records, strict=True)
        return np.array(numbers, np.uint64), replace(block, records=list(records))

    def receive(self, chunks: Iterator[Chunk]) -> Iterator[Block]:
        return first_sorted(self._attempt, chunks, None)
