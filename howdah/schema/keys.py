"""Keys as bytes that sort as the keys do, and that are equal exactly when the keys are.

Each key starts with a tag for its kind. Text is escaped so that all its bytes are above the tags,
and so needs no terminator: whatever follows it, in a tuple or a secondary sort, starts with a tag.
`sort_key` defines the encoding, and `sort_keys` gives the same bytes a column at a time.
"""

import dataclasses
import math
import re
import reprlib
import struct
import sys
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from functools import lru_cache
from itertools import repeat, zip_longest
from operator import floordiv, sub
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from howdah.graph.errors import DataError
from howdah.schema.arrays import (
    VARIABLE_WIDTH,
    Array,
    Numbers,
    cast,
    fixed_width,
    from_bytes,
    from_numpy,
    from_offsets,
    join_rows,
    kernel,
    offsets_and_data,
    packed,
    take,
    to_numpy,
)
from howdah.schema.values import (
    NUMPY_SCALARS,
    decode,
    encode,
    fields_of,
    only_type,
    regroup,
    shape_of,
)

_END, _NONE, _NUMBER, _STR, _BYTES, _OTHER, _TUPLE, _ESCAPE = (bytes([tag]) for tag in range(8))
# The byte after `_OTHER`. Python orders times only within each of the first six kinds.
_DATE, _NAIVE_DATETIME, _AWARE_DATETIME, _NAIVE_TIME, _AWARE_TIME, _DURATION = range(6)
_UUID, _ENUM, _DATACLASS = (bytes([kind]) for kind in range(6, 9))
_STR_TAG = _STR.decode()
_LOW_BYTE = re.compile(rb"[\x00-\x07]")
_SIGN = 1 << 63
_NO_REST = 0x8000
_NUMBER_LAYOUT = np.dtype([("tag", "u1"), ("nearest", ">u8"), ("rest", ">u2")])
_INSTANT_LAYOUT = np.dtype(
    [("tag", "u1"), ("kind", "u1"), ("high", ">u2"), ("middle", ">u4"), ("low", ">u4")]
)
_MOST_WHOLE_DIGITS = 10_000  # Turning a Decimal into an int takes quadratic time.
_DIGITS = bytes.maketrans(bytes(range(10)), b"0123456789")
_INVERTED = bytes(range(255, -1, -1))
_ATTOSECONDS = {
    **{unit: 1000**power for power, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])},
    **{unit: n * 10**18 for unit, n in {"m": 60, "h": 3600, "D": 86_400, "W": 604_800}.items()},
}
_NATIVE = frozenset({str, int, bytes, bool, float, Decimal, date, type(None)})
_KINDS = (
    "None, bool, int, float, Decimal, str, bytes, a date or time, a UUID, an Enum, "
    "or a tuple or frozen dataclass of those"
)


class Unsortable(DataError):
    """A key, or a value under `sort_values`, that has no place in the order."""


class GroupedNaN(float):
    """NaN in a `group_by` column. As in SQL, all are one key, which sorts after infinity."""


def sort_key(key: Any, as_value: bool = False) -> bytes:
    """With `as_value`, this is for `sort_values`, under which a list sorts as a tuple does."""
    try:
        return _encode(key, (tuple, list) if as_value else tuple)
    except Unsortable as error:
        subject = "`sort_values` cannot order the value" if as_value else "Cannot use the key"
        raise Unsortable(f"{subject} {reprlib.repr(key)}: {error}.") from None


def ordering_key(key: Any, in_tuple: bool = False) -> bytes:
    """For `sort` and `top`, under which a list sorts as a tuple does."""
    try:
        return _encode((key,) if in_tuple else key, (tuple, list))
    except Unsortable as error:
        raise Unsortable(f"Cannot sort by {reprlib.repr(key)}: {error}.") from None


def compares_as_key(value: Any) -> bool:
    """Whether Python's own `==` and `<`, where they apply, agree with the order of keys."""
    if type(value) is tuple:
        return all(map(compares_as_key, value))
    return type(value) in _NATIVE and value == value


