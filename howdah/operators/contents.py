"""Keys that are equal for records with equal contents. A table's row has the key of its dict."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from howdah.operators.column_keys import field_sort_keys, grouped
from howdah.operators.columns import Column, plain_array, values_of
from howdah.schema.arrays import Array, Table, take, whole_column
from howdah.schema.keys import sort_key, sort_keys, tuple_sort_keys

PLAIN = frozenset({str, int, bytes, bool, type(None)})  # Each is its own key.
_NUMBERS = frozenset({int, float, bool, Decimal, np.int32, np.int64, np.float32, np.float64})
_TAG = b"\0howdah"  # Tells a dict, list or set from a tuple with the same contents.
_LONG_LIST = 16

Leaf = Callable[[Any], Any]  # Gives the key of a value that holds no others.


def contents_key(value: Any, leaf: Leaf = grouped) -> Any:
    if type(value) in PLAIN:
        return value
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        tag, names = _layout(tuple(value))
        return tag, *_keys([value[name] for name in names], leaf)
    if isinstance(value, tuple):
        return tuple(_keys(value, leaf))
    if isinstance(value, list):
        return _TAG, "list", *(_numbers_key(value) or _keys(value, leaf))
    if isinstance(value, np.ndarray):
        return contents_key(value.tolist(), leaf)
    if isinstance(value, Mapping):
        return _TAG, "dict", *sorted(_keys(list(value.items()), leaf), key=sort_key)
    if isinstance(value, Set):
        return _TAG, "set", *sorted(_keys(list(value), leaf), key=sort_key)
    if dataclasses.is_dataclass(kind := type(value)):
        compared = [getattr(value, f.name) for f in dataclasses.fields(kind) if f.compare]
        return _TAG, kind.__qualname__, *_keys(compared, leaf)
    return leaf(value)


def _keys(values: Sequence[Any], leaf: Leaf) -> Sequence[Any]:
    return (
        values if PLAIN.issuperset(map(type, values)) else [contents_key(v, leaf) for v in values]
    )


def _numbers_key(items: list[Any]) -> tuple[str, str] | None:
    """Tokens and embeddings are long, and far quicker to digest than to encode one by one."""
    if len(items) >= _LONG_LIST and _NUMBERS.issuperset(map(type, items)):
        with suppress(OverflowError, ValueError):
            if (floats := np.array(items, np.float64) + 0.0).tolist() == items:
                return _TAG.decode(), hashlib.sha256(floats.astype("<f8").data).hexdigest()
    return None


@lru_cache(1024)
def _layout(names: tuple[str, ...]) -> tuple[bytes, list[str]]:
    """What stands for a row's names in its key, and the order in which its values follow."""
    ordered = sorted(names)
    return _TAG + hashlib.sha256(sort_key(tuple(ordered))).digest()[:12], ordered


def row_keys(table: Table) -> Array:
    """The sort keys of its rows' `contents_key`."""
    tag, names = _layout(tuple(table.column_names))
    tags = take(sort_keys([tag]), np.zeros(len(table), np.int32))
    return tuple_sort_keys([tags, *(cell_keys(whole_column(table, name)) for name in names)])


def cell_keys(column: Column) -> Array:
    if isinstance(column, list) or getattr(column.type, "storage_type", column.type).num_fields:
        return field_sort_keys(list(map(contents_key, values_of(column))))
    return field_sort_keys(plain_array(column))
