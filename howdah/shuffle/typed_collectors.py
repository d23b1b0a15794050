"""The engine's only loops over single pairs: one collecting loop for each kind of value.

An immutable key or value may wait in a list. Any other is copied before the user's function runs
again, and each loop does the least work that tells the two apart. A loop adds to a `PendingBatch`
until the results end, the batch is full, or a result does not match the loop's kind of value.

The loops are generated from one template. With the checks written out for the types at hand, a
loop takes half the time of one that walks over each key's and value's items.
"""

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from itertools import islice, starmap
from operator import countOf
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from howdah.schema import values as codec
from howdah.schema.arrays import Array
from howdah.schema.values import FIXED_SIZE, IMMUTABLE, TEXTS, flat_size

_FIXED_SIZE_KEYS: frozenset[type] = FIXED_SIZE | {time, timedelta, UUID}
_MAY_BE_NAN = (float, Decimal, np.floating, np.datetime64, np.timedelta64)
_DECIMAL_BYTES = Decimal().__sizeof__()  # One with many digits takes more.
_LARGEST_SHARED = 72
OBJECT_BYTES = 56
_SMALL_BYTES = 256  # Larger keys and values are added up. The collector samples the smaller ones.
_PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


class PendingBatch(NamedTuple):
    """The pairs of one batch, while they are being collected."""

    keys: list[Any]
    key_types: set[type]  # Those seen so far. A first key that is a tuple of str counts as str.
    values: list[Any]
    unmatched: list[Any]  # The result that stopped the loop, if one did.
    room: int  # In bytes.
    check_key: Callable[[Any], object]  # Raises for a bad key, while its record can be named.


Pair = tuple[Any, Any]
Kind = type | codec.Shape  # The exact type of a scalar or text, or the shape of a NumPy array.
Strides = Iterator[Iterable[Any]]  # The results, a stretch at a time.
Encode = Callable[[], Array]
# Takes the results, the first pair among them, and the batch to fill. Returns a function that
# encodes the batch's values, or None, having drawn nothing, if the first value is of another kind.
TypedCollector = Callable[[Strides, Pair, PendingBatch], Encode | None]

_LOOP = """
def loop(strides, model, keys, key_types, values, unmatched, room, check_key):
    type_of, pair, text, length = type, tuple, str, len
    for stride in strides:
        for result in stride:
            if result.__class__ is not pair:
                break
            try:
                key, value = result
                {check}
            except ValueError:
                break
            {keep}
            if {key_is_small} and {value_is_small}:
                keys.append(key)
                continue
            key, key_size = snapshot(key, check_key)
            keys.append(key)
            if type_of(key) not in key_types:
                check_key(key)
                key_types.add(type_of(key))
            if (room := room - key_size - ({size})) < 0:
                return
        else:
            continue
        unmatched.append(result)
        return
"""


def _loop(key: Any, check: Sequence[str], keep: str = "", size: str = "") -> Callable[..., None]:
    """A loop that is quickest for keys like `key`. The other arguments are source code.

    The lines of `check` break if the value does not match, `keep` stores the value, and `size` is
    its size in bytes.
    """
    source = _LOOP.format(
        check="\n                ".join(check),
        keep=keep,
        key_is_small=_small_key_test(key),
        value_is_small=f"{size} <= {_SMALL_BYTES}" if size else "True",
        size=size or 0,
    )
    return _compile(source)


@lru_cache(256)
def _compile(source: str) -> Callable[..., None]:
    names: dict[str, Any] = {kind.__name__: kind for kind in (*_FIXED_SIZE_KEYS, Decimal)}
    names.update(snapshot=_snapshot, flat_size=flat_size, dumps=codec.dumps, countOf=countOf)
    names.update(ndarray=np.ndarray, dtypes={each.str: each for each in map(np.dtype, "?bBhiIlfd")})
    exec(compile(source, f"{__file__} (generated)", "exec"), names)
    loop: Callable[..., None] = names["loop"]
    return loop


def _small_key_test(model: Any) -> str:
    """Source that is true if `key` has the types of `model`, and is small and immutable."""
    tests, items = [], {"key": type(model)}
    if type(model) is tuple and len(model) <= codec.WIDEST_TUPLE:
        tests = [f"key.__class__ is pair and length(key) == {len(model)}"]
        items = {f"key[{position}]": type(item) for position, item in enumerate(model)}
    if not (IMMUTABLE | _FIXED_SIZE_KEYS).issuperset(items.values()):
        return "False"
    for item, kind in items.items():
        tests.append(f"{item}.__class__ is {'text' if kind is str else kind.__name__}")
        tests += [f"{item} == {item}"] if issubclass(kind, _MAY_BE_NAN) else []
    if size := _size_source(items):
        tests.append(f"{size} <= {_SMALL_BYTES}")
    return " and ".join(tests)