def hashable(key: Any) -> Any:
    """A value that a dict takes for equal exactly when the shuffle takes the keys for equal."""
    if isinstance(key, tuple):
        return tuple(map(hashable, key))
    if compares_as_key(key):
        return key
    data = sort_key(key)
    if isinstance(key, np.generic) and data[:1] != _OTHER:
        return key.item()
    plain = next(
        (kind for kind in (str, bytes, int, float, Decimal) if isinstance(key, kind)), None
    )
    if plain:  # A subclass, such as an IntEnum, may hash or compare in a way of its own.
        return str.__str__(key) if plain is str else plain(key)
    if data[:2] == _OTHER + bytes([_DATE]):
        return date.fromordinal(key.toordinal())
    return _Encoded((data,))


class _Encoded(frozenset[bytes]):
    """No key is a set, so this equals none."""


def kind_of(key: Any) -> str:
    """The same for keys that could be equal. Empty for a null, which says nothing of the others."""
    if isinstance(key, tuple):
        return f"({','.join(kinds)})" if all(kinds := list(map(kind_of, key))) else ""
    data = sort_key(key)
    return "" if key is None else data[: 2 if data[:1] == _OTHER else 1].hex()


def _encode(key: Any, sequences: type | tuple[type, ...]) -> bytes:
    if isinstance(key, str):
        return _STR + _escape(key.encode(errors="surrogatepass"))
    if isinstance(key, int | float):
        return _NUMBER + _number(key)
    if isinstance(key, sequences):
        items: Any = key
        return b"".join([_TUPLE, *[_encode(item, sequences) for item in items], _END])
    if key is None:
        return _NONE
    if isinstance(key, bytes):
        return _BYTES + _escape(key)
    if isinstance(key, date | time | timedelta):
        return _OTHER + _moment(key)
    if isinstance(key, np.datetime64 | np.timedelta64):  # The second is also an `np.integer`.
        return _OTHER + _numpy_moment(key)
    if isinstance(key, np.bool_ | np.integer | np.float32 | np.float16):
        return _encode(key.item(), sequences)
    if isinstance(key, Decimal):
        return _NUMBER + _decimal(key)
    if isinstance(key, UUID):
        return _OTHER + _UUID + key.bytes
    if isinstance(key, Enum):
        return _OTHER + _ENUM + _member(key)
    if dataclasses.is_dataclass(kind := type(key)):
        prefix, names = _dataclass_layout(kind)
        return prefix + _encode(tuple(getattr(key, name) for name in names), sequences)
    raise Unsortable(f"it must be {_KINDS}, not {type(key).__name__}")


def _escape(data: bytes) -> bytes:
    return _LOW_BYTE.sub(lambda low: _ESCAPE + bytes([low[0][0] + 8]), data)


def _number(number: int | float) -> bytes:
    """The nearest float, then the difference between an int and that float."""
    if isinstance(number, float):
        if type(number) is GroupedNaN:
            return _float_and_rest(math.nan, 0)
        if math.isnan(number):
            raise Unsortable("NaN is not equal to itself")
        nearest, rest = number + 0.0, 0  # Adding zero turns -0.0 into 0.0.
    else:
        nearest = _nearest_float(number)
        rest = number - int(nearest)
    return _float_and_rest(nearest, rest)


def _nearest_float(number: int | float) -> float:
    return float(max(-sys.float_info.max, min(number, sys.float_info.max))) + 0.0


def _float_and_rest(nearest: float, rest: int) -> bytes:
    bits = int.from_bytes(struct.pack(">d", nearest))
    head = (bits ^ (2 * _SIGN - 1 if bits & _SIGN else _SIGN)).to_bytes(8)
    if abs(rest) < _NO_REST - 1:
        return head + (_NO_REST + rest).to_bytes(2)
    size = rest.bit_length() // 8 + 1
    if rest > 0:
        return head + b"\xff\xff" + size.to_bytes(4) + rest.to_bytes(size)
    return head + b"\0\0" + (-size).to_bytes(4, signed=True) + rest.to_bytes(size, signed=True)


