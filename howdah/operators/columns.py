"""Columns on their way through the shuffle.

A column is an Arrow array. It is a list where no Arrow type would give its values back exactly.
"""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from functools import partial, reduce
from typing import Any, TypeAlias

import pyarrow as pa

from howdah.graph.errors import DataError
from howdah.runtime.display import brief
from howdah.schema import values as codec
from howdah.schema.arrays import (
    Array,
    Batch,
    Numbers,
    Table,
    kernel,
    take,
    true_rows,
    whole_column,
)
from howdah.schema.casts import convert
from howdah.schema.codes import with_codes
from howdah.schema.from_arrow import to_python
from howdah.schema.kinds import CONVERSION_ERRORS
from howdah.schema.to_arrow import column_of, to_array
from howdah.schema.types import arrow_kind, map_leaves, merge_types

Column: TypeAlias = Any  # An Array, or a list.

_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def exact_array(values: list[Any]) -> Array | None:
    """None if no Arrow type would give these very values back."""
    if not isinstance(column := column_of(values), list):
        return column
    kinds = set(map(type, values)) - {type(None)}
    are_naive = kinds == {datetime} and not any(v and (v.tzinfo or v.fold) for v in values)
    return to_array(values) if kinds == {date} or are_naive else None


def values_of(column: Column) -> list[Any]:
    return column if isinstance(column, list) else to_python(column)


def pick(column: Column, rows: Numbers) -> Column:
    if isinstance(column, list):
        return list(map(column.__getitem__, rows.tolist()))
    return take(column, rows)


def concat(columns: Sequence[Column]) -> Column:
    """The columns end to end."""
    if len(columns) == 1:
        return columns[0]
    if all(not isinstance(each, list) and each.type == columns[0].type for each in columns):
        return pa.concat_arrays(columns)
    return codec.flatten(list(map(values_of, columns)))


def plain_type(kind: Any) -> Any:
    """The type without dictionaries and views, which shuffle files do not hold."""

    def plain(leaf: Any) -> Any:
        leaf = leaf.value_type if pa.types.is_dictionary(leaf) else leaf
        return _VIEWS.get(leaf, leaf)

    return map_leaves(kind, plain)


def plain_array(array: Array) -> Array:
    return convert(array, plain_type(array.type))


def array_in(table: Table, name: str, setting: str) -> Array:
    """A dictionary is kept, since its codes are quicker to group than its values."""
    if name not in table.schema.names:
        raise no_column(name, setting, table.schema.names)
    array = whole_column(table, name)
    return array if pa.types.is_dictionary(array.type) else with_codes(plain_array(array))


def no_column(name: str, setting: str, names: Sequence[Any]) -> DataError:
    return DataError(
        f"`{setting}` names the column {brief(name)}, but a row has only {brief(list(names))}. "
        "Correct the name, or give every row that column, with None where it has no value."
    )


def pack(role: str, column: Column) -> dict[str, Array]:
    """Names a column for its type, so that the batches of any maps can be concatenated."""
    if isinstance(column, list):
        return codec.named(role, codec.encode(column))
    return {f"{role}/{column.type}": column}


def unpack(source: Batch, rows: Numbers, role: str, column_types: Mapping[str, Any]) -> Column:
    """Reverses `pack` for some rows. `column_types` lists what any batch of this reduce has."""
    names = [name for name in source.schema.names if name.startswith((f"{role}/", f"{role}:"))]
    batch = take(source.select(names), rows)
    types = [kind for name, kind in column_types.items() if name.startswith(f"{role}/")]
    arrays = [batch[name] for name in batch.schema.names if name.startswith(f"{role}/")]
    kinds = set(map(arrow_kind, types)) - {"null"}
    if len(kinds) <= 1 and not any(name.startswith(f"{role}:") for name in column_types):
        try:
            merged = reduce(merge_types, types)
            return reduce(partial(kernel, "coalesce"), [convert(array, merged) for array in arrays])
        except CONVERSION_ERRORS:
            pass

    def typed_values(rows: Numbers) -> list[Any]:
        values: list[Any] = [None] * len(rows)
        for array in (take(array, rows) for array in arrays):
            valid = true_rows(array.is_valid())
            for row, value in zip(valid.tolist(), to_python(take(array, valid)), strict=True):
                values[row] = value
        return values

    return codec.decode_role(batch, role, typed_values)
