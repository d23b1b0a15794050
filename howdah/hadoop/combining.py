"""Gathers a map's rows into the sorted runs that its combiner command reads."""

from collections.abc import Iterable, Iterator

import numpy as np

from howdah.schema.arrays import KEY, Batch, Numbers, concatenate, take, weight
from howdah.shuffle.order import order_of_keys, order_of_numbers


def sorted_runs(
    rows: Iterable[tuple[Batch, Numbers]], buffer_bytes: int
) -> Iterator[tuple[Batch, int]]:
    """Whenever the buffer fills, yields each partition's rows in key order, with its number."""
    held: list[tuple[Batch, Numbers]] = []
    size = 0
    for batch, partitions in rows:
        held.append((batch, partitions))
        size += weight(batch)
        if size >= buffer_bytes:
            yield from _drain(held)
            size = 0
    if held:
        yield from _drain(held)


def _drain(held: list[tuple[Batch, Numbers]]) -> Iterator[tuple[Batch, int]]:
    batch = concatenate([batch for batch, _ in held])
    numbers = np.concatenate([partitions for _, partitions in held])
    held.clear()
    order, start = order_of_numbers(numbers).rows, 0
    for partition, count in enumerate(np.bincount(numbers).tolist()):
        if count:
            rows = take(batch, order[start : start + count])
            yield take(rows, order_of_keys(rows[KEY]).rows), partition
            start += count
