"""The exchange of `aggregate`."""

from collections.abc import Iterable, Iterator
from typing import Any

from howdah.graph.operators import Aggregate
from howdah.operators.aggregate.totals import PartialAggregator, final_results
from howdah.operators.blocks import Block, Stream, counted, nowhere
from howdah.operators.column_keys import grouped
from howdah.operators.columns import array_in, no_column
from howdah.operators.exchange import Exchanger
from howdah.operators.partitioning import Partitioner
from howdah.operators.rows import RowKeys, cells_getter, stretches
from howdah.operators.sending import KeyedWriter
from howdah.schema.to_arrow import column_of
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import Chunk
from howdah.worker.context import TaskContext


class Aggregating(Exchanger):
    def __init__(self, op: Aggregate, attempt: TaskContext, producer: str) -> None:
        super().__init__(attempt, producer)
        self._op = op

    def pairs(self, results: Iterator[Any]) -> Iterator[Any]:
        return results if self._op.by is None else RowKeys(self._op.by).pairs(results)

    def send(self, blocks: Iterable[Block], file: MapFileWriter) -> int:
        attempt, op, results = self._attempt, self._op, self._results(blocks)
        partitioner = Partitioner(attempt, op.partitioner, op.is_total, needs_groups=True)
        aggregator = PartialAggregator(op, attempt, KeyedWriter(attempt, partitioner, file))
        if op.by is None:
            count = self._collect(results, aggregator.add_pairs)
        else:
            count = self._add_rows(counted(results, attempt.progress), aggregator, op.by)
        aggregator.flush()
        return count

    def _add_rows(
        self, results: Iterator[Any], aggregator: PartialAggregator, keys: tuple[str, ...]
    ) -> int:
        settings = dict.fromkeys(self._op.measured, "aggregate") | dict.fromkeys(keys, "group_by")
        cells = cells_getter(list(settings))

        def capture(row: dict[Any, Any]) -> tuple[Any, ...]:
            try:
                return cells(row)
            except KeyError as missing:
                raise no_column(missing.args[0], settings[missing.args[0]], list(row)) from None

        count = 0
        for rows in stretches(results, capture, self._attempt.budget):
            count += len(rows)
            if isinstance(rows, list):
                lists = map(list, zip(*rows, strict=True))
                columns = dict(zip(settings, map(column_of, lists), strict=True))
            else:
                columns = {name: array_in(rows, name, each) for name, each in settings.items()}
            key_columns = [columns[name] for name in keys]
            key_columns = [list(map(grouped, k)) if isinstance(k, list) else k for k in key_columns]
            aggregator.add(key_columns, columns, len(rows))
        return count

    def receive(self, chunks: Iterator[Chunk]) -> Iterator[Block]:
        attempt = self._attempt
        attempt.budget = attempt.budget.for_tables()
        yield Stream(final_results(self._op, attempt, chunks), nowhere())