def _decimal(number: Decimal) -> bytes:
    """The bytes of the int or float that it equals, if there is one.

    Otherwise, bytes that sort just below it among ints and floats, then its exponent and digits.
    Those start above every tag, as text does, so they sort after whatever follows a shorter key.
    """
    if not number.is_finite():
        return _number(math.nan if number.is_nan() else float(number))
    if number and number.adjusted() >= _MOST_WHOLE_DIGITS:
        raise Unsortable(f"it has over {_MOST_WHOLE_DIGITS:,} digits before the point")
    if (floor := math.floor(number)) == number:
        return _number(floor)
    nearest = _nearest_float(float(number))
    if (exact := Decimal.from_float(nearest)) == number:
        return _number(nearest)
    rest = floor - int(nearest) if nearest.is_integer() else -(number < exact)
    digits = bytes(number.as_tuple().digits).translate(_DIGITS).rstrip(b"0")
    magnitude = (number.adjusted() + _SIGN).to_bytes(8) + digits
    if number < 0:
        magnitude = (magnitude + _END).translate(_INVERTED)
    return _float_and_rest(nearest, rest) + b"." + magnitude


def _class_name(kind: type) -> bytes:
    return _encode((kind.__qualname__, kind.__module__), tuple)


@lru_cache(4096)
def _member(member: Enum) -> bytes:
    """Its class, then its position there. Combined flags have no position, so flags go by value."""
    kind = type(member)
    position = member.value if isinstance(member, Flag) else list(kind).index(member)
    return _class_name(kind) + _encode((position, member.name), tuple)


@lru_cache(256)
def _dataclass_layout(kind: Any) -> tuple[bytes, tuple[str, ...]]:
    """The bytes that start each key of this class, and the fields that `==` compares."""
    options, name = kind.__dataclass_params__, kind.__name__
    if not (options.frozen and options.eq):
        raise Unsortable(f"{name} must be declared with `@dataclass(frozen=True)` and keep `eq`")
    # `dataclasses` compiles the methods that it writes inside a function of this name.
    if not kind.__eq__.__code__.co_qualname.startswith("__create_fn__"):
        raise Unsortable(f"{name} has its own `__eq__`, so use a tuple of what that compares")
    names = tuple(field.name for field in dataclasses.fields(kind) if field.compare)
    return _OTHER + _DATACLASS + _class_name(kind), names


def _moment(key: date | time | timedelta) -> bytes:
    """The kind of date or time, then the nanoseconds since that kind's origin."""
    if key != key:
        raise Unsortable(f"{key!r} is not equal to itself")
    if isinstance(key, datetime):
        aware = key.utcoffset() is not None
        kind = _AWARE_DATETIME if aware else _NAIVE_DATETIME
        span = key - datetime(1970, 1, 1, tzinfo=UTC if aware else None)
    elif isinstance(key, date):
        kind, span = _DATE, timedelta(key.toordinal())
    elif isinstance(key, time):
        offset = key.utcoffset()
        span = timedelta(0, key.second, key.microsecond, 0, key.minute, key.hour)
        kind, span = (_NAIVE_TIME, span) if offset is None else (_AWARE_TIME, span - offset)
    else:
        kind, span = _DURATION, key
    microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    # pandas' classes and Howdah's own have these attributes.
    rest = getattr(span, "nanoseconds", 0) or getattr(key, "nanosecond", 0)
    nanoseconds = microseconds * 1000 + rest
    return _instant(kind, nanoseconds)


def _numpy_moment(key: Any) -> bytes:
    """As a naive datetime or a timedelta whatever its unit, since NumPy compares across units."""
    if np.isnat(key):
        raise Unsortable("NaT is not equal to itself")
    is_span = isinstance(key, np.timedelta64)
    if np.datetime_data(key.dtype)[0] not in _ATTOSECONDS:  # Months and years vary in length.
        if is_span:
            raise Unsortable("its unit must be of a fixed length, from nanoseconds to weeks")
        key = key.astype("datetime64[D]")
    unit, multiple = np.datetime_data(key.dtype)
    nanoseconds, finer = divmod(int(key.astype(np.int64)) * multiple * _ATTOSECONDS[unit], 10**9)
    if finer or abs(nanoseconds) >= 1 << 79:
        raise Unsortable("it must be whole nanoseconds, within 19 million years of 1970")
    return _instant(_DURATION if is_span else _NAIVE_DATETIME, nanoseconds)


