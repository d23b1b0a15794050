"""Stable sorting of binary keys.

NumPy sorts plain 64-bit integers far faster than anything sorts indices or strings. So each
row's index is packed into the low bits of its integer, which also makes the sort stable.

A batch whose keys' fields are all columns of signed integers, dates or timestamps may leave out
`KEY`, which would be most of its bytes. `with_sort_keys` makes it when it is needed.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from howdah.schema.arrays import (
    GROUP,
    KEY,
    Array,
    Batch,
    Numbers,
    chunk_bounds,
    kernel,
    take,
    to_numpy,
    true_rows,
)
from howdah.schema.keys import column_sort_keys, row_sort_keys, sort_keys
from howdah.shuffle.key_words import Words

RANK = "rank "  # Prefixes the columns of a second key, by which `distinct` picks a group's row.

# A key field's column: its position, "v" if it descends, and "/" if it holds Arrow's own values.
_KEY_FIELD = re.compile(r"key(\d+)(v?)([/:])")
_FEW = 512  # Fewer keys than this are sorted by Arrow's comparison sort.
_RADIX_SORTED = 1 << 16  # NumPy sorts numbers below this by radix, 3x quicker.
_MERGED_RUNS = 8  # Up to this many sorted stretches are merged, rather than sorted afresh.
_SAMPLE = 4096
_TIES_AT_ONCE = 1 << 14  # This many rows fit the cache, and their indices take few bits.


class Order(NamedTuple):
    rows: Numbers
    group_starts: Numbers  # For each sorted position, whether a new key starts there.


class Chunk(NamedTuple):
    """Consecutive rows of a sort. Gathering is costly, so readers take only what they need."""

    source: Batch
    rows: Numbers
    starts: Numbers  # The positions in `rows` where a group starts. Always includes 0.
    column_types: Mapping[str, Any] = {}  # Of every batch in the sort, by name.
    continues: bool = False  # Its first group is the last of the chunk before.

    def gather(self) -> Batch:
        return take(self.source, self.rows)


def group_column(batch: Batch) -> Array:
    return batch[GROUP] if GROUP in batch.schema.names else with_sort_keys(batch)[KEY]


def key_role(position: int, is_descending: bool = False) -> str:
    """Starts the names of the columns that hold one field of the keys, one for each type."""
    return f"key{position}{'v' * is_descending}"


def is_integer_key(column: Array) -> bool:
    tests = pa.types.is_signed_integer, pa.types.is_date32, pa.types.is_timestamp
    return not column.null_count and any(test(column.type) for test in tests)


def integers_of(column: Array) -> Numbers:
    """The values, as int64, of a column that passes `is_integer_key`."""
    stored = np.dtype(f"i{column.type.bit_width // 8}").type
    return to_numpy(column, stored).astype(np.int64, copy=False)


def integer_keys(batch: Batch, prefix: str = "") -> list[tuple[Array, bool]]:
    """Each key field's column and whether it descends, or [] unless each is one integer column."""
    names = [name for name in batch.schema.names if name.startswith(prefix)]
    found = filter(None, (_KEY_FIELD.match(name, len(prefix)) for name in names))
    fields = sorted((int(each[1]), each.string, bool(each[2]), each[3]) for each in found)
    for expected, (position, name, _, mark) in enumerate(fields):
        if position != expected or mark != "/" or not is_integer_key(batch[name]):
            return []
    return [(batch[name], is_descending) for _, name, is_descending, _ in fields]


def with_sort_keys(batch: Batch) -> Batch:
    """Adds `KEY`, and the second key's `RANK + KEY`, where the batch has only integer fields."""
    for prefix in ("", RANK):
        if prefix + KEY not in batch.schema.names and (fields := integer_keys(batch, prefix)):
            keys = [column_sort_keys(each) or sort_keys(each.to_pylist()) for each, _ in fields]
            batch = batch.add_column(0, prefix + KEY, row_sort_keys(keys, [d for _, d in fields]))
    return batch


