"""Gives a file's rows their columns: `select`, `types`, `null`, Hive folders, the input's schema.

Where the plan has a schema, records and tables hold the same rows. A value that does not fit a type
in `types` is a bad record. A value that does not fit an inferred type stays as it was stored.

Arrow is imported only when it is needed, since the command line reads outputs back through this.
"""

import functools
import json
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import compress, repeat, starmap
from operator import contains, setitem
from typing import TYPE_CHECKING, Any

from howdah.formats.base.blocks import Located, Records, TableBlock, TableRequest, as_table
from howdah.formats.columns.hive import folder_values
from howdah.formats.lines import jsonl
from howdah.graph.errors import DataError
from howdah.graph.plan import InputFile, InputPlan
from howdah.graph.protocol import BadRecord
from howdah.graph.stage import Input
from howdah.runtime.display import brief
from howdah.schema.kinds import CONVERSION_ERRORS, kind_of, row_maker

if TYPE_CHECKING:
    from howdah.formats.columns.cells import ColumnType
    from howdah.formats.columns.time_formats import TimeFormat

_EVERY_COLUMN = TableRequest()
_CAREFUL_ROWS = 8192  # Values are checked one by one in blocks of this many, to fail early.


class FileColumns:
    """Shapes the blocks of one file. It changes them in place."""

    def __init__(
        self, file: InputFile, source: Input, plan: InputPlan, request: TableRequest = _EVERY_COLUMN
    ) -> None:
        self._reading = reading = source.reading
        self._is_json = reading.format == "jsonl"
        self._types: Mapping[str, Any] = {}
        if plan.schema:
            wanted = None if request.columns is None else tuple(request.columns)
            self._types = _schema_for(plan.schema, wanted, self._is_json, request.one_schema)
        kept = reading.select if request.columns is None else tuple(self._types)
        self._declared = {
            name: each
            for name, each in (reading.types or {}).items()
            if kept is None or name in kept
        }
        # What to ask of the format's reader.
        self.request = request._replace(
            columns=kept, types=self._types, from_folders=tuple(plan.partitions), where=source.where
        )
        texts = folder_values(file.path, source) if plan.partitions else {}
        self.folder_values = {
            key: self._folder_value(key, texts.get(key), type_name)
            for key, type_name in plan.partitions.items()
        }
        self._defaults = self.folder_values | {
            name: None for name in reading.optional if name not in self.folder_values
        }
        self._file = file

    def records(self, block: Records) -> Records:
        self._arrange(block)
        return self._convert(block)

    def tables(self, block: Located, fields: Iterable[str] = ()) -> Iterator[Located]:
        """Gives records where the rows do not fit the schema, unless the request forbids that.

        `fields` names the columns of a format whose records are not rows.
        """
        if isinstance(block, TableBlock):
            if self._has_known_columns(block.table.column_names):
                yield from self._cast(block, self._arrays_in(block.table), {})
            else:
                for part in block.as_records():
                    yield from self.tables(part)
            return
        assert isinstance(block, Records)
        if names := tuple(fields):
            make = starmap if names[1:] else map
            block.texts = block.texts or block.records
            block.records = list(make(row_maker(names), block.records))
        else:
            self._arrange(block)
        rows, width = block.records, len(self._types)
        wider = enumerate(rows) if self.request.columns is None else ()
        problems = {n: _explain_extra(list(row)[width]) for n, row in wider if len(row) > width}
        yield from self._cast(block, {n: list(_cells(rows, n)) for n in self._types}, problems)

    def _arrange(self, block: Records) -> None:
        """Adds folders' columns, selects and orders the columns, and marks nulls."""
        reading, kept = self._reading, self.request.columns
        if self._is_json and (kept is not None or self._types or self._declared or reading.null):
            keep_objects(block)
        rows = block.records
        for key, value in self._defaults.items():
            for row in rows:
                if type(row) is dict:
                    row.setdefault(key, value)
        if not rows:
            return
        selected = kept if reading.select and kept else ()
        for name in selected:
            if not (any(name in row for row in rows) or self._is_elsewhere(name)):
                problem = f"`select` names the column {brief(name)}, which this file does not have."
                problem += " If files may lack it, list it in `optional`."
                _refuse(block, dict.fromkeys(range(len(rows)), problem))
                return
        names = tuple(self._types) if kept is None else kept
        if names and (self._is_json or tuple(rows[0]) != names):
            if kept is None:
                rows = list(map(dict.fromkeys(names).__or__, rows))
            else:
                rows = list(map(row_maker(tuple(names)), *(_cells(rows, name) for name in names)))
            block.records = rows
        if reading.null:
            # Only CSV's cells can all be hashed.
            _mark_nulls(rows, reading.null, reading.format == "csv" and not self.folder_values)
        for name, type_name in self._declared.items() if self._is_json else ():
            _restore_digits(block, name, type_name, reading.decimal_mark or ".")

    def _convert(self, block: Records) -> Records:
        problems: dict[int, str] = {}
        for name in (*self._declared, *self._widened(block)):
            rows, values = block.records, list(_cells(block.records, name))
            typed, unfit = self._column(name, block).fit_values(values)
            if not (self._types or all(values)):  # A row that lacks the key must not gain it.
                having = list(map(contains, rows, repeat(name)))
                rows, typed = list(compress(rows, having)), list(compress(typed, having))
            deque(map(setitem, rows, repeat(name), typed), maxlen=0)
            problems = unfit | problems if name in self._declared else problems
        _refuse(block, problems)
        return block

    def _widened(self, block: Records) -> Iterator[str]:
        """The columns outside `types` whose values may change when they take the schema's type."""
        if not self._types or not (self._is_json or block.stored_types):
            return
        from howdah.schema.types import arrow_kind, takes

        for name, type_ in self._types.items():
            if self._is_json:  # It may write some of a column's floats as integers.
                may_change = arrow_kind(type_) == "float64"
            else:
                stored = block.stored_types.get(name, type_)
                may_change = stored != type_ and takes(type_, stored)
            if may_change and name not in self._declared:
                yield name

    def _is_elsewhere(self, name: str) -> bool:
        """A row of JSON may leave out a key, so the file lacks the key only if all its rows do."""
        return self._is_json and jsonl.has_key(self._file, self._reading, name)

    def _has_known_columns(self, names: list[str]) -> bool:
        """False for an extra or a missing column. The record path then finds the bad rows."""
        if self.request.columns is None:
            return self._types.keys() >= set(names)
        absent = self._types.keys() - names - self._defaults.keys()
        return not self._reading.select or all(map(self._is_elsewhere, absent))

    def _arrays_in(self, table: Any) -> dict[str, Any]:
        from howdah.formats.columns.cells import repeated
        from howdah.schema.arrays import whole_column

        arrays, present = {}, set(table.column_names)
        for name, type_ in self._types.items():
            if name not in present:
                if self.request.is_exact and not (self._reading.select or name in self._defaults):
                    continue
                arrays[name] = repeated(self.folder_values.get(name), type_, len(table))
            else:
                arrays[name] = whole_column(table, name)
        return arrays

    def _cast(
        self, block: Located, columns: Mapping[str, Any], problems: dict[int, str]
    ) -> Iterator[Located]:
        """`columns` holds the block's cells, as a list or an array for each name in the schema."""
        from howdah.formats.columns.cells import table_without

        arrays = {}
        for name, cells in columns.items():
            with suppress(*CONVERSION_ERRORS):
                arrays[name] = self._column(name, block).cast(cells)
        unfit = [name for name in columns if name not in arrays]
        if not self.request.one_schema and (problems or set(unfit) - self._declared.keys()):
            if isinstance(block, TableBlock):
                yield from map(self.records, block.as_records())
            elif isinstance(block, Records):
                yield self._convert(block)
        elif unfit and isinstance(block, TableBlock) and block.count > _CAREFUL_ROWS:
            for part in block.slices(_CAREFUL_ROWS):
                yield from self.tables(part)
        else:
            for name in unfit:
                arrays[name], reasons = self._column(name, block).fit(columns[name])
                problems = reasons | problems
            table = table_without({name: arrays[name] for name in columns}, block.count, problems)
            if problems:
                _set_aside(block, problems)
            yield as_table(block, table)

    def _column(self, name: str, block: Located) -> "ColumnType":
        from howdah.formats.columns.cells import ColumnType
        from howdah.formats.columns.time_formats import parse_input_type

        declared = self._declared.get(name)
        type_, stated = parse_input_type(declared) if declared else (self._types[name], None)
        way: Any = "remembered" if self.request.one_schema else "kept"
        return ColumnType(
            name,
            type_,
            bool(declared),
            format=stated,
            nulls=self._reading.null or (),
            mark="found" if block.has_decimal_commas else self._reading.decimal_mark,
            dictionary=way if name in self.request.dictionaries else "dropped",
        )

    def _folder_value(self, key: str, text: str | None, type_name: str) -> Any:
        """Text that does not fit `types` stays text, which makes each row a bad record later."""
        value: Any = text
        if text is not None and type_name != "string":
            is_declared = key in (self._reading.types or ())
            if type_name in ("int", "int64") and not is_declared:
                value = int(text)
            else:
                from howdah.formats.columns.time_formats import parse_input_type

                value, problem = _parse(key, text, *parse_input_type(type_name))
                if problem and not is_declared:
                    raise DataError(
                        f"Cannot read the name of one of the input's folders. {problem}"
                    )
        if text is not None and key in self._types and key not in self._declared:
            from howdah.schema.types import arrow_kind

            # Other files store the column, and have given it its type.
            if kind_of(type(value)) != arrow_kind(self._types[key]):
                return _parse(key, text, self._types[key])[0]
        return value