def _size_source(items: Mapping[str, Kind]) -> str:
    """Source for the bytes in those of the named items whose size can vary."""
    sizes = [f"length({item})" for item, kind in items.items() if kind in TEXTS]
    sizes += [
        f"{item}.__sizeof__() - {_DECIMAL_BYTES}" for item, kind in items.items() if kind is Decimal
    ]
    sizes += [f"{item}.nbytes" for item, kind in items.items() if isinstance(kind, codec.Shape)]
    if bits := [f"{item}.bit_length()" for item, kind in items.items() if kind is int]:
        sizes.append(f"({' + '.join(bits)}) // 8")
    return " + ".join(sizes)


def _kind_of(item: Any) -> Kind | None:
    if type(item) in IMMUTABLE:
        return type(item)
    if type(item) is not np.ndarray or item.dtype.kind not in "biufc" or item.dtype.metadata:
        return None
    is_plain = item.ndim and item.size and item.flags.c_contiguous
    return codec.Shape(np.ndarray, layout=(item.dtype.str, *item.shape)) if is_plain else None


def _mismatch_source(item: str, kind: Kind) -> str:
    if isinstance(kind, type):
        return f"type_of({item}) is not {kind.__name__}"
    dtype, *dimensions = kind.layout
    tests = [
        f"type_of({item}) is not ndarray",
        # Most arrays have the very dtype object that NumPy keeps, which is far quicker to tell.
        f"{item}.dtype is not dtypes.get({dtype!r}) and "
        f"({item}.dtype.str != {dtype!r} or {item}.dtype.metadata)",
        f"{item}.shape != {tuple(dimensions)}",
    ]
    return " or ".join(tests + [f"not {item}.flags.c_contiguous"] * (len(dimensions) > 1))


def _kept_source(item: str, kind: Kind) -> str:
    """An array could change, so its bytes are copied."""
    return item if isinstance(kind, type) else f"{item}.tobytes()"


def _snapshot(key: Any, check_key: Callable[[Any], object]) -> tuple[Any, int]:
    """The key, or a copy if it could still change, and its size."""
    if (size := immutable_size(key)) is not None:
        return key, size
    check_key(key)  # An invalid key gets this error, rather than one about pickling.
    frozen = codec.dumps(key)
    return pickle.loads(frozen), len(frozen)


def _constant(strides: Strides, first: Pair, batch: PendingBatch) -> Encode | None:
    """One object again and again, such as the 1 of a count: only the keys are kept."""
    key, value = first
    if (size := flat_size([value])) is None or size > _LARGEST_SHARED:
        return None
    _loop(key, ["if value is not model: break"])(strides, value, *batch)
    return partial(codec.encode, [value])


def _atoms(strides: Strides, first: Pair, batch: PendingBatch) -> Encode | None:
    """Scalars, texts or arrays, of one kind."""
    key, value = first
    if not (kind := _kind_of(value)):
        return None
    wrong = (
        "type_of(value) is not model" if isinstance(kind, type) else _mismatch_source("value", kind)
    )
    keep = f"values.append({_kept_source('value', kind)})"
    _loop(key, [f"if {wrong}: break"], keep, _size_source({"value": kind}))(strides, kind, *batch)
    return partial(codec.encode, batch.values, kind)


def _typed_rows(strides: Strides, first: Pair, batch: PendingBatch) -> Encode | None:
    """Lists, tuples or named tuples, which have one kind of item at each position."""
    key, value = first
    if not _is_row(value):
        return None
    kinds = list(filter(None, map(_kind_of, islice(value, codec.WIDEST_TUPLE))))
    if not 0 < len(kinds) == len(value):
        return None
    items = {f"item{position}": kind for position, kind in enumerate(kinds)}
    wrong = " or ".join(starmap(_mismatch_source, items.items()))
    check = [
        "if type_of(value) is not model: break",
        f"{', '.join(items)}, = value",
        f"if {wrong}: break",
    ]
    # `+=` is quicker, but would call a named tuple's own `__radd__`.
    keep = "values += value" if type(value) in (tuple, list) else "values.extend(value)"
    if not IMMUTABLE.issuperset(kinds):
        keep = f"values += {', '.join(starmap(_kept_source, items.items()))},"
    _loop(key, check, keep, _size_source(items))(strides, type(value), *batch)
    return partial(codec.from_items, batch.values, kinds, codec.Shape(type(value)))