def _instant(kind: int, nanoseconds: int) -> bytes:
    return bytes([kind]) + (nanoseconds + (1 << 79)).to_bytes(10)


def plain_keys(keys: Sequence[Any]) -> Array | None:
    """The sort keys, if all are strings or all are tuples of strings, and none needs escaping."""
    try:
        if type(keys[0]) is tuple and only_type(keys) is tuple:
            head, tail, tags = _TUPLE + _STR, _END, 2 * len(keys) + sum(map(len, keys))
            text = (tail + head).decode().join(map(_STR_TAG.join, keys))
        else:
            head, tail, tags, text = _STR, b"", len(keys), _STR_TAG.join(keys)
    except TypeError:
        return None
    data = np.frombuffer(head + text.encode(errors="surrogatepass") + tail + head[:1], np.uint8)
    low = (data <= _ESCAPE[0]).nonzero()[0]
    if len(low) != tags + 1:
        return None
    return from_offsets(low[data[low] == head[0]] if tail else low, data, pa.binary())


def decode_plain(column: Array) -> list[Any]:
    """Reverses `plain_keys`, for rows from any number of calls."""
    offsets, data = offsets_and_data(column)
    is_text = data[offsets[:-1]] == _STR[0]
    data = data[offsets[0] : offsets[-1]]
    if is_text.all():
        return str(data[1:].data, errors="surrogatepass").split(_STR_TAG)
    if is_text.any():
        texts = iter(decode_plain(take(column, is_text.nonzero()[0])))
        tuples = iter(decode_plain(take(column, (~is_text).nonzero()[0])))
        return [next(texts if text else tuples) for text in is_text.tolist()]
    inside = data[(data != _TUPLE[0]) & (data != _END[0])]
    items = str(inside[1:].data, errors="surrogatepass").split(_STR_TAG)
    return regroup(items, np.searchsorted((data == _STR[0]).nonzero()[0], offsets[1:] - offsets[0]))


def sort_keys(keys: Sequence[Any], as_value: bool = False) -> Array:
    if (column := plain_keys(keys)) is not None:
        return column
    kind = only_type(keys)
    if kind is int or kind is float:
        column = _numbers(encode(keys, kind))
    elif kind is bytes:
        column = join_rows(_BYTES, _escaped(from_bytes(keys)))
    elif kind is date:
        column = _instants(_DATE, packed(map(date.toordinal, keys), len(keys), "q") * 86_400, "s")
    elif kind is datetime:
        column = _datetimes(keys)
    elif kind in NUMPY_SCALARS:
        column = _numbers(encode(np.array(keys, kind).tolist()))
    elif kind is tuple and (fields := fields_of(keys)):
        column = tuple_sort_keys([sort_keys(field, as_value) for field in fields])
    return from_bytes([sort_key(key, as_value) for key in keys]) if column is None else column


def value_sort_keys(values: Array) -> Array:
    """The sort keys of encoded values. Numbers, and tuples and lists of them, stay in columns."""
    shape = shape_of(values) if pa.types.is_struct(values.type) else None
    if shape and issubclass(shape.kind, tuple | list) and not shape.pickled:
        return tuple_sort_keys(list(map(value_sort_keys, values.flatten())))
    column = _numbers(values)
    return sort_keys(decode(values), as_value=True) if column is None else column


def column_sort_keys(column: Array) -> Array | None:
    """The sort keys of a column's values, or None if they must be made one by one."""
    kind = column.type
    if column.null_count:
        present = column_sort_keys(column.drop_null()) if column.null_count < len(column) else None
        if present is None:
            return None
        absent = from_bytes([_NONE]).take(from_numpy(np.zeros(len(column), np.int32)))
        return kernel("replace_with_mask", absent, column.is_valid(), present)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        too_large = kind == pa.uint64() and to_numpy(column, np.int64).min() < 0
        return None if too_large else _numbers(cast(column, pa.int64()))
    if pa.types.is_floating(kind):
        return _numbers(cast(column, pa.float64()))
    if pa.types.is_date32(kind):
        days = to_numpy(column, np.int32).astype(np.int64) + date(1970, 1, 1).toordinal()
        return _instants(_DATE, days * 86_400, "s")
    if pa.types.is_timestamp(kind):
        tag = _AWARE_DATETIME if kind.tz else _NAIVE_DATETIME
        return _instants(tag, to_numpy(column, np.int64), kind.unit)
    if is_plain_text(column):
        is_text = kind in (pa.string(), pa.large_string())
        return join_rows(_STR if is_text else _BYTES, cast(column, pa.binary()))
    return None


