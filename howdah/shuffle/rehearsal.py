"""Importing this module runs a tiny shuffle, since Arrow and NumPy are slow on first use.

Only a fork server imports it, so that the attempts that it forks do not pay that cost.
"""

import io

from howdah.shuffle.budget import Budget
from howdah.shuffle.collect import Collector, Pairs
from howdah.shuffle.mapfile import MapFileWriter
from howdah.shuffle.order import group_column, sort_batch
from howdah.shuffle.pairs import encode_pairs
from howdah.shuffle.partition import by_hash


def _shuffle_a_pair() -> None:
    budget = Budget()
    writer = MapFileWriter(io.BytesIO(), 2, budget.spill_bytes)

    def write(pairs: Pairs) -> None:
        batch = encode_pairs(pairs, sort_values=False)
        writer.add(batch, by_hash(group_column(batch), 2))
        list(sort_batch(batch, budget.chunk_bytes))

    Collector("mapper", write, budget).collect(iter([("a", 1), ("b", 2)]))
    writer.finish()


_shuffle_a_pair()
