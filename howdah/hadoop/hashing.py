"""Hadoop's partitioners, bit for bit."""

import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from howdah.hadoop.fields import select
from howdah.hadoop.keyspec import KeySpec
from howdah.hadoop.lines import Spans, bytes_of, split_lines
from howdah.schema.arrays import Array, Numbers, join_rows, offsets_and_data, to_numpy

_WINDOW_BITS = 15
_WINDOW = 1 << _WINDOW_BITS
_MODULUS = 1 << 32
_INVERSE = pow(31, -1, _MODULUS)
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")  # One bad character to Java, not three.


def by_text_hash(keys: Array, reducers: int) -> Numbers:
    """The default partitioner."""
    return _partitions(_hash_bytes(keys, np.uint32(1)), reducers)


def by_long_hash(keys: Array, reducers: int) -> Numbers:
    """The default partitioner, for keys that are byte offsets."""
    offsets = to_numpy(keys.view(pa.string()).cast(pa.int64()), np.int64)
    return _partitions(offsets ^ (offsets >> 32), reducers)


def by_key_fields(
    keys: Array, specs: Sequence[KeySpec], separator: bytes, reducers: int
) -> Numbers:
    """The KeyFieldBasedPartitioner, which sees each key as a Java string."""
    data = _SURROGATE.sub(b"\xff", bytes_of(join_rows(keys, b"\n")))
    text = data.decode(errors="replace")
    hashes = np.zeros(len(keys), np.uint32)
    if specs:
        for column, _ in select(Spans.of(split_lines(text.encode()), less=1), specs, separator):
            hashes = _hash_bytes(column, hashes)
    else:
        units = np.frombuffer(text.encode("utf-16-le"), "<u2")
        ends = np.flatnonzero(units == 10)
        offsets = np.append(0, ends - np.arange(len(ends)))
        hashes = _hash(units[units != 10], offsets, hashes)
    return _partitions(hashes, reducers)


def _partitions(hashes: Numbers, reducers: int) -> Numbers:
    return ((hashes & 0x7FFFFFFF) % reducers).astype(np.int64)


def _hash_bytes(column: Array, initial: Numbers | np.uint32) -> Numbers:
    offsets, data = offsets_and_data(column)
    return _hash(data.view(np.int8), offsets.astype(np.int64), initial)


def _hash(units: Numbers, offsets: Numbers, initial: Numbers | np.uint32) -> Numbers:
    """`h = 31 * h + unit` over each row, in 32 bits.

    31 has an inverse in that arithmetic. So with `sums[i]` the sum of `units[j] / 31 ** (j + 1)`
    for all j below i, a row's hash is `(sums[end] - sums[start]) * 31 ** end`, whatever its length.
    """
    sums, total = np.zeros(len(offsets), np.uint32), np.uint32(0)
    for start in range(0, int(offsets[-1]), _WINDOW):
        terms = units[start : start + _WINDOW].astype(np.uint32)
        terms *= _powers(_INVERSE, _WINDOW)[: len(terms)]
        terms *= np.uint32(pow(_INVERSE, start + 1, _MODULUS))
        np.cumsum(terms, out=terms)
        terms += total
        first, last = np.searchsorted(offsets, [start, start + _WINDOW], "right")
        sums[first:last] = terms[offsets[first:last] - (start + 1)]
        total = terms[-1]
    hashes: Numbers = np.diff(sums) * _power(offsets[1:]) + initial * _power(np.diff(offsets))
    return hashes


def _power(exponents: Numbers) -> Numbers:
    """`31 ** exponents` in 32 bits, for exponents below 2**31."""
    high = _powers(pow(31, _WINDOW, _MODULUS), 2 * _WINDOW)[exponents >> _WINDOW_BITS]
    powers: Numbers = high * _powers(31, _WINDOW)[exponents & (_WINDOW - 1)]
    return powers


@functools.cache
def _powers(base: int, count: int) -> Numbers:
    factors = np.full(count, base, np.uint32)
    factors[0] = 1
    return np.cumprod(factors, dtype=np.uint32)
