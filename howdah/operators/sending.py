"""Sends rows to the shuffle with their sort keys, and with their keys' own columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from howdah.operators.column_keys import keys_of, sort_keys_of
from howdah.operators.columns import Column, pack, plain_array
from howdah.operators.partitioning import Partitioner
from howdah.schema.arrays import KEY, Array, Numbers, batch_of
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import integer_keys, key_role
from howdah.worker.context import TaskContext


class KeyedWriter:
    def __init__(self, attempt: TaskContext, partitioner: Partitioner, file: MapFileWriter) -> None:
        self._attempt, self._partitioner, self._file = attempt, partitioner, file

    def route(self, keys: Sequence[Column], count: int) -> tuple[Array, Numbers]:
        """Each row's sort key and partition."""
        sort_keys = sort_keys_of(keys, count)
        if not keys:  # The first reduce writes the one row of totals, even for no input.
            return sort_keys, np.zeros(count, np.int64)
        return sort_keys, self._partitioner.partitions(sort_keys, lambda: keys_of(keys, count))

    def write(self, keys: Sequence[Column], values: dict[str, Array], count: int) -> None:
        keys = [plain_array(each) if isinstance(each, pa.Array) else each for each in keys]
        self.write_routed(keys, values, *self.route(keys, count))

    def write_routed(
        self, keys: Sequence[Column], values: dict[str, Array], sort_keys: Array, parts: Numbers
    ) -> None:
        columns = {KEY: sort_keys, **values}
        for position, column in enumerate(keys):
            columns |= pack(key_role(position), column)
        batch = batch_of(columns)
        if integer_keys(batch):
            batch = batch.remove_column(0)
        self._file.add(batch, parts)
        self._attempt.counters["MAP_OUTPUT_BYTES"] += batch.nbytes
        self._attempt.progress.moved()
