"""`count_distinct` and quantiles, which need all of a key's values.

A map's partial total for a key is a list of its values. A reduce sorts the values of many keys at
once, or those of one large key on disk.
"""

import decimal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from howdah.graph.errors import DataError
from howdah.graph.operators import Measure
from howdah.operators.aggregate.accumulators import not_a_number
from howdah.operators.column_keys import key_columns, order_of
from howdah.operators.columns import Column, concat, pack, pick, plain_array, unpack, values_of
from howdah.schema import values as codec
from howdah.schema.arrays import Numbers, batch_of, cast, from_numpy, to_numpy, true_rows
from howdah.schema.casts import masked, unpack_lists
from howdah.schema.keys import Unsortable
from howdah.schema.to_arrow import column_of
from howdah.schema.types import arrow_kind
from howdah.shuffle.merge import Sorter
from howdah.shuffle.order import Chunk, rows_by_number
from howdah.worker.context import TaskContext

_OBJECT_BYTES = 64


def _weight(column: Column) -> int:
    if not isinstance(column, list):
        return int(column.nbytes)
    return _OBJECT_BYTES * len(column) + sum(len(v) for v in column if isinstance(v, str | bytes))


class Values:
    """A map's accumulator: each key's values that are not null."""

    def __init__(self) -> None:
        self._numbers: list[Numbers] = []
        self._values: list[Column] = []
        self._is_sorted = False
        self.weight = 0

    def add(self, numbers: Numbers, column: Column, present: Numbers) -> None:
        if isinstance(column, list) or column.null_count:
            is_list = isinstance(column, list)
            rows = (
                np.flatnonzero([v is not None for v in column])
                if is_list
                else true_rows(column.is_valid())
            )
            numbers, column = numbers.take(rows), pick(column, rows)
        if len(numbers):
            self._numbers.append(numbers.astype(np.int32))
            self._values.append(column if isinstance(column, list) else plain_array(column))
            self.weight += 4 * len(numbers) + _weight(self._values[-1])

    def column(self, numbers: Numbers) -> Column:
        """`numbers` ascend, and leave out no key between the first and the last."""
        if not self._values:
            return pa.ListArray.from_arrays(
                from_numpy(np.zeros(len(numbers) + 1, np.int32)), pa.nulls(0)
            )
        if not self._is_sorted:
            order = rows_by_number(keys := np.concatenate(self._numbers))
            self._numbers, self._values = [keys.take(order)], [pick(concat(self._values), order)]
            self._is_sorted = True
        offsets = self._numbers[0].searchsorted(
            np.append(numbers, numbers[-1] + 1).astype(np.int32)
        )
        if isinstance(values := self._values[0], list):
            return [values[start:end] for start, end in pairwise(offsets.tolist())]
        some = values[int(offsets[0]) : int(offsets[-1])]
        return pa.ListArray.from_arrays(from_numpy((offsets - offsets[0]).astype(np.int32)), some)


