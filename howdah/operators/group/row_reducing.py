"""Brings each key's rows to a reducer, in order of `order_by`. Tables stay tables until then."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from howdah.formats.base.blocks import TableBlock
from howdah.graph.operators import Group
from howdah.operators.blocks import Block, Settled
from howdah.operators.calls.returns import yielding
from howdah.operators.carrying import block_in, origin_named, payload_of, records_of
from howdah.operators.column_keys import field_sort_keys, key_columns, sort_keys_of
from howdah.operators.columns import Column, array_in, plain_array
from howdah.operators.group.grouping import HEAVY_KEYS, call_on_groups, report_groups
from howdah.operators.partitioning import Partitioner
from howdah.operators.row_exchange import RowExchanger, send_batch
from howdah.operators.rows import RowKeys
from howdah.operators.tables.cells import point_at
from howdah.schema.arrays import GROUP, KEY, Batch, Numbers, batch_of, join_rows
from howdah.schema.keys import sort_key
from howdah.shuffle.groups import Grouper
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import Chunk
from howdah.worker.context import TaskContext


class RowReducing(RowExchanger):
    def __init__(self, op: Group, attempt: TaskContext, producer: str) -> None:
        super().__init__([*(op.by or ()), *op.order_by], op.site, attempt, producer)
        self._op, self._keys = op, RowKeys(op.by or ())

    def check(self, results: Iterable[Any]) -> None:
        for key, row in self._keys.pairs(iter(results)):
            sort_key(key)
            super().check([row])

    def send(self, blocks: Iterable[Block], file: MapFileWriter) -> int:
        partitioner = Partitioner(self._attempt)
        for batch in self._keyed(blocks, self._batch):
            send_batch(self._attempt, file, partitioner, batch)
        return self._count

    def _batch(self, block: Settled, columns: list[Column]) -> Batch:
        self._require_keys(block, columns)
        width = len(self._keys.names)
        if not self._op.order_by:
            return batch_of(key_columns(columns, block.count) | payload_of(block))
        columns = [each if isinstance(each, list) else plain_array(each) for each in columns]
        groups = sort_keys_of(columns[:width], block.count)
        keys = join_rows(groups, *(field_sort_keys(c, takes_lists=True) for c in columns[width:]))
        return batch_of({KEY: keys, GROUP: groups, **payload_of(block)})

    def _require_keys(self, block: Settled, columns: list[Column]) -> None:
        """Unlike a column of `order_by`, one of `group_by` must be in every row."""
        for name, column in zip(self._keys.names, columns, strict=False):
            if isinstance(block, TableBlock):
                array_in(block.table, name, "group_by")
                continue
            for number in (n for n, value in enumerate(column) if value is None):
                if name not in block.records[number]:
                    point_at(block, number, self._attempt)
                    self._keys.pair(block.records[number])

    def receive(self, chunks: Iterator[Chunk]) -> Iterator[Block]:
        assert self._op.reducer
        grouper = Grouper(chunks, HEAVY_KEYS, self._decode)
        yield from call_on_groups(
            self._attempt, yielding(self._op.reducer.value, "reducer"), grouper
        )
        report_groups(self._attempt, grouper.tally)

    def _decode(self, chunk: Chunk) -> tuple[list[Any], list[Any], Numbers]:
        rows = records_of(block_in(chunk.source, origin_named("a group"), chunk.rows))
        keys = [self._keys.pair(rows[start])[0] for start in chunk.starts.tolist()]
        return keys, rows, np.append(chunk.starts, len(rows))