@functools.lru_cache(maxsize=16)  # A map may read thousands of small files.
def _schema_for(
    schema: bytes, columns: tuple[str, ...] | None, is_json: bool, one_schema: bool
) -> Mapping[str, Any]:
    """The types of `columns`, or of every column if that is None."""
    import pyarrow as pa

    from howdah.schema.types import load_types, map_leaves

    types = load_types(schema)
    if is_json and one_schema:
        # Text is the likeliest type for a key that is always null in the sample.
        for name, type_ in types.items():
            types[name] = map_leaves(type_, lambda t: pa.string() if t == pa.null() else t)
    elif is_json:  # The sample may have missed a key that is asked for.
        types |= {name: pa.null() for name in columns or () if name not in types}
    return {name: type_ for name, type_ in types.items() if columns is None or name in columns}


def _parse(
    name: str, text: str, type_: Any, stated: "TimeFormat | None" = None
) -> tuple[Any, str | None]:
    """A folder's value, or else its text and why that does not fit."""
    from howdah.formats.columns.cells import ColumnType

    [value], problems = ColumnType(name, type_, is_declared=True, format=stated).fit_values([text])
    return value, problems.get(0)


def _cells(rows: list[dict[str, Any]], name: str) -> Iterable[Any]:
    return map(dict.get, rows, repeat(name))


