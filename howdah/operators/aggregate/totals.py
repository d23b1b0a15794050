"""`aggregate`: maps send each key's partial totals through the shuffle, and reduces add them up."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from howdah.graph.operators import Aggregate, Measure
from howdah.operators.aggregate.accumulators import Count, Fold, Moments, deviations, grown
from howdah.operators.aggregate.holistic import Summary, Values
from howdah.operators.backoff import Backoff
from howdah.operators.columns import (
    Column,
    concat,
    pack,
    pick,
    unpack,
    values_of,
)
from howdah.operators.numbering import Numbering
from howdah.operators.sending import KeyedWriter
from howdah.operators.untyped import refuse_untyped
from howdah.plan.measures import PAIR_VALUE
from howdah.schema.arrays import Array, Numbers, cast, kernel
from howdah.schema.casts import convert
from howdah.schema.kinds import CONVERSION_ERRORS, row_maker
from howdah.schema.to_arrow import column_of, to_array
from howdah.schema.values import decode, only_type
from howdah.shuffle.collect import Pairs
from howdah.shuffle.order import Chunk, key_role
from howdah.worker.context import TaskContext

# The accumulators that each function needs.
PARTS = {
    **{name: (name,) for name in ("sum", "min", "max", "count", "std")},
    "mean": ("sum", "count"),
    "count_distinct": ("values",),
    "quantile": ("values",),
}
_SENT_ROWS = 1 << 15
# Hashing is given up if, after this many rows, nearly every one of them has had a key of its own.
_TRIAL_ROWS, _NEARLY_ALL = 1 << 18, 0.99
_FULL_AND_UNSHRUNK = 0.8  # The same, once memory is full.
_ROOM_PER_HASHED_KEY = 80  # With more keys than this allows, the hash tables are too crowded.


class _Total(NamedTuple):
    function: str
    column: str | None

    @property
    def label(self) -> str:
        return f"the {self.function} of `{self.column}`"


def _totals_for(measures: Sequence[Measure]) -> list[_Total]:
    wanted = (_Total(part, each.column) for each in measures for part in PARTS[each.function])
    return sorted(dict.fromkeys(wanted), key=lambda total: total.function == "values")


def _accumulator(total: _Total, of_partials: bool) -> Count | Fold | Moments | Values:
    match total.function:
        case "count":
            return Fold("sum", total.label) if of_partials else Count()
        case "std":
            return Moments(total.label)
        case "values":
            return Values()
    return Fold(total.function, total.label)


class _Accumulators:
    def __init__(self, totals: list[_Total], of_partials: bool = False) -> None:
        self._each = [_accumulator(total, of_partials) for total in totals]
        self.present = np.zeros(0, bool)  # For each key number, whether any row has had it.

    @property
    def weight(self) -> int:
        return self.present.nbytes + sum(each.weight for each in self._each)

    @property
    def values_weight(self) -> int:
        return sum(each.weight for each in self._each if isinstance(each, Values))

    def add(self, numbers: Numbers, size: int, columns: Sequence[Column]) -> None:
        self.present = grown(self.present, size)
        numbers = numbers.astype(np.intp, copy=False)
        for each, column in zip(self._each, columns, strict=True):
            each.add(numbers, column, self.present)
        self.present[numbers] = True

    def columns(self, numbers: Numbers) -> list[Column]:
        return [each.column(numbers) for each in self._each]


class PartialAggregator:
    """The map's side."""

    def __init__(self, op: Aggregate, attempt: TaskContext, writer: KeyedWriter) -> None:
        self._attempt, self._writer, self._takes_pairs = attempt, writer, op.by is None
        self._totals = _totals_for(op.measures)
        self._room = 2 * attempt.budget.aggregate_bytes  # For hash tables, and again for totals.
        number_bytes = 1 + 8 * len(self._totals)
        most_numbers = self._room * 3 // 4 // max(9, number_bytes)
        self._numbering = Numbering(most_numbers, self._room // 2)
        self._accumulators = _Accumulators(self._totals)
        self._rows = 0  # In the accumulators.
        self._backoff = Backoff()

    def add_pairs(self, pairs: Pairs) -> None:
        keys, values = pairs.keys, None
        if not pairs.str_keys and only_type(keys) is int:
            keys = column_of(keys)
        if self._totals[0].column is not None:
            values = _values_of(pairs)
        self.add([keys], {PAIR_VALUE: values}, len(keys))

    def add(self, keys: Sequence[Column], values: Mapping[str, Column], count: int) -> None:
        for name in self._attempt.plan.unsure_columns:
            refuse_untyped(self._attempt.plan, name, values[name], self._takes_pairs)
        columns = [None if each.column is None else values[each.column] for each in self._totals]
        self._attempt.counters["COMBINE_INPUT_RECORDS"] += count
        if self._backoff.skips(count):
            alone, numbers = _Accumulators(self._totals), np.arange(count)
            alone.add(numbers, count, columns)
            self._send(keys, alone.columns(numbers), count)
            return
        while (numbered := self._numbering.number(keys, count)) is None:
            self.flush()
        numbering = self._numbering
        self._accumulators.add(numbered, numbering.size, columns)
        self._rows += count
        is_full = numbering.weight + self._accumulators.weight > self._room
        is_full |= numbering.is_hashed and numbering.size > self._room // _ROOM_PER_HASHED_KEY
        share = numbering.size / self._rows if numbering.is_hashed else 0
        if share > (_FULL_AND_UNSHRUNK if is_full else _NEARLY_ALL) and self._rows >= _TRIAL_ROWS:
            self._backoff.pause(self._rows)
        # One key's values are one row of the shuffle, so they must not grow as large as totals may.
        has_many_values = self._accumulators.values_weight > self._attempt.budget.values_bytes
        if is_full or has_many_values or self._backoff.is_paused:
            self.flush()

    def flush(self) -> None:
        present = self._accumulators.present
        step = _SENT_ROWS * max(1, len(present) // max(1, int(np.count_nonzero(present))))
        for start in range(0, len(present), step):
            if count := len(some := present[start : start + step].nonzero()[0] + start):
                self._send(self._numbering.columns(some), self._accumulators.columns(some), count)
        self._numbering, self._accumulators = self._numbering.widened(), _Accumulators(self._totals)
        self._rows = 0

    def _send(self, keys: Sequence[Column], totals: Sequence[Column], count: int) -> None:
        packed: dict[str, Array] = {}
        for number, column in enumerate(totals):
            packed |= pack(f"total{number}", column)
        self._writer.write(keys, packed, count)
        self._attempt.counters["COMBINE_OUTPUT_RECORDS"] += count


def _values_of(pairs: Pairs) -> Column:
    if pairs.objects and type(pairs.objects[0]) not in (int, float):
        return column_of(pairs.objects)
    values = pairs.value_per_key()
    return values if values.type in (pa.int64(), pa.float64()) else column_of(decode(values))


class _Groups(NamedTuple):
    keys: list[Column]
    totals: list[Column]
    size: int
    summaries: Mapping[str, Column] = {}  # The results that need all of a key's values, by name.

    def pick(self, rows: Numbers) -> "_Groups":
        keys, totals = ([pick(each, rows) for each in side] for side in (self.keys, self.totals))
        return _Groups(keys, totals, len(rows))


def final_results(op: Aggregate, attempt: TaskContext, chunks: Iterator[Chunk]) -> Iterator[Any]:
    """The reduce's side. Yields tables, or rows or pairs where values are Python's."""
    output = attempt.stage.output
    widens = bool(output and output.writing.output_format == "parquet")
    attempt.counters.update(REDUCE_INPUT_GROUPS=0, REDUCE_INPUT_RECORDS=0)
    groups = None
    for groups in _merged(op, attempt, chunks):
        attempt.counters["REDUCE_INPUT_GROUPS"] += groups.size
        yield from _results(op, groups, widens)
    if groups is None and op.by == () and attempt.name.number == 0:
        counts = ("count", "count_distinct")
        yield {each.name: 0 if each.function in counts else None for each in op.measures}


def _merged(op: Aggregate, attempt: TaskContext, chunks: Iterator[Chunk]) -> Iterator[_Groups]:
    """Each chunk's last group is held back, since the next chunk may continue it."""
    key_roles, every = (
        list(map(key_role, range(1 if op.by is None else len(op.by)))),
        _totals_for(op.measures),
    )
    totals = [total for total in every if total.function != "values"]
    summaries = [
        Summary(
            [
                m
                for m in op.measures
                if m.column == total.column and PARTS[m.function] == ("values",)
            ],
            attempt,
        )
        for total in every[len(totals) :]
    ]

    def named(results: Iterable[list[Column]]) -> dict[str, Column]:
        pairs = zip(summaries, results, strict=True)
        return {
            m.name: c
            for each, columns in pairs
            for m, c in zip(each.measures, columns, strict=False)
        }

    held = None
    for chunk in chunks:
        source, rows, types = chunk.source, chunk.rows, chunk.column_types
        attempt.counters["REDUCE_INPUT_RECORDS"] += len(rows)
        firsts = rows.take(chunk.starts)
        keys = [unpack(source, firsts, role, types) for role in key_roles]
        partials = [unpack(source, rows, f"total{n}", types) for n in range(len(every))]
        if held and not chunk.continues:
            yield held._replace(summaries=named(each.close() for each in summaries))
            held = None
        lists = zip(summaries, partials[len(totals) :], strict=True)
        completed = named(each.add(column, chunk.starts) for each, column in lists)
        groups = _Groups(keys, partials[: len(totals)], len(firsts))
        if held or len(firsts) < len(rows):
            groups = _added_up(held, groups, np.diff(chunk.starts, append=len(rows)), totals)
        if groups.size > 1:
            keys, sums = ([each[:-1] for each in side] for side in (groups.keys, groups.totals))
            yield _Groups(keys, sums, groups.size - 1, completed)
        held = groups.pick(np.array([groups.size - 1]))
    if held:
        yield held._replace(summaries=named(each.close() for each in summaries))


def _added_up(
    held: _Groups | None, partials: _Groups, sizes: Numbers, totals: list[_Total]
) -> _Groups:
    """`sizes` counts each key's partial totals. `held` is the start of the first key's."""
    accumulators, every = _Accumulators(totals, of_partials=True), np.arange(partials.size)
    keys = partials.keys
    if held:
        accumulators.add(every[:1], partials.size, held.totals)
        keys = [concat([old, new[1:]]) for old, new in zip(held.keys, keys, strict=True)]
    accumulators.add(every.repeat(sizes), partials.size, partials.totals)
    return _Groups(keys, accumulators.columns(every), partials.size)


def _results(op: Aggregate, groups: _Groups, widens: bool) -> Iterator[Any]:
    totals = dict(zip(_totals_for(op.measures), groups.totals, strict=False))
    columns = list(groups.keys)
    for each in op.measures:
        if each.name in groups.summaries:
            columns.append(groups.summaries[each.name])
            continue
        parts = [totals[_Total(part, each.column)] for part in PARTS[each.function]]
        column = _FINISHERS[each.function](*parts) if each.function in _FINISHERS else parts[0]
        columns.append(_widened(column) if widens and each.function == "sum" else column)
    if op.by is None:
        return zip(*map(values_of, columns), strict=True)
    names = (*op.by, *(each.name for each in op.measures))
    if any(isinstance(column, list) for column in columns):
        return map(row_maker(names), *map(values_of, columns))
    return iter([pa.Table.from_arrays(columns, list(names))])


def _mean(sums: Column, counts: Column) -> Column:
    if not isinstance(sums, list) and sums.type in (pa.int64(), pa.float64(), pa.null()):
        return kernel("divide", *(cast(each, pa.float64(), safe=False) for each in (sums, counts)))
    return column_of(list(map(_divide, values_of(sums), values_of(counts))))


def _divide(total: Any, count: int) -> float | timedelta | None:
    if isinstance(total, int | Decimal | Fraction):
        return float(total) / count
    return None if total is None else total / count


def _widened(sums: Column) -> Column:
    """Parquet has no integer beyond 64 bits, so such sums are stored as decimals."""
    values = values_of(sums) if isinstance(sums, list) or sums.type == pa.uint64() else [None]
    if not any(type(value) is int and not -(2**63) <= value < 2**63 for value in values):
        return sums
    decimals = [Decimal(value) if type(value) is int else value for value in values]
    try:
        return convert(to_array(decimals), pa.decimal128(38, 0))
    except CONVERSION_ERRORS:
        return decimals


_FINISHERS: dict[str, Callable[..., Column]] = {"mean": _mean, "std": deviations}