def with_continuation(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Sets `continues` on the consecutive chunks of one sort."""
    last_key = None
    for chunk in chunks:
        ends = (chunk.source.slice(int(row), 1) for row in chunk.rows[[0, -1]])
        first, last = (group_column(each)[0].as_py() for each in ends)
        yield chunk._replace(continues=first == last_key)
        last_key = last


def sort_batch(batch: Batch, chunk_bytes: int) -> Iterator[Chunk]:
    if GROUP in batch.schema.names:
        rows, group_starts = _order_within_groups(batch[KEY], batch[GROUP])
    else:
        rows, group_starts = order_of_batch(batch)
    for start, end in chunk_bounds(batch, rows, chunk_bytes):
        group_starts[start] = True
        yield Chunk(batch, rows[start:end], group_starts[start:end].nonzero()[0])


def order_of_batch(batch: Batch) -> Order:
    return _order_of_integers(batch) or order_of_keys(batch[KEY])


def ordinals(batch: Batch) -> Numbers:
    """Integers that are in the order of the rows' keys, and equal where those are."""
    if len(fields := integer_keys(batch)) == 1 and not fields[0][1]:
        return integers_of(fields[0][0])
    rows, group_starts = order_of_batch(batch)
    ranks = np.empty(len(rows), np.int64)
    ranks[rows] = group_starts.cumsum()
    return ranks


def already_sorted(batch: Batch) -> Chunk:
    return Chunk(batch, np.arange(batch.num_rows), _group_starts(group_column(batch)).nonzero()[0])


def rows_by_number(numbers: Numbers) -> Numbers:
    """Equals `order_of_numbers(numbers).rows`, but saves the time of finding the groups."""
    if (most := int(numbers.max())) < _RADIX_SORTED:
        return numbers.astype(np.min_scalar_type(most), copy=False).argsort(kind="stable")
    return order_of_numbers(numbers).rows


def order_of_numbers(numbers: Numbers) -> Order:
    """Sorts integers that fit 32 unsigned bits."""
    if (most := int(numbers.max())) < _RADIX_SORTED:
        short = numbers.astype(np.min_scalar_type(most))
        rows = short.argsort(kind="stable")
        return Order(rows, _changes(short.take(rows)))
    high = numbers.astype(np.uint64)
    high <<= np.uint64(32)
    return _order_of_high_bits(high, 32)


def order_of_keys(keys: Array) -> Order:
    if len(keys) < _FEW:
        return _order_by_comparing(keys)
    sample = take(keys, np.arange(0, len(keys), max(1, len(keys) // _SAMPLE)))
    if len(kernel("unique", sample)) > 0.75 * len(sample):
        return _order_by_prefix(keys, Words(keys).prefixes())
    return order_of_numbers(_ranks(keys))


def _order_of_integers(batch: Batch) -> Order | None:
    """Sorts by the key's integer fields, which is quicker than by `KEY`. None if it has none."""
    if not (columns := integer_keys(batch)):
        return None
    prefixes, spare = np.zeros(batch.num_rows, np.uint64), 64
    for column, is_descending in columns:
        values = ~integers_of(column) if is_descending else integers_of(column)
        least = int(values.min())
        spare -= (bits := (int(values.max()) - least).bit_length())
        if bits and spare + bits > 0:
            offsets = (values - least).view(np.uint64)
            prefixes |= offsets << np.uint64(spare) if spare >= 0 else offsets >> np.uint64(-spare)
    row_bits = batch.num_rows.bit_length()
    if spare >= row_bits:
        return _order_of_high_bits(prefixes, row_bits)
    if spare >= 0:
        return _order_of_words(prefixes)
    return _order_by_prefix(with_sort_keys(batch)[KEY], prefixes)


def _order_of_words(words: Numbers) -> Order:
    """For keys that take all 64 bits: sorts by the high ones, and then the rows that tie."""
    row_bits = len(words).bit_length()
    rows, group_starts = _order_of_high_bits(words & ~np.uint64((1 << row_bits) - 1), row_bits)
    if len(places := _tied_places(group_starts)):
        tied_rows = rows.take(places)
        tied = words.take(tied_rows)
        order = tied.argsort(kind="stable")
        rows[places], group_starts[places] = tied_rows.take(order), _changes(tied.take(order))
    return Order(rows, group_starts)


def _tied_places(group_starts: Numbers) -> Numbers:
    tied = ~group_starts
    tied[:-1] |= tied[1:]
    return tied.nonzero()[0]


def _order_of_high_bits(numbers: Numbers, low_bits: int) -> Order:
    """Overwrites `numbers`, whose low bits must be zero."""
    numbers |= np.arange(len(numbers), dtype=np.uint32)
    # The stable sort merges stretches that are in order, as a map's totals often are.
    descents = np.count_nonzero(numbers[1:] < numbers[:-1])
    numbers.sort(kind="stable" if descents < _MERGED_RUNS else None)
    rows = numbers.astype(np.uint32)
    rows &= np.uint32((1 << low_bits) - 1)
    numbers >>= np.uint64(low_bits)
    return Order(rows.view(np.int32), _changes(numbers))


def _changes(numbers: Numbers) -> Numbers:
    changes = np.ones(len(numbers), bool)
    np.not_equal(numbers[1:], numbers[:-1], out=changes[1:])
    return changes


def _group_starts(sorted_keys: Array) -> Numbers:
    group_starts = np.zeros(len(sorted_keys), bool)
    group_starts[0] = True
    group_starts[1:][true_rows(kernel("not_equal", sorted_keys[1:], sorted_keys[:-1]))] = True
    return group_starts


def _order_by_comparing(keys: Array) -> Order:
    rows = to_numpy(kernel("array_sort_indices", keys), np.int64)
    return Order(rows, _group_starts(take(keys, rows)))


def _ranks(keys: Array) -> Numbers:
    """Each key's rank among the distinct keys, which are the only ones compared."""
    coded = kernel("dictionary_encode", keys)
    distinct = coded.dictionary
    ranks = np.empty(len(distinct), np.uint32)
    rows, _ = _order_by_prefix(distinct, Words(distinct).prefixes())
    ranks[rows] = np.arange(len(rows))
    return ranks.take(to_numpy(coded.indices, np.int32))


def _order_by_prefix(keys: Array, prefixes: Numbers, depth: int = 0) -> Order:
    """Sorts by `prefixes`, which are in the order of their keys, and then breaks the ties.

    Keys that tie are known to share `depth` bytes.
    """
    row_bits = len(keys).bit_length()
    prefixes &= ~np.uint64((1 << row_bits) - 1)
    rows, group_starts = _order_of_high_bits(prefixes, row_bits)
    del prefixes
    start = 0
    while start < len(rows):
        following = group_starts[start + _TIES_AT_ONCE :]
        end = start + _TIES_AT_ONCE + int(following.argmax()) if following.any() else len(rows)
        _break_ties(keys, Order(rows[start:end], group_starts[start:end]), depth)
        start = end
    return Order(rows, group_starts)


def _break_ties(keys: Array, order: Order, depth: int) -> None:
    """Sorts, in place, each run of tied rows that holds more than one key."""
    rows, group_starts = order
    if not len(places := _tied_places(group_starts)):
        return
    keys, heads = take(keys, rows[places]), group_starts[places]
    runs = np.cumsum(heads)
    is_mixed = np.zeros(runs[-1] + 1, bool)
    is_mixed[runs[_group_starts(keys) > heads]] = True
    mixed = is_mixed[runs].nonzero()[0]
    if not len(mixed):
        return
    places = places[mixed]
    resorted = _order_of_runs(take(keys, mixed), heads[mixed], depth)
    rows[places], group_starts[places] = rows[places[resorted.rows]], resorted.group_starts


def _order_of_runs(keys: Array, group_starts: Numbers, depth: int) -> Order:
    """For keys in ascending runs, which start at `group_starts` and each share `depth` bytes."""
    if len(keys) < _FEW:
        return _order_by_comparing(keys)
    bits, depth = Words(keys).differences(group_starts, depth)
    if bits is None:
        return _order_by_comparing(keys)
    return _order_by_prefix(keys, _ranked(np.cumsum(group_starts) - 1, bits), depth)


def _ranked(ranks: Numbers, prefixes: Numbers) -> Numbers:
    """Overwrites the prefixes with ones that sort by rank first."""
    rank_bits = np.uint64(int(ranks.max()).bit_length() or 1)
    prefixes >>= rank_bits
    prefixes |= ranks.astype(np.uint64) << (np.uint64(64) - rank_bits)
    return prefixes


def _order_within_groups(keys: Array, groups: Array) -> Order:
    """`groups` holds a prefix of each key, and `group_starts` marks where that changes."""
    ranks = _ranks(groups)
    rows, _ = _order_by_prefix(keys, _ranked(ranks, Words(keys, after=groups).prefixes()))
    return Order(rows, _changes(ranks.take(rows)))


def first_rows(keys: Array) -> Numbers:
    """Where each distinct key first appears."""
    return first_of_each(to_numpy(kernel("dictionary_encode", keys).indices, np.int32))


def first_of_each(codes: Numbers) -> Numbers:
    """Where each code first appears, given that they are numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
