"""Gives an input's column its type, and says which of its values do not fit.

A type that `types` declares converts text, and other kinds of value by way of their text. One that
was inferred takes only values of its own kind.
"""

from collections.abc import Sequence
from datetime import date, time
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from howdah.formats.columns.cell_text import (
    AMBIGUOUS_COMMA,
    COMMA_MARKS,
    NUMBER_KINDS,
    DecimalMark,
    respell,
    respell_decimal,
)
from howdah.formats.columns.time_formats import TimeFormat
from howdah.runtime.display import brief
from howdah.runtime.text import valid
from howdah.schema.arrays import (
    Array,
    Table,
    from_bytes,
    join_rows,
    offsets_and_data,
    take,
    to_numpy,
    true_rows,
)
from howdah.schema.casts import convert, masked, nulls, valid_rows
from howdah.schema.codes import decoded
from howdah.schema.from_arrow import to_python
from howdah.schema.kinds import CONVERSION_ERRORS, fits, kind_of
from howdah.schema.to_arrow import to_array
from howdah.schema.types import arrow_kind, takes, unwrapped

Problems = dict[int, str]  # Why each of some rows is a bad record.

_HEX_MARKS = ("0x", "0X")
_NOT_CAST_FROM_TEXT = ("string", "binary", "duration", "uuid", "list", "map", "struct")
# Cells that are spelled so can be cast together, however the others are spelled.
_PLAIN = {
    "int64": r"^-?\d{1,18}$",
    "float64": r"^-?\d+(\.\d+)?$",
    "date": r"^\d{4}-\d\d-\d\d$",
    "timestamp": r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?$",
}
_ZONE_ADVICE = " Times with a zone need `timestamp[us, UTC]`, and those without need `timestamp`."


class ColumnType(NamedTuple):
    name: str
    type: Any
    is_declared: bool
    nulls: Sequence[str] = ()
    mark: DecimalMark = None
    # What becomes of an array's dictionary. A "remembered" one is decoded, but `with_codes` has it.
    dictionary: Literal["dropped", "kept", "remembered"] = "dropped"
    format: TimeFormat | None = None

    def cast(self, cells: list[Any] | Array) -> Array:
        """Raises one of `CONVERSION_ERRORS` unless every value fits as it is spelled."""
        type_ = self.type
        array = (
            to_array(cells, type_) if isinstance(cells, list) else _with_nulls(cells, self.nulls)
        )
        if array.type == type_:
            return array
        if self.dictionary != "dropped" and _is_encoding_of(array.type, type_):
            return array if self.dictionary == "kept" else decoded(array)
        kind = arrow_kind(type_)
        if self.format and arrow_kind(array.type) in ("string", "int64"):
            array, unfit = self._in_format(self.format, array)
            if unfit:
                raise ValueError("a cell is not in the format")
        elif self.is_declared and arrow_kind(array.type) == "string" and kind != "string":
            array = convert(array, pa.string())
            if kind == "binary":
                array = array.cast(pa.binary())
            elif kind not in _NOT_CAST_FROM_TEXT:
                if self.mark in COMMA_MARKS and kind in NUMBER_KINDS:
                    array = _with_decimal_points(array, self.mark)
                array = _parse(_with_nulls(array, [""]), unwrapped(type_))
        elif pa.types.is_dictionary(type_) and _is_encoding_of(array.type, type_.value_type):
            return array.cast(type_)  # Only the indices change.
        if not takes(type_, array.type):
            raise TypeError(f"it is {array.type}")
        return convert(array, type_, round_floats=self.is_declared)

    def fit(self, cells: list[Any] | Array) -> tuple[Array, Problems]:
        """The array holds null for each value that does not fit."""
        # `replace_with_mask`, below, takes no dictionaries.
        is_plain = self.is_declared and not (self.format or pa.types.is_dictionary(self.type))
        pattern = _PLAIN.get(arrow_kind(self.type)) if is_plain else None
        if isinstance(cells, list) or not pattern or arrow_kind(cells.type) != "string":
            return self._fit_each(cells)
        texts = convert(cells, pa.string())
        is_odd = _unmatched(texts, pattern)
        try:
            plain = self.cast(pc.if_else(is_odd, pa.nulls(len(texts), pa.string()), texts))
        except CONVERSION_ERRORS:
            return self._fit_each(cells)
        odd, problems = self._fit_each(take(texts, rows := true_rows(is_odd)))
        fitted = pc.replace_with_mask(plain, is_odd, odd)
        return fitted, {int(rows[row]): problem for row, problem in problems.items()}

    def _fit_each(self, cells: list[Any] | Array) -> tuple[Array, Problems]:
        values = cells if isinstance(cells, list) else to_python(_with_nulls(cells, self.nulls))
        if self.format and not any(isinstance(value, date | time) for value in values):
            texts = [None if value is None else valid(str(value)) for value in values]
            array, unfit = self._in_format(self.format, to_array(texts, pa.string()))
            reason = f" Its format is {brief(self.format.text)}."
            return array, {row: self._explain(values[row], reason) for row in unfit}
        spelled, kind = list(values), arrow_kind(self.type)
        padded_nulls = () if kind in ("string", "binary") else self.nulls  # Text keeps its spaces.
        respelled = self._replace(mark=None)
        reasons: dict[int, str] = {}
        for row, value in enumerate(values):
            if self.is_declared:
                try:
                    is_null = isinstance(value, str) and value.strip() in padded_nulls
                    spelled[row] = None if is_null else respell(value, kind, self.mark)
                except (ValueError, RecursionError) as error:
                    spelled[row], reason = None, str(error)
                    reasons[row] = f" {reason[:1].upper()}{reason[1:200]}."
            elif isinstance(value, str | int | float) and not fits(kind_of(type(value)), kind):
                spelled[row], reasons[row] = None, ""  # So `_cast_by_halves` need not find it.

        array = pa.concat_arrays(respelled._cast_by_halves(spelled, range(len(spelled)), reasons))
        return array, {row: self._explain(values[row], reason) for row, reason in reasons.items()}

    def _cast_by_halves(self, values: list[Any], rows: range, reasons: Problems) -> list[Array]:
        """A row that does not fit becomes null, and is added to `reasons`."""
        try:
            return [self.cast(values[rows.start : rows.stop])]
        except CONVERSION_ERRORS as error:
            if len(rows) == 1:
                reasons[rows[0]] = _ZONE_ADVICE if "zone offset" in str(error) else ""
                return [pa.nulls(1, self.type)]
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        return [array for half in halves for array in self._cast_by_halves(values, half, reasons)]

    def fit_values(self, values: list[Any]) -> tuple[list[Any], Problems]:
        """Each value that does not fit stays as it is."""
        try:
            array, problems = self.cast(values), Problems()
        except CONVERSION_ERRORS:
            array, problems = self.fit(values)
        typed = to_python(array)
        for row in problems:
            typed[row] = values[row]
        return typed, problems

    def _in_format(self, stated: TimeFormat, texts: Array) -> tuple[Array, list[int]]:
        """Also returns the rows that do not fit."""
        texts = _with_nulls(pc.utf8_trim_whitespace(convert(texts, pa.string())), ["", *self.nulls])
        parsed = stated.parse(texts)
        return parsed, np.flatnonzero(valid_rows(texts) & ~valid_rows(parsed)).tolist()

    def _explain(self, value: Any, reason: str) -> str:
        problem = (
            f"The column {brief(self.name)} holds {brief(value)}, which does not fit {self.type}"
        )
        if not self.is_declared:
            return f"{problem}, its type in the rest of the input. Give it a type in `types`."
        return (
            f"{problem}.{reason} Change the column's entry in `types` or, if that text marks a "
            "missing value, list it in `null`."
        )


