"""Takes a join's keys from its records, and notes their kinds for the master to compare."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from howdah.formats.base.blocks import TableBlock
from howdah.graph.operators import JoinRule, NoteKeys, Side
from howdah.graph.protocol import KeyKind
from howdah.operators.blocks import Block, Settled, Stream, by_form, record_streams
from howdah.operators.column_keys import keys_of
from howdah.operators.columns import Column, plain_array
from howdah.operators.join.index import Keys
from howdah.operators.tables.cells import point_at
from howdah.runtime.display import brief
from howdah.schema.arrays import Numbers, kernel, take, true_rows, whole_column
from howdah.schema.keys import hashable, kind_of
from howdah.shuffle.partition import by_hash
from howdah.worker.context import TaskContext

NULL = object()  # The key of a row that matches nothing.
_MOST_KINDS = 100
_ONE_KIND = frozenset({str, int, bytes, bool, date, type(None)})  # Each is also its own `hashable`.


class KeyReader:
    """For one side of a join."""

    def __init__(self, rule: JoinRule, side: Side, attempt: TaskContext, source: str = "") -> None:
        self._rule, self._side, self._source, self._attempt = rule, side, source, attempt
        self._kinds: set[str] = set()
        self.names = rule.on(side)
        self._noted_schema: Any = None
        # The types of key, or of a tuple's items, that have been noted and need no more work.
        self.known: set[Any] = {object}
        self.split = self._split_pair if self.names is None else self._row_splitter(self.names)

    def hashable(self, key: Any) -> Any:
        """Must be given every key whose type is not `known`. Returns what to look it up by."""
        types: Any = tuple(map(type, key)) if type(key) is tuple else type(key)
        if types in self.known:
            return key
        if (kind := kind_of(key)) and kind not in self._kinds:
            self._note(kind, key)
        if _ONE_KIND.issuperset(types if type(key) is tuple else [types]):
            self.known.add(types)
        return hashable(key)

    def keys(self, block: Settled) -> tuple[Keys | None, Numbers | None]:
        """The keys that are not null, if there are any, and their rows, if those are not all."""
        is_table = isinstance(block, TableBlock) and self.names
        columns, rows = self._in_table(block) if is_table else self._in_records(block)
        return Keys.of(columns) if len(columns[0]) else None, rows

    def partitions(self, block: Settled, count: int, salt: int = 0) -> Numbers:
        """Rows that can match nothing are spread evenly."""
        keys, rows = self.keys(block)
        if keys and rows is None:
            return by_hash(keys.encoded().columns[0], count, salt)
        parts = np.arange(block.count) % count
        if keys:
            parts[rows] = by_hash(keys.encoded().columns[0], count, salt)
        return parts

    def _in_table(self, block: Any) -> tuple[list[Column], Numbers | None]:
        table, names = block.table, self.names or ()
        if not set(names) <= set(table.column_names):
            return self._in_records(block)  # For its error.
        columns = [plain_array(whole_column(table, name)) for name in names]
        flags = [
            kernel("equal", c, c) if pa.types.is_floating(c.type) else c.is_valid()
            for c in columns
            if c.null_count or pa.types.is_floating(c.type)
        ]
        rows = true_rows(reduce(partial(kernel, "and"), flags)) if flags else None
        if rows is not None:
            columns, rows = (
                ([take(c, rows) for c in columns], rows)
                if len(rows) < len(table)
                else (columns, None)
            )
        # A column has one type, so one key tells the kind of all.
        if len(columns[0]) and table.schema != self._noted_schema:
            self._noted_schema = table.schema
            point_at(block, 0 if rows is None else int(rows[0]), self._attempt)
            self.hashable(keys_of([each[:1] for each in columns], 1)[0])
            self._attempt.progress.cursor = None
        return columns, rows

    def _in_records(self, block: Settled) -> tuple[list[Column], Numbers | None]:
        keys, known, split = [], self.known, self.split
        for records, _ in record_streams([block], self._attempt.progress):
            for key, _ in map(split, records):
                if type(key) not in known:
                    self.hashable(key)
                keys.append(key)
        rows = None
        if any(key is NULL for key in keys):
            rows = np.array(
                [number for number, key in enumerate(keys) if key is not NULL], np.int64
            )
            keys = [key for key in keys if key is not NULL]
        is_one_column = len(self.names or ()) <= 1 or not keys
        return [keys] if is_one_column else list(map(list, zip(*keys, strict=True))), rows

    def _note(self, kind: str, key: Any) -> None:
        if len(self._kinds) <= _MOST_KINDS:
            self._kinds.add(kind)
            listed = kind if len(self._kinds) <= _MOST_KINDS else ""
            example = f"{brief(key)} ({type(key).__name__})"
            found = KeyKind(self._rule.number, self._side, self._source, listed, example)
            self._attempt.key_kinds.append(found)

    def _split_pair(self, record: Any) -> tuple[Any, Any]:
        if isinstance(record, tuple) and len(record) == 2:
            return record
        raise self._rule.error(
            f"Without `on`, a join takes (key, value) pairs, but its {self._side} side has "
            f'{brief(record)}. To join rows, write `on="column"`.',
        )

    def _row_splitter(self, names: tuple[str, ...]) -> Callable[[Any], tuple[Any, Any]]:
        rule, side, cells, is_single = self._rule, self._side, itemgetter(*names), len(names) == 1

        def split(row: Any) -> tuple[Any, Any]:
            try:
                key = cells(row)
            except KeyError as missing:
                raise rule.error(
                    f"A row on the join's {side} side has no column {brief(missing.args[0])}. "
                    f"It has {brief(list(row))}.",
                ) from None
            except TypeError:
                raise rule.error(
                    f"With `on`, a join takes rows, as dicts, but its {side} side has "
                    f"{brief(row)}.",
                ) from None
            if is_single:
                return NULL if key is None or key != key else key, row
            return NULL if any(cell is None or cell != cell for cell in key) else key, row

        return split


class KeyNoting:
    def __init__(self, op: NoteKeys, attempt: TaskContext) -> None:
        self._keys, self._progress = (
            KeyReader(op.join, op.side, attempt, op.input),
            attempt.progress,
        )

    def run(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in by_form(blocks, self._progress):
            if isinstance(block, TableBlock):
                self._keys.keys(block)
                yield block
            else:
                for records, cursor in record_streams([block], self._progress):
                    yield Stream(self._noting(records), cursor)

    def _noting(self, records: Iterator[Any]) -> Iterator[Any]:
        keys = self._keys
        for record in records:
            if type(key := keys.split(record)[0]) not in keys.known:
                keys.hashable(key)
            yield record
