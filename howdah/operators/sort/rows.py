"""Sorts rows by their columns. With no columns, all records tie, which is how `limit` works."""

from collections.abc import Iterable, Iterator

import numpy as np

from howdah.graph.operators import Sort
from howdah.operators.blocks import Block, Settled
from howdah.operators.carrying import block_in, origin_named, payload_of
from howdah.operators.column_keys import key_columns
from howdah.operators.columns import Column
from howdah.operators.partitioning import Partitioner
from howdah.operators.row_exchange import RowExchanger, send_batch
from howdah.schema.arrays import Batch, batch_of, take, weight
from howdah.shuffle.compaction import compact
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import Chunk, group_column, order_of_batch
from howdah.worker.context import TaskContext


class RowSorting(RowExchanger):
    def __init__(self, op: Sort, attempt: TaskContext, producer: str) -> None:
        super().__init__(op.by or (), op.site, attempt, producer)
        self._op = op

    def sample(self, blocks: Iterable[Block], most: int) -> Iterator[bytes]:
        for batch in self._keyed(blocks, self._keys):
            rows = np.arange(0, len(batch), 1 + len(batch) // most)
            yield from group_column(take(batch, rows)).to_pylist()

    def send(self, blocks: Iterable[Block], file: MapFileWriter) -> int:
        batches, limit = self._keyed(blocks, self._batch), self._op.limit
        partitioner = Partitioner(self._attempt, is_total=limit is None)
        for batch in batches if limit is None else self._candidates(batches, limit):
            send_batch(self._attempt, file, partitioner, batch)
        return self._count

    def _keys(self, block: Settled, columns: list[Column]) -> Batch:
        return batch_of(key_columns(columns, block.count, self._op.descending))

    def _batch(self, block: Settled, columns: list[Column]) -> Batch:
        return batch_of(key_columns(columns, block.count, self._op.descending) | payload_of(block))

    def _candidates(self, batches: Iterator[Batch], limit: int) -> Iterator[Batch]:
        """Drops the rows that `limit` others of this map come before."""
        held: list[Batch] = []
        rows = size = 0
        for batch in batches:
            held.append(_first(batch, limit))
            rows, size = rows + len(held[-1]), size + weight(held[-1])
            if rows > 2 * limit:
                held = [_first(compact(held), limit)]
                rows, size = limit, weight(held[0])
            if size > self._attempt.budget.combine_bytes:
                yield from held
                held, rows, size = [], 0, 0
        yield from held

    def receive(self, chunks: Iterator[Chunk]) -> Iterator[Block]:
        self._attempt.budget = self._attempt.budget.for_tables()
        return first_sorted(self._attempt, chunks, self._op.limit)


def _first(batch: Batch, limit: int) -> Batch:
    return batch if len(batch) <= limit else take(batch, order_of_batch(batch).rows[:limit])


def first_sorted(
    attempt: TaskContext, chunks: Iterator[Chunk], limit: int | None
) -> Iterator[Block]:
    origin = origin_named("the sorted records")
    for chunk in chunks:
        if len(rows := chunk.rows[:limit]):
            attempt.counters["REDUCE_INPUT_RECORDS"] += len(rows)
            yield block_in(chunk.source, origin, rows)
        if limit is not None and not (limit := limit - len(rows)):
            return