def is_plain_text(column: Array) -> bool:
    """Whether it holds text or bytes with no null, and no byte that a sort key would escape."""
    if column.type not in VARIABLE_WIDTH or column.null_count:
        return False
    offsets, data = offsets_and_data(column)
    return bool(data[offsets[0] : offsets[-1]].min(initial=255) > _ESCAPE[0])


def tuple_sort_keys(fields: Sequence[Array]) -> Array:
    """Joins the sort keys of each position of some tuples."""
    return join_rows(_TUPLE, *fields, _END)


def row_sort_keys(fields: Sequence[Array], descending: Sequence[bool] = ()) -> Array:
    """Joins the sort keys of a row's columns. One column's value is its own key."""
    fields = [reversed_keys(f) if d else f for f, d in zip_longest(fields, descending)]
    return fields[0] if len(fields) == 1 else tuple_sort_keys(fields)


def reversed_key(key: Any) -> bytes:
    """Sorts in the opposite order. It has a tag and an end, so that no key starts another."""
    return _TUPLE + (ordering_key(key) + _END).translate(_INVERTED)


def reversed_keys(keys: Array) -> Array:
    """`reversed_key` for a column of sort keys."""
    offsets, data = offsets_and_data(join_rows(bytes([255 - _TUPLE[0]]), keys, _END))
    return from_offsets(offsets, np.invert(data), pa.binary())


def _escaped(column: Array) -> Array:
    """`_escape` for a column."""
    offsets, data = offsets_and_data(column)
    low = (data <= _ESCAPE[0]).nonzero()[0]
    data = np.insert(data, low, _ESCAPE[0])
    data[low + np.arange(1, len(low) + 1)] += 8
    return from_offsets(offsets + np.searchsorted(low, offsets), data, pa.binary())


def _datetimes(keys: Sequence[datetime]) -> Array | None:
    """None if some are naive and some are not."""
    aware = keys[0].utcoffset() is not None
    spans = map(sub, keys, repeat(datetime(1970, 1, 1, tzinfo=UTC if aware else None)))
    try:
        ticks = packed(map(floordiv, spans, repeat(timedelta.resolution)), len(keys), "q")
    except TypeError:
        return None
    return _instants(_AWARE_DATETIME if aware else _NAIVE_DATETIME, ticks, "us")


def _instants(kind: int, ticks: Numbers, unit: str) -> Array:
    """`_instant` for a column. Nanoseconds take 80 bits, so they are multiplied in two halves."""
    scale = _ATTOSECONDS[unit] // 10**9
    low = (ticks & 0xFFFF_FFFF) * scale
    high = (ticks >> 32) * scale + (low >> 32) + (1 << 47)
    rows = np.empty(len(ticks), _INSTANT_LAYOUT)
    rows["tag"], rows["kind"] = _OTHER[0], kind
    rows["high"], rows["middle"], rows["low"] = high >> 32, high, low
    return fixed_width(rows)


def _numbers(keys: Array) -> Array | None:
    """None unless all are floats but NaN, or all are ints that fit 64 bits as floats too."""
    rest: Numbers | int = 0
    if keys.type == pa.float64():
        nearest = to_numpy(keys, np.float64) + 0.0
        if np.isnan(nearest).any():
            return None
    elif keys.type == pa.int64():
        exact = to_numpy(keys, np.int64)
        nearest = exact.astype(np.float64)
        if nearest.max() >= _SIGN:
            return None
        rest = exact - nearest.astype(np.int64)
    else:
        return None
    bits = nearest.view(np.int64)
    rows = np.empty(len(keys), _NUMBER_LAYOUT)
    rows["tag"] = _NUMBER[0]
    rows["nearest"] = (bits ^ ((bits >> 63) | -_SIGN)).view(np.uint64)
    rows["rest"] = _NO_REST + rest
    return fixed_width(rows)
