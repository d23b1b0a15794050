"""`distinct(on=)`: one row for each key. Only the keys are sorted, and the rest is compared."""

from collections.abc import Iterable, Iterator

import numpy as np

from howdah.graph.operators import Distinct
from howdah.operators.backoff import Backoff
from howdah.operators.blocks import Block, Settled
from howdah.operators.carrying import block_in, origin_named, payload_of
from howdah.operators.column_keys import key_columns
from howdah.operators.columns import Column
from howdah.operators.partitioning import Partitioner
from howdah.operators.row_exchange import RowExchanger, send_batch
from howdah.schema.arrays import Batch, Numbers, batch_of, take
from howdah.shuffle.compaction import compact
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import RANK, Chunk, order_of_batch, ordinals
from howdah.worker.context import TaskContext

_FEWEST_ROWS = 2048  # To thin fewer would cost more than it could save.


class RowChoosing(RowExchanger):
    def __init__(self, op: Distinct, attempt: TaskContext, producer: str) -> None:
        super().__init__([*(op.on or ()), *op.order_by], op.site, attempt, producer)
        self._op, self._width, self._backoff = op, len(op.on or ()), Backoff()

    def send(self, blocks: Iterable[Block], file: MapFileWriter) -> int:
        partitioner = Partitioner(self._attempt)
        for batch in map(self._thinned, self._keyed(blocks, self._batch)):
            send_batch(self._attempt, file, partitioner, batch)
        return self._count

    def _batch(self, block: Settled, columns: list[Column]) -> Batch:
        keys, order = columns[: self._width], columns[self._width :]
        ranks = key_columns(order, block.count) if order else {}
        named = {RANK + name: column for name, column in ranks.items()}
        return batch_of(key_columns(keys, block.count) | named | payload_of(block))

    def _thinned(self, batch: Batch) -> Batch:
        """Drops the batch's duplicates, for as long as that pays."""
        if len(batch) < _FEWEST_ROWS or self._backoff.skips(len(batch)):
            return batch
        rows, group_starts = order_of_batch(batch)
        chosen = self._chosen(batch, rows, group_starts.nonzero()[0])
        if 2 * len(chosen) > len(batch):
            self._backoff.pause(len(batch))
        return take(batch, chosen)

    def _chosen(self, batch: Batch, rows: Numbers, starts: Numbers) -> Numbers:
        """One of each group's `rows`, which are in input order."""
        is_last = self._op.keeps_last
        if self._op.order_by and len(starts) < len(rows):
            ranks = _ranks(batch, rows)
            best = (np.maximum if is_last else np.minimum).reduceat(ranks, starts)
            places = np.flatnonzero(ranks == best.repeat(np.diff(starts, append=len(rows))))
            rows, starts = rows.take(places), places.searchsorted(starts)
        return rows.take(np.append(starts[1:], len(rows)) - 1 if is_last else starts)

    def receive(self, chunks: Iterator[Chunk]) -> Iterator[Block]:
        self._attempt.budget = self._attempt.budget.for_tables()
        origin, counters = origin_named("the distinct rows"), self._attempt.counters
        for batch in self._one_of_each(chunks):
            counters["REDUCE_INPUT_GROUPS"] += len(batch)
            yield block_in(batch, origin)

    def _one_of_each(self, chunks: Iterator[Chunk]) -> Iterator[Batch]:
        """Each chunk's last row is held back, since the next chunk may have a better one."""
        held = None
        for chunk in chunks:
            self._attempt.counters["REDUCE_INPUT_RECORDS"] += len(chunk.rows)
            chosen = take(chunk.source, self._chosen(chunk.source, chunk.rows, chunk.starts))
            if held is not None and chunk.continues:
                rivals = compact([held, chosen.slice(0, 1)])
                held = take(rivals, self._chosen(rivals, np.arange(2), np.zeros(1, np.int64)))
                chosen = chosen.slice(1)
            if len(chosen):
                whole = [*([] if held is None else [held]), chosen.slice(0, len(chosen) - 1)]
                if len(done := compact(whole)):
                    yield done
                held = take(chosen, np.array([len(chosen) - 1]))
        if held is not None:
            yield held


def _ranks(batch: Batch, rows: Numbers) -> Numbers:
    """Integers in the order of those rows' `order_by` values."""
    names = [name for name in batch.schema.names if name.startswith(RANK)]
    columns = take(batch.select(names), rows).columns
    return ordinals(
        batch_of({n.removeprefix(RANK): c for n, c in zip(names, columns, strict=True)})
    )