def _mark_nulls(rows: list[dict[str, Any]], null: Iterable[str], are_hashable: bool) -> None:
    texts = frozenset(null)
    for row in (
        [row for row in rows if not texts.isdisjoint(row.values())] if are_hashable else rows
    ):
        for name, cell in row.items():
            if type(cell) is str and cell in texts:
                row[name] = None


def _restore_digits(block: Records, name: str, type_name: str, mark: str) -> None:
    """Gives an exact type a JSON number's text, where parsing it as a float may have rounded it."""
    least = 0 if type_name.startswith("decimal") else jsonl.EXACT_FLOATS
    if not least or type_name.startswith(("int", "uint")):
        for number, value in enumerate(_cells(block.records, name)):
            if type(value) is float and least <= abs(value) < math.inf and value and block.texts:
                row = json.loads(str(block.texts[number]), parse_float=str)
                block.records[number][name] = row[name].replace(".", mark)


def _explain_extra(name: str) -> str:
    return (
        f"The column {brief(name)} is not in the input's first rows, which decide its tables' "
        "columns. Add it to `types`, or leave it out with `select`."
    )


def keep_objects(block: Records) -> None:
    if set(map(type, block.records)) - {dict}:
        others = (n for n, record in enumerate(block.records) if type(record) is not dict)
        _refuse(
            block, dict.fromkeys(others, "The line is not a JSON object, so it has no columns.")
        )


def _refuse(block: Records, problems: Mapping[int, str]) -> None:
    if problems:
        block.records = [block.records[row] for row in _set_aside(block, problems)]


def _set_aside(block: Located, problems: Mapping[int, str]) -> list[int]:
    """Makes bad records of these rows. Returns the other rows, which the caller must keep."""
    bad = (BadRecord(block.locate(row), problem) for row, problem in problems.items())
    block.unparsed = sorted([*block.unparsed, *bad], key=lambda record: record.position.line)
    kept = [row for row in range(block.count) if row not in problems]
    block.narrow(kept)
    return kept
