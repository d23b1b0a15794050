"""The keys by which the shuffle groups and sorts rows, made from their columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from howdah.operators.columns import Column, plain_array, values_of
from howdah.schema import values as codec
from howdah.schema.arrays import KEY, Array, batch_of, take
from howdah.schema.keys import GroupedNaN, column_sort_keys, row_sort_keys, sort_keys
from howdah.schema.to_arrow import column_of
from howdah.shuffle.order import Order, is_integer_key, key_role, order_of_batch

_NAN = GroupedNaN("nan")


def grouped(value: Any) -> Any:
    """A column's value as a key."""
    return _NAN if isinstance(value, float | np.floating) and value != value else value


def keys_of(columns: Sequence[Column], count: int) -> list[Any]:
    """What `reduce_batch` and a partitioner get: the value, or a tuple for several columns."""
    if len(columns) == 1:
        return values_of(columns[0])
    return list(zip(*map(values_of, columns), strict=True)) if columns else [()] * count


def sort_keys_of(columns: Sequence[Column], count: int) -> Array:
    """The same bytes as for `keys_of`, so equal keys meet whatever their columns' types."""
    if not columns:
        return take(sort_keys([()]), np.zeros(count, np.int32))
    return row_sort_keys(list(map(field_sort_keys, columns)))


def field_sort_keys(column: Column, takes_lists: bool = False) -> Array:
    keys = None if isinstance(column, list) else column_sort_keys(column)
    if keys is None:
        values = values_of(column)
        is_plain = codec.only_type(values) in (str, int)
        keys = sort_keys(values if is_plain else list(map(grouped, values)), takes_lists)
    return keys


def key_columns(
    columns: Sequence[Column], count: int, descending: Sequence[bool] = ()
) -> dict[str, Array]:
    """What a batch needs in order to be sorted by those columns."""
    columns = [column_of(each) if isinstance(each, list) else plain_array(each) for each in columns]
    if not columns:
        return {KEY: sort_keys_of(columns, count)}
    if any(isinstance(each, list) or not is_integer_key(each) for each in columns):
        return {
            KEY: row_sort_keys([field_sort_keys(c, takes_lists=True) for c in columns], descending)
        }
    roles = (key_role(n, bool(descending and descending[n])) for n in range(len(columns)))
    return {f"{role}/{each.type}": each for role, each in zip(roles, columns, strict=True)}


def order_of(columns: Sequence[Column]) -> Order:
    """Stable. There must be at least one row."""
    return order_of_batch(batch_of(key_columns(columns, len(columns[0]))))
