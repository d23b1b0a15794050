"""A stable sort of any number of batches, in bounded memory and with one open file.

A sort that outgrows memory is often the job's last task, so it uses a second thread. NumPy and
Arrow do their work without the GIL.
"""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, TypeVar

from howdah.schema.arrays import KEY, Batch, weight
from howdah.shuffle import segments
from howdah.shuffle.budget import Budget
from howdah.shuffle.compaction import compact
from howdah.shuffle.order import (
    Chunk,
    already_sorted,
    sort_batch,
    with_continuation,
    with_sort_keys,
)
from howdah.shuffle.segments import Segment

Run = list[Segment]  # Sorted chunks.
Result = TypeVar("Result")

# A batch costs a few KB however few rows it has, so every this many are concatenated.
_LOOSE_BATCHES = 256


class Sorter:
    """Sorts by `KEY`. `open_spill` gives a temporary file, and `moved` reports progress."""

    def __init__(
        self, open_spill: Callable[[], BinaryIO], moved: Callable[[], None], budget: Budget
    ) -> None:
        self._open_spill = open_spill
        self._moved = moved
        self._budget = budget
        self._run_chunk_bytes = budget.chunk_bytes // 2  # A merge has two rounds under way.
        self._file: BinaryIO | None = None
        self._writing = threading.Lock()
        self._joined: list[Batch] = []
        self._loose: list[Batch] = []
        self._weight = 0
        self._runs: list[Run] = []
        self._schema: Any = None  # Of the latest batch.
        self._column_types: dict[str, Any] = {}
        self.rows = 0
        self.rows_spilled = 0

    def add(self, batch: Batch) -> None:
        if self._weight >= self._budget.sort_bytes:
            self._spill()
        if batch.schema != self._schema:
            self._schema = batch.schema
            self._column_types.update(zip(batch.schema.names, batch.schema.types, strict=True))
        self._loose.append(batch)
        self._weight += weight(batch)
        self.rows += batch.num_rows
        if len(self._loose) == _LOOSE_BATCHES:
            self._joined.append(compact(self._loose))
            self._loose = []

    def sorted(self) -> Iterator[Chunk]:
        """Every row added, in small chunks that are never empty. Equal keys keep their order."""
        chunks = with_continuation(self._chunks())
        return (chunk._replace(column_types=self._column_types) for chunk in chunks)

    def _chunks(self) -> Iterator[Chunk]:
        if not self._runs:
            return self._sort(self._drain(), self._budget.chunk_bytes) if self.rows else iter(())
        self._spill()
        runs = self._runs
        while len(groups := self._mergeable(runs)) > 1:
            runs = [
                self._write(self._merge(group, self._run_chunk_bytes)) if group[1:] else group[0]
                for group in groups
            ]
        return self._merge(runs, self._budget.chunk_bytes)

    def _drain(self) -> Batch:
        batch = compact(self._joined + self._loose)
        self._joined, self._loose, self._weight = [], [], 0
        return batch

    def _spill(self) -> None:
        """Writes the held rows as two runs, which are sorted at the same time."""

        def write_run(rows: Batch) -> list[Run]:
            return [self._write(self._sort(rows, self._run_chunk_bytes))] if rows.num_rows else []

        self._file = self._file or self._open_spill()
        batch = self._drain()
        half = batch.num_rows // 2
        second = _in_background(partial(write_run, batch.slice(half)))
        self._runs += write_run(batch.slice(0, half)) + second()

    def _sort(self, batch: Batch, chunk_bytes: int) -> Iterator[Chunk]:
        for chunk in sort_batch(batch, chunk_bytes):
            self._moved()
            yield chunk

    def _write(self, chunks: Iterable[Chunk]) -> Run:
        assert self._file
        run = []
        for batch in map(with_sort_keys, map(Chunk.gather, chunks)):
            with self._writing:
                run.append(segments.write_batch(self._file, batch))
                self.rows_spilled += batch.num_rows
        with self._writing:  # `tell` is wrong while another thread flushes.
            self._file.flush()
        return run

    def _read(self, segment: Segment) -> Batch:
        assert self._file
        return segments.read_spilled(self._file, segment)

    def _mergeable(self, runs: list[Run]) -> list[list[Run]]:
        """Neighbouring runs in groups of two or more whose largest chunks fit in memory."""
        groups: list[list[Run]] = [[]]
        held = 0
        for run in runs:
            largest = max(self._run_chunk_bytes, *(segment.size for segment in run))
            if len(groups[-1]) > 1 and held + largest > self._budget.merge_bytes:
                groups.append([])
                held = 0
            groups[-1].append(run)
            held += largest
        return groups

    def _merge(self, runs: list[Run], chunk_bytes: int) -> Iterator[Chunk]:
        """Sorts each round in the background, while the caller takes the round before."""

        def sort(parts: list[Batch]) -> list[Chunk]:
            if len(parts) == 1:
                return [already_sorted(parts[0])]
            return list(self._sort(compact(parts), chunk_bytes))

        sorting: Callable[[], list[Chunk]] = list
        for parts in self._rounds(runs):
            ready, sorting = sorting(), _in_background(partial(sort, parts))
            del parts
            yield from ready
            del ready
        yield from sorting()

    def _rounds(self, runs: list[Run]) -> Iterator[list[Batch]]:
        """Each round has some rows of each run. No row sorts before one of an earlier round."""
        cursors = [_RunCursor(run, self._read, self._run_chunk_bytes) for run in runs]
        while cursors := [cursor for cursor in cursors if cursor.refill()]:
            # No unread row can come before the last loaded row of this run.
            bound, owner = min((cursor.last_key(), n) for n, cursor in enumerate(cursors))
            parts = (cursor.pop(bound, inclusive=n <= owner) for n, cursor in enumerate(cursors))
            self._moved()
            yield [part for part in parts if part.num_rows]


def _in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Starts a thread that ends with the work. Returns a function that awaits its result."""
    from concurrent.futures import ThreadPoolExecutor  # Slow to import, and most sorts are small.

    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    return future.result


def _as_bytes(scalar: Any) -> bytes:
    key: bytes = scalar.as_py()
    return key


class _RunCursor:
    """The loaded rows of one run."""

    def __init__(self, run: Run, read: Callable[[Segment], Batch], chunk_bytes: int) -> None:
        self._unread = run[::-1]
        self._read = read
        self._low = chunk_bytes // 2
        self._rows = read(self._unread.pop())

    def refill(self) -> bool:
        """Reads ahead, so that each round of the merge takes many rows from every run."""
        if self._unread and not self._rows.num_rows:
            self._rows = self._read(self._unread.pop())
        elif self._unread and weight(self._rows) < self._low:
            self._rows = compact([self._rows, self._read(self._unread.pop())])
        return bool(self._rows.num_rows)

    def last_key(self) -> bytes:
        return _as_bytes(self._rows[KEY][-1])

    def pop(self, bound: bytes, inclusive: bool) -> Batch:
        count = (bisect_right if inclusive else bisect_left)(self._rows[KEY], bound, key=_as_bytes)
        popped, self._rows = self._rows.slice(0, count), self._rows.slice(count)
        return popped
