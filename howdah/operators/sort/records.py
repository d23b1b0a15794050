"""Sorts records by themselves, or by a function's results."""

import heapq
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from howdah.graph.operators import Sort
from howdah.operators.blocks import Block, records_in
from howdah.operators.exchange import Exchanger
from howdah.operators.partitioning import Partitioner
from howdah.operators.sort.rows import first_sorted
from howdah.schema import values as codec
from howdah.schema.arrays import KEY, batch_of
from howdah.schema.keys import compares_as_key, ordering_key, reversed_key, reversed_keys, sort_keys
from howdah.shuffle.collect import Pairs
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import Chunk
from howdah.shuffle.pairs import VALUE
from howdah.worker.context import TaskContext


class Sorting(Exchanger):
    def __init__(self, op: Sort, attempt: TaskContext, producer: str) -> None:
        super().__init__(attempt, producer)
        self._op = op
        self.key_bytes = reversed_key if op.descending[0] else ordering_key

    def pairs(self, results: Iterator[Any]) -> Iterator[Any]:
        return results if self._op.is_keyed else ((each, each) for each in records_in(results))

    def send(self, blocks: Iterable[Block], file: MapFileWriter) -> int:
        pairs, limit = self.pairs(self._results(blocks)), self._op.limit
        partitioner = Partitioner(self._attempt, None, is_total=limit is None)
        sink = partial(self._write_sorted, file, partitioner)
        return self._collect(pairs if limit is None else _candidates(pairs, limit), sink)

    def _write_sorted(self, file: MapFileWriter, partitioner: Partitioner, pairs: Pairs) -> None:
        keys = sort_keys(pairs.keys, as_value=True)
        if self._op.descending[0]:
            keys = reversed_keys(keys)
        batch = batch_of({KEY: keys, **codec.named(VALUE, pairs.value_per_key())})
        file.add(batch, partitioner.partitions(keys, list))
        self._attempt.counters["MAP_OUTPUT_BYTES"] += keys.nbytes + pairs.value_bytes

    def receive(self, chunks: Iterator[Chunk]) -> Iterator[Block]:
        return first_sorted(self._attempt, chunks, self._op.limit)


def _candidates(pairs: Iterator[Any], most: int) -> Iterator[Any]:
    """For `top`: drops each pair that `most` of its map's earlier ones already beat."""
    best: list[tuple[bytes, int, Any]] = []  # A heap of keys, with the least on top.
    floor: Any = None  # The least, once there are enough, if Python can be trusted to compare it.
    for number, pair in enumerate(pairs):
        key = pair[0]
        try:
            if floor is not None and key <= floor and compares_as_key(key):
                continue
        except (TypeError, ValueError):  # The shuffle can order what Python cannot, such as None.
            pass
        entry = ordering_key(key, in_tuple=True), -number, key
        if len(best) < most:
            heapq.heappush(best, entry)
        elif heapq.heappushpop(best, entry) is entry:
            continue
        floor = best[0][2] if len(best) == most and compares_as_key(best[0][2]) else None
        yield pair