def repeated(value: Any, type_: Any, count: int) -> Array:
    """A column of one value, which need not fit `type_`."""
    return nulls(count, type_) if value is None else pa.repeat(to_array([value], type_)[0], count)


def table_without(arrays: dict[str, Array], count: int, problems: Problems) -> Table:
    """The `count` rows, less those that have problems."""
    if not arrays:  # Only this way does a table of no columns keep its length.
        return pa.Table.from_arrays([pa.nulls(count - len(problems))], [""]).select([])
    table = pa.Table.from_arrays(list(arrays.values()), list(arrays))
    return take(table, np.delete(np.arange(count), list(problems))) if problems else table


def _is_encoding_of(type_: Any, value_type: Any) -> bool:
    return bool(pa.types.is_dictionary(type_) and type_.value_type == value_type)


def _unmatched(texts: Array, pattern: str) -> Array:
    """True for each text that does not match. False for a null."""
    return pc.and_not_kleene(texts.is_valid(), pc.match_substring_regex(texts, pattern))


def _with_nulls(array: Array, texts: Sequence[str]) -> Array:
    """Null in place of each string that is one of `texts`."""
    if not texts or arrow_kind(array.type) != "string":
        return array
    marks = from_bytes([text.encode() for text in texts], pa.string())
    marked = pc.is_in(convert(array, pa.string()), marks)
    if not marked.true_count:
        return array
    return array.take(masked(np.arange(len(array)), to_numpy(marked.cast("uint8"), np.uint8) == 0))


def _with_decimal_points(texts: Array, mark: DecimalMark) -> Array:
    """Raises ValueError if a mark may group thousands, which leaves the cells to `respell`."""
    if pc.match_substring(texts, ".").true_count or (
        mark == "found" and pc.match_substring_regex(texts, AMBIGUOUS_COMMA).true_count
    ):
        raise ValueError("a number may be grouped")
    return pc.replace_substring(texts, ",", ".")


def _safe_decimals(texts: Array, type_: Any) -> Array:
    """Respells or refuses the long cells and exponents that Arrow's cast would wrap or round."""
    most_digits = (type_.bit_width - 1) * 3 // 10
    longest = pc.max(pc.binary_length(texts)).as_py() or 0
    has_letters = offsets_and_data(texts)[1].max(initial=0) > ord("9")
    if longest + abs(type_.scale) <= most_digits and not has_letters:
        return texts
    precision, scale = type_.precision, type_.scale
    is_odd = _unmatched(texts, rf"^-?\d{{0,{precision - scale}}}(\.\d{{0,{scale}}})?$")
    odd = [respell_decimal(text, precision, scale) for text in texts.filter(is_odd).to_pylist()]
    return pc.replace_with_mask(texts, is_odd, to_array(odd, pa.string())) if odd else texts


def _parse(texts: Array, type_: Any) -> Array:
    if arrow_kind(type_) in ("date", "timestamp") and pc.starts_with(texts, "0000").true_count:
        raise ValueError("Python has no year 0")
    if pa.types.is_integer(type_) and any(pc.starts_with(texts, x).true_count for x in _HEX_MARKS):
        raise ValueError("Arrow reads hexadecimal, and makes -1 of 0xFF")
    if pa.types.is_decimal(type_):
        texts = _safe_decimals(texts, type_)
    if pa.types.is_time(type_):  # Arrow parses a time only as part of a timestamp.
        stamps = join_rows(b"1970-01-01 ", texts.cast(pa.binary())).cast(pa.string())
        return stamps.cast(pa.timestamp(type_.unit)).cast(type_)
    return texts.cast(pa.float64() if pa.types.is_floating(type_) else type_)
