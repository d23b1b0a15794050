"""A broadcast join: each map has the whole held side, and looks up the other side's keys.

Records that a function has just given are looked up one by one in a dict, if the held side is small
enough for one. That gives what `HashJoin` would, without first copying them into blocks.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

from howdah.formats.base.blocks import TableBlock
from howdah.graph.late_checks import merged_columns
from howdah.graph.operators import Lookup
from howdah.operators.blocks import Block, Settled, Stream, by_form, record_streams, settled
from howdah.operators.join.keys import NULL, KeyReader
from howdah.operators.join.merging import Copier, Merger, opened, sealed
from howdah.worker.context import TaskContext
from howdah.worker.task import task

_DICT_BYTES = 16 << 20
_MEMORY_PER_BYTE = 64  # As Python objects, small values take up to 30 times their stored size.


class _Several(list[Any]):
    """The values of a key that has more than one. Most have one, which needs no list."""


class LookingUp:
    def __init__(
        self,
        op: Lookup,
        attempt: TaskContext,
        read_side: Callable[[], Iterator[Block]],
        kept: dict[str, Any],
    ) -> None:
        """What is put in `kept` is there for this worker's later maps of the stage."""
        self._rule, self._attempt, self._read_side, self._kept = op.join, attempt, read_side, kept
        self._merger, self._coded = Merger(op.join), op.coded
        self._keys = KeyReader(op.join, op.join.streamed, attempt)
        self._blank: Any = None

    def run(self, blocks: Iterable[Block]) -> Iterator[Block]:
        progress = self._attempt.progress
        blocks = by_form(blocks, progress)
        for block in blocks:
            if isinstance(block, TableBlock) or self._dict is None:
                self._dict = None
                yield from self._join_blocks(settled(chain([block], blocks), progress))
                return
            for records, cursor in record_streams([block], progress):
                yield Stream(self._join_records(records, self._dict), cursor)

    @contextmanager
    def _loading(self) -> Iterator[Iterator[Settled]]:
        """A streamed record is under way, so its place is restored afterwards."""
        progress = self._attempt.progress
        before = progress.cursor, task._input_file
        yield settled(self._read_side(), progress)
        progress.cursor, task.input_file = before

    def _join_blocks(self, blocks: Iterator[Settled]) -> Iterator[Settled]:
        from howdah.operators.join.hash_join import HashJoin
        from howdah.operators.join.holding import Held

        attempt, join = self._attempt, HashJoin(self._rule, self._attempt)
        if self._kept:
            attempt.key_kinds += self._kept["kinds"]
            attempt.columns = merged_columns(attempt.columns, self._kept["columns"])
            return join.run(self._kept["held"], blocks)
        with self._loading() as blocks_held:
            held = join.load(blocks_held)
        if isinstance(held, Held):
            held.encode(self._coded)
            # The attempt that loaded it may yet fail, and report nothing.
            self._kept.update(held=held, kinds=attempt.key_kinds[:], columns=dict(attempt.columns))
        return join.run(held, blocks)

    @cached_property
    def _dict(self) -> dict[Any, Any] | None:
        attempt, merger, held = self._attempt, self._merger, dict[Any, Any]()
        keys, columns = KeyReader(self._rule, self._rule.held, attempt), dict[str, None]()
        split, known, is_row = keys.split, keys.known, merger.takes_rows
        room = min(_DICT_BYTES, (attempt.job.limits.memory or 1 << 62) // _MEMORY_PER_BYTE)
        with self._loading() as blocks_held:
            for block in blocks_held:
                if (room := room - block.size) < 0:
                    return None
                for record in chain.from_iterable(
                    s.results for s in record_streams([block], attempt.progress)
                ):
                    key, value = split(record)
                    if is_row and self._rule.how == "left":
                        columns |= value
                    key = key if type(key) in known else keys.hashable(key)
                    value = sealed(merger.prepare(value), is_row)
                    if key not in held:
                        held[key] = value
                    elif type(earlier := held[key]) is _Several:
                        earlier.append(value)
                    else:
                        held[key] = _Several([earlier, value])
        held.pop(NULL, None)
        self._blank = merger.blank(columns)
        return held

    def _join_records(self, records: Iterator[Any], held: dict[Any, Any]) -> Iterator[Any]:
        keys, merge, find, how = self._keys, self._merger.merge, held.get, self._rule.how
        split, known, only_filters = keys.split, keys.known, self._rule.only_filters
        for record in records:
            key, value = split(record)
            match = find(key if type(key) in known else keys.hashable(key), NULL)
            if only_filters:
                if (match is NULL) == (how == "anti"):
                    yield record
            elif match is NULL:
                if how == "left":
                    yield merge(key, value, self._blank)
            elif type(match) is _Several:
                value = sealed(value, self._merger.takes_rows)
                for each in match:
                    yield merge(key, opened(value), opened(each))
            else:
                yield merge(key, value, match() if type(match) is Copier else match)
