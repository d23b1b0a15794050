"""`reduce_batch`: gathers each key's rows into one table, and calls the function on it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from howdah.graph.errors import DataError
from howdah.graph.operators import BatchFormat
from howdah.operators.calls.batch_results import TypeGuard, results_of, tables_of
from howdah.operators.calls.returns import Yielding
from howdah.operators.column_keys import keys_of, order_of
from howdah.operators.columns import pick
from howdah.operators.group.grouped_rows import RunReader, frozen_row
from howdah.operators.rows import stretches
from howdah.operators.tables.cells import Cells
from howdah.plan.measures import PAIR_VALUE
from howdah.runtime.display import brief
from howdah.schema.arrays import Numbers, Table, from_numpy, take
from howdah.schema.batch_formats import in_format
from howdah.schema.tables import (
    concat_tables,
    table_of,
)
from howdah.shuffle.budget import Budget
from howdah.shuffle.groups import Groups, Tally
from howdah.shuffle.order import Chunk


class TableGrouper:
    """Yields whole groups for `reduce_batch`, as `Grouper` does for a reducer."""

    def __init__(
        self,
        chunks: Iterator[Chunk],
        names: Sequence[str],
        order_by: Cells,
        most_bytes: int,
        heaviest: int,
    ) -> None:
        self._order_by = order_by
        self._chunks, self._reader, self._most_bytes = chunks, RunReader(names), most_bytes
        self.tally = Tally(heaviest)

    def __iter__(self) -> Iterator[Groups]:
        key, size = None, 0
        pieces: list[Table] = []  # Of the last group, which the next chunk may continue.
        for chunk in self._chunks:
            table, ends, columns = self._reader.read(chunk)
            keys = keys_of([pick(each, chunk.starts) for each in columns], len(chunk.starts))
            bounds = [0, *ends.take(chunk.starts[1:] - 1).tolist(), len(table)]
            tables = [table.slice(start, end - start) for start, end in pairwise(bounds)]
            if chunk.continues:
                pieces.append(tables.pop(0))
                del keys[0]
                size += pieces[-1].nbytes
                if size > self._most_bytes:
                    raise _too_large(key, self._most_bytes)
            if keys:
                earlier = ([key], [_one_table(pieces)]) if pieces else ([], [])
                key, pieces, size = keys.pop(), [tables.pop()], 0
                yield from self._groups(earlier[0] + keys, earlier[1] + tables)
        if pieces:
            yield from self._groups([key], [_one_table(pieces)])

    def _groups(self, keys: list[Any], tables: list[Table]) -> Iterator[Groups]:
        if keys:
            self.tally.add(keys, sizes := np.array(list(map(len, tables))))
            yield Groups(keys, self._in_order(tables, sizes) if self._order_by.names else tables)

    def _in_order(self, tables: list[Table], sizes: Numbers) -> list[Table]:
        """Sorts all the groups at once, since most are small."""
        table = _one_table(tables).combine_chunks()
        groups = from_numpy(np.arange(len(sizes)).repeat(sizes))
        table = take(table, order_of([groups, *self._order_by.arrays(table)]).rows)
        return list(map(table.slice, (sizes.cumsum() - sizes).tolist(), sizes.tolist()))


def _one_table(tables: list[Table]) -> Table:
    """A key's column has no type in a chunk whose keys are all None."""
    try:
        return pa.concat_tables(tables)
    except pa.ArrowInvalid:
        return concat_tables(tables)


def _too_large(key: Any, most_bytes: int) -> DataError:
    return DataError(
        f"The rows of the key {brief(key)} take more than {most_bytes / 2**20:,.0f} MB, which is "
        "too much to give to `reduce_batch` as one table. Write `def reducer(key, rows):`, which "
        "reads a group of any size, or use `aggregate`."
    )


def _table_of_values(key: Any, values: Iterator[Any], most_bytes: int) -> Table:
    """The values of a key's pairs. Dicts give their columns, and any others the column `value`."""
    rows = (value if isinstance(value, dict) else {PAIR_VALUE: value} for value in values)
    tables, size = [], 0
    for stretch in stretches(rows, frozen_row, Budget()):
        tables.append(table_of(stretch))
        size += tables[-1].nbytes
        if size > most_bytes:
            raise _too_large(key, most_bytes)
    return tables[0] if len(tables) == 1 else concat_tables(tables)


def on_tables(
    function: Callable[..., Any], batch_format: BatchFormat, most_bytes_of_pairs: int | None
) -> Yielding:
    """`reduce_batch` as a reducer. A key's values are a table already, unless they are pairs'."""
    guard = TypeGuard("reduce_batch")

    def results(key: Any, values: Any) -> Iterator[Any]:
        if most_bytes_of_pairs is not None:
            values = _table_of_values(key, values, most_bytes_of_pairs)
        returned = function(key, in_format(values, batch_format))
        unpack = tables_of if batch_format == "numpy" and type(returned) is dict else results_of
        yield from map(guard.checked, unpack(returned, "reduce_batch"))

    return results
