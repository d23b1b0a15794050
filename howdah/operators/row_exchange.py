"""What the shuffles of whole rows share, whose keys are some of the rows' columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from howdah.graph.errors import DataError
from howdah.operators.blocks import Block, Settled, records_in, settled
from howdah.operators.column_keys import grouped
from howdah.operators.columns import Column, values_of
from howdah.operators.exchange import Exchanger
from howdah.operators.partitioning import Partitioner
from howdah.operators.tables.cells import Cells, point_at
from howdah.operators.untyped import refuse_misordered
from howdah.schema.arrays import Batch
from howdah.schema.keys import Unsortable, ordering_key
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import group_column
from howdah.worker.context import TaskContext


class RowExchanger(Exchanger):
    key_bytes = staticmethod(ordering_key)

    def __init__(
        self, names: Sequence[str], site: str, attempt: TaskContext, producer: str
    ) -> None:
        super().__init__(attempt, producer)
        self._cells, self._site = Cells(names, site, attempt), site
        self._count = 0  # Of the rows that it has been given.

    def pairs(self, results: Iterator[Any]) -> Iterator[Any]:
        values = self._cells.values if self._cells.names else lambda record: ()
        return ((tuple(map(grouped, values(row))), row) for row in records_in(results))

    def _keyed(
        self, blocks: Iterable[Block], batch_for: Callable[[Settled, list[Column]], Batch]
    ) -> Iterator[Batch]:
        """`batch_for` is given each block with its named columns."""
        is_map = self._attempt.name.kind == "m"  # A setup task that samples has no plan yet.
        unsure = self._attempt.plan.unsure_columns if is_map else ()
        for block in settled(blocks, self._attempt.progress):
            if block.count:
                self._count += block.count
                columns = self._cells.columns(block) if self._cells.names else []
                for name in unsure:
                    refuse_misordered(name, columns[self._cells.names.index(name)])
                try:
                    yield batch_for(block, columns)
                except Unsortable:
                    self._blame(block, columns)
                    raise
                self._attempt.progress.moved()

    def _blame(self, block: Settled, columns: list[Column]) -> None:
        for row, values in enumerate(zip(*map(values_of, columns), strict=True)):
            try:
                for value in values:
                    ordering_key(grouped(value))
            except Unsortable as error:
                point_at(block, row, self._attempt)
                raise DataError(f"{error}\nIn {self._site}") from None


def send_batch(
    attempt: TaskContext, file: MapFileWriter, partitioner: Partitioner, batch: Batch
) -> None:
    is_whole = attempt.plan.reducers == 1  # Then the sort keys need not even be made.
    parts = (
        np.zeros(len(batch), np.int64)
        if is_whole
        else partitioner.partitions(group_column(batch), list)
    )
    file.add(batch, parts)
    attempt.counters["MAP_OUTPUT_BYTES"] += batch.nbytes
