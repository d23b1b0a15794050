"""Gives each record a number that looks random, and that only its contents and a seed decide.

Users keep splits for years, so these numbers must never change.
"""

from itertools import repeat
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from howdah.formats.base.blocks import TableBlock
from howdah.operators.blocks import Settled
from howdah.operators.column_keys import grouped
from howdah.operators.contents import Leaf, contents_key, row_keys
from howdah.schema.arrays import Array, Numbers, packed
from howdah.schema.keys import Unsortable, sort_key, sort_keys
from howdah.schema.values import dumps


def digests_of(keys: Array, seed: str) -> Numbers:
    salts = repeat(xxh3_64_intdigest(seed.encode()))
    return packed(map(xxh3_64_intdigest, keys.to_pylist(), salts), len(keys), "Q")


def record_keys(block: Settled, leaf: Leaf = grouped) -> Array:
    if isinstance(block, TableBlock):
        return row_keys(block.table)
    return sort_keys([contents_key(record, leaf) for record in block.records])


def key_or_pickle(value: Any) -> Any:
    """For a verb that need not know which records are equal, and so can take any."""
    try:
        sort_key(key := grouped(value))
    except Unsortable:
        return dumps(value)
    return key


def draws(digests: Numbers, copies: Numbers) -> Numbers:
    """A number for each copy of a record, by SplitMix64."""
    state: Numbers = digests + (copies.astype(np.uint64) + np.uint64(1)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    state ^= state >> np.uint64(31)
    return state


def as_fractions(numbers: Numbers) -> Numbers:
    """From 0 up to, but not including, 1."""
    return (numbers >> np.uint64(11)) * 2.0**-53
