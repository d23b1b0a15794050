"""Picks out the bytes of each key that a `-k` option selects."""

from collections.abc import Iterator, Sequence

import numpy as np

from howdah.hadoop.keyspec import KeySpec
from howdah.hadoop.lines import Separators, Spans
from howdah.schema.arrays import Array, Numbers


def select(
    keys: Spans, specs: Sequence[KeySpec], separator: bytes
) -> Iterator[tuple[Array, Numbers]]:
    """For each spec, yields the bytes that it selects, and which keys are long enough for it."""
    separators = Separators(keys, separator)

    def start_of(field: int) -> Numbers:
        """Where the field starts in each key, or past the end of a key that lacks it."""
        return keys.starts if field == 1 else separators.nth(field - 1) + len(separator)

    for spec in specs:
        starts = np.minimum(start_of(spec.start_field) + (spec.start_byte - 1), keys.ends)
        if not spec.end_field:
            ends = keys.ends
        elif spec.end_byte:
            ends = np.minimum(start_of(spec.end_field) + spec.end_byte, keys.ends)
        else:
            ends = separators.nth(spec.end_field)
        yield keys.between(starts, np.maximum(starts, ends)).column(), starts < keys.ends