def _text_tuples(strides: Strides, first: Pair, batch: PendingBatch) -> Encode:
    """Tuples of str, of any length."""
    check = [
        "if type_of(value) is not pair: break",
        "if countOf(map(type_of, value), text) != length(value): break",
        f"size = length(''.join(value)) + {OBJECT_BYTES} * length(value)",
    ]
    _loop(first[0], check, "values.append(value)", "size")(strides, None, *batch)
    return partial(codec.from_text_tuples, batch.values)


def _flat_rows(strides: Strides, first: Pair, batch: PendingBatch) -> Encode | None:
    """Lists, tuples or named tuples, of any scalars and texts."""
    key, value = first
    if not _is_row(value):
        return None
    check = ["if type_of(value) is not model or (size := flat_size(value)) is None: break"]
    _loop(key, check, "values.append(tuple(value))", "size")(strides, type(value), *batch)
    return partial(codec.from_rows, batch.values, codec.Shape(type(value)))


def _objects(strides: Strides, first: Pair, batch: PendingBatch) -> Encode | None:
    """Instances of a plain class, such as a dataclass, that hold scalars and texts."""
    key, value = first
    if not (names := _plain_attributes(value)):
        return None
    check = [
        f"if type_of(value) is not model or (*(state := value.__dict__),) != {names!r}: break",
        "if (size := flat_size(row := (*state.values(),))) is None: break",
    ]
    _loop(key, check, "values.append(row)", "size")(strides, type(value), *batch)
    return partial(codec.from_rows, batch.values, codec.Shape(type(value), names))


def _pickled(strides: Strides, first: Pair, batch: PendingBatch) -> Encode:
    """Any value."""
    keep = "values.append(frozen := dumps(value))"
    _loop(first[0], [], keep, "length(frozen)")(strides, None, *batch)
    return partial(codec.from_pickles, batch.values)


def _is_row(value: Any) -> bool:
    return type(value) in (tuple, list) or _is_named_tuple(value)


def _pickles_as(kind: type, base: type) -> bool:
    """Whether the class leaves pickling to its base."""
    return all(getattr(kind, hook, None) is getattr(base, hook, None) for hook in _PICKLING_HOOKS)


def _is_named_tuple(value: Any) -> bool:
    kind = type(value)
    plain = kind.__bases__ == (tuple,) and not hasattr(value, "__dict__")
    return plain and hasattr(kind, "_fields") and _pickles_as(kind, tuple)


@lru_cache(256)
def _is_frozen_dataclass(kind: Any) -> bool:
    """Whether the class itself is declared frozen, and keeps all its state in `__dict__`."""
    options = vars(kind).get("__dataclass_params__")
    plain = kind.__new__ is object.__new__ and not hasattr(kind, "__slots__")
    return bool(options and options.frozen and plain)


def _plain_attributes(value: Any) -> tuple[str, ...]:
    """The names of an object's attributes, if setting them on a new instance copies it exactly."""
    kind: Any = type(value)
    if kind.__new__ is not object.__new__ or not _pickles_as(kind, object):
        return ()
    if any(getattr(base, "__slots__", ()) for base in kind.__mro__):
        return ()
    names = tuple(getattr(value, "__dict__", ()))
    for name in names:
        if type(name) is not str or hasattr(getattr(kind, name, None), "__set__"):
            return ()
    return names


def immutable_size(item: Any) -> int | None:
    """About how many bytes a key or a pending value takes, or None if it might be mutable."""
    kind: Any = type(item)
    if kind in TEXTS:
        return 8 + len(item)
    if kind is int:
        return 8 + int.bit_length(item) // 8
    if item.is_nan() if kind is Decimal else isinstance(item, _MAY_BE_NAN) and item != item:
        return None  # `_snapshot` then checks the key, which refuses NaN.
    if kind in _FIXED_SIZE_KEYS or isinstance(item, Enum):
        return 8
    if kind is Decimal or isinstance(item, np.generic):
        return sys.getsizeof(item)
    if _is_frozen_dataclass(kind):
        item = vars(item).values()
    elif kind is not tuple and not _is_named_tuple(item):
        return None
    total = 8
    for size in map(immutable_size, item):
        if size is None:
            return None
        total += size
    return total


# From the quickest to the most general.
TYPED_COLLECTORS: tuple[TypedCollector, ...] = (
    _constant,
    _atoms,
    _typed_rows,
    _text_tuples,
    _flat_rows,
    _objects,
    _pickled,
)