class Summary:
    """A reduce's side, for the measures of one column. The last key so far stays open."""

    def __init__(self, measures: Sequence[Measure], attempt: TaskContext) -> None:
        self.measures, self._attempt = measures, attempt
        self._open: list[Column] = []
        self._open_bytes = 0
        self._sorter: Sorter | None = None

    def add(self, lists: Column, starts: Numbers) -> list[Column]:
        """Takes partial totals, and where each key's start. The first key is the open one.

        Returns each measure's results for all these keys but the last, which is then open.
        """
        if isinstance(lists, list):
            lengths, values = np.array(list(map(len, lists))), codec.flatten(lists)
        else:
            lengths, values = unpack_lists(lists)
        bounds = np.append(0, lengths.cumsum()).take(np.append(starts, len(lists))).tolist()
        self._extend(values[: bounds[1]])
        if len(starts) == 1:
            return []
        results = self.close()
        if len(starts) > 2:
            others = self._of_keys(values[bounds[1] : bounds[-2]], np.diff(bounds[1:-1]))
            results = [_one_column(pair) for pair in zip(results, others, strict=True)]
        self._extend(values[bounds[-2] :])
        return results

    def close(self) -> list[Column]:
        """Each measure's result for the open key."""
        pieces, sorter = self._open, self._sorter
        self._open, self._open_bytes, self._sorter = [], 0, None
        if sorter:
            return self._of_large_key(sorter.sorted(), sorter.rows)
        values = concat(pieces) if pieces else pa.nulls(0)
        return self._of_keys(values, np.array([len(values)]))

    def _extend(self, values: Column) -> None:
        attempt, budget = self._attempt, self._attempt.budget
        if len(values):
            self._open.append(values)
            self._open_bytes += _weight(values)
        if self._open_bytes > budget.values_bytes:
            small = budget._replace(
                sort_bytes=2 * budget.values_bytes,
                merge_bytes=budget.values_bytes,
                chunk_bytes=budget.chunk_bytes // 4,
            )
            self._sorter = self._sorter or Sorter(
                attempt.temporary_file, attempt.progress.moved, small
            )
            for piece in self._open:
                with self._explaining():
                    keys = key_columns([piece], len(piece))
                self._sorter.add(batch_of(keys | pack("value", piece)))
            self._open = []

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Unsortable as error:
            reason = str(error).partition(": ")[2]
            raise DataError(
                f"`aggregate` cannot compare the values of `{self.measures[0].column}`: {reason}"
            ) from None

    def _of_keys(self, values: Column, sizes: Numbers) -> list[Column]:
        """Each key has the next `sizes` of the values."""
        if not len(values):
            zeros = from_numpy(np.zeros(len(sizes), np.int64))
            return [
                pa.nulls(len(sizes)) if m.function == "quantile" else zeros for m in self.measures
            ]
        ends, keys = sizes.cumsum(), from_numpy(np.arange(len(sizes)).repeat(sizes))
        with self._explaining():
            rows, is_new = order_of([keys, _as_integers(values)])
        results = []
        for measure in self.measures:
            if measure.function == "quantile":
                places, filled = measure.fraction * (sizes - 1), sizes > 0
                low, high = (
                    pick(values, rows.take((ends - sizes + bound(places).astype(np.int64))[filled]))
                    for bound in (np.floor, np.ceil)
                )
                results.append(_spread(_between(low, high, (places % 1)[filled], measure), filled))
            else:
                results.append(
                    from_numpy(np.diff(np.flatnonzero(is_new).searchsorted(ends), prepend=0))
                )
        return results

    def _of_large_key(self, chunks: Iterator[Chunk], count: int) -> list[Column]:
        places = [measure.fraction * (count - 1) for measure in self.measures]
        found: dict[int, Column] = dict.fromkeys(
            int(bound(p)) for p in places for bound in (np.floor, np.ceil)
        )
        distinct = passed = 0
        for chunk in chunks:
            distinct += len(chunk.starts) - chunk.continues
            for place in (each for each in found if passed <= each < passed + len(chunk.rows)):
                found[place] = unpack(
                    chunk.source, chunk.rows[[place - passed]], "value", chunk.column_types
                )
            passed += len(chunk.rows)
        return [
            _between(found[int(p)], found[int(np.ceil(p))], np.array([p % 1]), measure)
            if measure.function == "quantile"
            else from_numpy(np.array([distinct]))
            for measure, p in zip(self.measures, places, strict=True)
        ]


def _one_column(columns: Sequence[Column]) -> Column:
    joined = concat(columns)
    return column_of(joined) if isinstance(joined, list) else joined


def _as_integers(values: Column) -> Column:
    """Floats become integers in the same order, which are quicker to sort. NaN is the greatest."""
    if isinstance(values, list) or not pa.types.is_floating(values.type):
        return values
    floats = to_numpy(cast(values, pa.float64()), np.float64) + 0.0
    bits = np.where(np.isnan(floats), np.nan, floats).view(np.int64)
    return from_numpy(bits ^ ((bits >> 63) & (2**63 - 1)))


def _spread(results: Column, filled: Numbers) -> Column:
    """With null for each key that had no value."""
    if filled.all():
        return results
    if isinstance(results, list):
        unread = iter(results)
        return [next(unread) if flag else None for flag in filled.tolist()]
    return results.take(masked(filled.cumsum() - 1, filled))


def _between(low: Column, high: Column, fractions: Numbers, measure: Measure) -> Column:
    if any(
        isinstance(c, list) or arrow_kind(c.type) not in ("int64", "float64") for c in (low, high)
    ):
        label = f"a quantile of `{measure.column}`"
        triples = zip(values_of(low), values_of(high), fractions.tolist(), strict=True)
        return column_of([_one_between(*each, label) for each in triples])
    lows, highs = (to_numpy(cast(c, pa.float64(), safe=False), np.float64) for c in (low, high))
    with np.errstate(all="ignore"):
        return from_numpy(np.where(lows == highs, lows, lows * (1 - fractions) + highs * fractions))


def _one_between(low: Any, high: Any, fraction: float, label: str) -> Any:
    """As in DuckDB, a decimal keeps its scale, and a date becomes a time."""
    low, high = (datetime.combine(v, time()) if type(v) is date else v for v in (low, high))
    if (
        isinstance(low, decimal.Decimal)
        and isinstance(high, decimal.Decimal)
        and (low + high).is_finite()
    ):
        exponent = min(int(low.as_tuple().exponent), int(high.as_tuple().exponent))
        exact = Fraction(low) + (Fraction(high) - Fraction(low)) * Fraction(f"{fraction:.9f}")
        return decimal.Decimal(f"{int(exact / Fraction(10) ** exponent)}e{exponent}")
    if any(isinstance(low, kind) and isinstance(high, kind) for kind in (datetime, timedelta)):
        return low + (high - low) * fraction
    for value in (low, high):
        if not isinstance(value, Real | decimal.Decimal):
            raise not_a_number(label, value)
    return float(low) if low == high else float(low) * (1 - fraction) + float(high) * fraction
