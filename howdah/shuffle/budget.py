"""The shuffle's buffer sizes. They are constants, so that results do not depend on the machine."""

from typing import NamedTuple


class Budget(NamedTuple):
    batch_rows: int = 1 << 17  # Pairs that wait as Python objects.
    batch_bytes: int = 768 << 10
    combine_bytes: int = 48 << 20  # Pairs that wait for the combiner.
    aggregate_bytes: int = 128 << 20  # A map's keys and their running totals.
    group_bytes: int = 256 << 20  # One key's rows, as a table for `reduce_batch`.
    join_bytes: int = 176 << 20  # The held side of a join, with its index.
    values_bytes: int = 16 << 20  # Values that a map collects for a quantile or a distinct count.
    spill_bytes: int = 8 << 20  # Pairs that wait to be written to the map's file.
    sort_bytes: int = 96 << 20  # Pairs that a reduce sorts in memory.
    chunk_bytes: int = 1 << 20  # Sorted pairs that are decoded, or read from a run, at once.
    merge_bytes: int = 48 << 20  # A chunk from each of the runs that one merge reads.

    def for_tables(self) -> "Budget":
        """For a reduce over tables. It makes few Python objects, so it has more room to sort."""
        return self._replace(sort_bytes=self.sort_bytes * 7 // 4, chunk_bytes=self.chunk_bytes * 4)

    def spill_for(self, partitions: int) -> int:
        """The spill size: small enough for the CPU cache, unless partitions would be tiny."""
        return min(self.spill_bytes, max(2 << 20, partitions * (256 << 10)))
