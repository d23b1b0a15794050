"""CSV, JSON Lines and Parquet parts as one dataset."""

import csv
import dataclasses
import enum
import os
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from formats.support import reconcile, seeded, write_parts
from hypothesis import given
from hypothesis import strategies as st

from howdah.formats.reading_back import read_output
from howdah.graph.errors import DataError
from howdah.graph.stage import WriteOptions


def rows_of(folder, output_format):
    return list(read_output(str(folder), output_format))


cells = st.none() | st.text('a,"\n\r \0é\ufeff=', max_size=4)
rows = st.dictionaries(st.sampled_from(["a", "b,", 'c"\n']), cells, min_size=1)


@seeded
@given(st.lists(st.lists(rows, max_size=4), min_size=1, max_size=3))
def test_every_csv_part_gets_every_column(tmp_path_factory, parts):
    folder = tmp_path_factory.mktemp("csv")
    write_parts(folder, *parts, output_format="csv", escape_formulas=False)
    names = list(dict.fromkeys(name for part in parts for row in part for name in row))
    expected = [[{name: row.get(name) or "" for name in names} for row in part] for part in parts]
    expected = [part for part in expected if part] or expected
    for path, part in zip(sorted(folder.iterdir()), expected, strict=True):
        with path.open(newline="", encoding="utf-8") as file:
            reader = csv.DictReader(file)
            assert (list(reader), reader.fieldnames) == (part, names)
    assert rows_of(folder, "csv") == [row for part in expected for row in part]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    others = [-5, -1.5e-19, "-5", "+1.5", "-", "a=b", Decimal("-1.0")]
    results = [{"=name": value} for value in formulas + others]
    _, counters = write_parts(tmp_path, results, [{"other": 1}], output_format="csv")
    escaped = [row["'=name"] for row in rows_of(tmp_path, "csv")][:-1]
    assert escaped == ["'" + text for text in formulas] + [str(value) for value in others]
    assert counters[0]["ESCAPED_FORMULAS"] == len(formulas) + 1


@pytest.mark.parametrize("output_format", ["jsonl", "csv", "parquet"])
def test_columns_name_the_sides_of_a_pair_and_order_a_row(tmp_path, output_format):
    results = [("a", ("b", "c")), (("a", "b"), "c"), {"z": "c", "y": "b", "x": "a"}]
    write_parts(tmp_path, results, output_format=output_format, columns=("x", "y", "z"))
    assert repr(rows_of(tmp_path, output_format)) == repr([{"x": "a", "y": "b", "z": "c"}] * 3)


@pytest.mark.parametrize("output_format", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    ("result", "message"),
    [({"other": 1}, "'other' is not in `columns`"), (("k", 1.5), "'n' int64"), ("a", "1 of the 2")],
)
def test_columns_refuse_what_does_not_fit(tmp_path, output_format, result, message):
    with pytest.raises(DataError, match=message):
        columns = {"word": "string", "n": "int"}
        write_parts(tmp_path, [("a", 1), result], output_format=output_format, columns=columns)


def test_declared_types_are_the_parquet_schema(tmp_path):
    columns = {"a": "float", "b": "int32", "c": "decimal(5, 2)", "d": "list<int8>", "e": "date"}
    row = {"a": 1, "b": 2, "c": Decimal("1.5"), "d": (1,)}
    write_parts(tmp_path, [row], [], output_format="parquet", columns=columns)
    for path in tmp_path.iterdir():
        assert list(map(str, pq.read_schema(path).types)) == [
            "double",
            "int32",
            "decimal128(5, 2)",
            "list<element: int8>",
            "date32[day]",
        ]
    for row in ({"b": 2**31}, {"c": Decimal("1.234")}, {"d": [1.5]}):
        with pytest.raises(DataError, match=f"column '{next(iter(row))}'"):
            write_parts(tmp_path, [row], output_format="parquet", columns=columns)


NOON = datetime(2024, 1, 1, 12)
EAST = timezone(timedelta(hours=2))


def layouts(first, second):
    """Two values in one batch, in two batches, and in two parts."""
    one, other = {"c": first}, {"c": second}
    return [[[one, other]], [[one, other | {"new": 1}]], [[one], [], [other]]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (None, "a"),
        (1, 2.5),
        ([], [[1.5]]),
        (Decimal("1.25"), Decimal("1000.5")),
        (10**15, Decimal("0.5")),
        ({"x": 1, "y": None}, {"y": time(1), "x": 0.5}),
        (NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=EAST)),
    ],
    ids=str,
)
def test_parquet_types_widen_without_changing_a_value(tmp_path_factory, first, second):
    for parts in layouts(first, second):
        folder = tmp_path_factory.mktemp("parquet")
        write_parts(folder, *parts, output_format="parquet")
        assert [row["c"] for row in rows_of(folder, "parquet")] == [first, second]
        assert len({pq.read_schema(path) for path in folder.iterdir()}) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (1, "a"),
        (0.5, True),
        ("a", b"a"),
        (2**53 + 1, 0.5),
        ([2**53 + 1], [0.5]),
        (0.5, Decimal(1)),
        (date(2024, 1, 1), NOON),
        (NOON, NOON.replace(tzinfo=UTC)),
        ({"x": [date(2024, 1, 1)]}, {"x": [NOON]}),
    ],
    ids=str,
)
def test_a_true_conflict_names_the_column(tmp_path, first, second):
    for parts in layouts(first, second):
        with pytest.raises(DataError, match="'c'"):
            write_parts(tmp_path, *parts, output_format="parquet")


def test_an_empty_dict_is_written_however_the_rows_are_split(tmp_path_factory):
    for other, expected in [({"a": 1}, [{"a": None}, {"a": 1}]), (None, [[], None])]:
        for parts in layouts({}, other):
            folder = tmp_path_factory.mktemp("parquet")
            write_parts(folder, *parts, output_format="parquet")
            assert [row["c"] for row in rows_of(folder, "parquet")] == expected


def test_a_parquet_column_may_widen_after_rows_are_on_disk(tmp_path):
    results = [{"text": f"{number:1000000}", "n": number} for number in range(20)]
    results.append({"text": "", "n": 0.5})
    write_parts(tmp_path, results, output_format="parquet")
    assert rows_of(tmp_path, "parquet") == results
    assert os.listdir(tmp_path) == ["part-00000.parquet"]


def test_parquet_keeps_what_a_reused_list_held(tmp_path):
    def results():
        reused = []
        for number in range(2):
            reused.append([number])
            yield number, reused

    write_parts(tmp_path, results(), output_format="parquet")
    assert [row["value"] for row in rows_of(tmp_path, "parquet")] == [[[0]], [[0], [1]]]


@pytest.mark.parametrize("output_format", ["csv", "parquet"])
def test_reconciling_again_changes_nothing(tmp_path, output_format):
    parts = [{"a": 1}], [{"b": "x", "a": 0.5}]
    files, _ = write_parts(tmp_path, *parts, output_format=output_format)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    reconcile(tmp_path, files, WriteOptions(output_format=output_format))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def read_with_duckdb(pattern):
    relation = pytest.importorskip("duckdb").sql(f"from '{pattern}'")
    return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


def read_with_polars(pattern):
    polars = pytest.importorskip("polars")
    scan = {".csv": polars.scan_csv, ".jsonl": polars.scan_ndjson, ".parquet": polars.scan_parquet}
    return scan[pattern.suffix](pattern).collect().to_dicts()


def read_with_pandas(pattern):
    pandas = pytest.importorskip("pandas")
    if pattern.suffix == ".parquet":
        frame = pandas.read_parquet(pattern.parent)
    else:
        jsonl = pattern.suffix == ".jsonl"
        frame = pandas.concat(
            pandas.read_json(path, lines=True) if jsonl else pandas.read_csv(path)
            for path in sorted(pattern.parent.iterdir())
        )
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


@pytest.mark.parametrize("read", [read_with_duckdb, read_with_polars, read_with_pandas])
@pytest.mark.parametrize("output_format", ["jsonl", "csv", "parquet"])
def test_other_tools_read_the_parts_as_one_dataset(tmp_path, output_format, read):
    first = {"name": 'é, "a"\nb', "n": -1.5, "note": "x"}
    second = {"n": 2, "name": "b"}
    write_parts(tmp_path, [], [first], [], [second], output_format=output_format)
    assert read(tmp_path / f"part-*.{output_format}") == [first, second | {"note": None}]


def test_an_enum_member_is_written_to_csv_as_its_value_would_be(tmp_path):
    members = enum.Enum("Choice", {"COMMA": "a,b", "FORMULA": "=1+1", "NONE": None, "ONE": 1})
    write_parts(tmp_path, [("k", member) for member in members], output_format="csv")
    assert (tmp_path / "part-00000.csv").read_text() == """key,value\nk,"a,b"\nk,'=1+1\nk,\nk,1\n"""


def test_a_csv_cell_refuses_a_dataclass_as_it_does_a_dict(tmp_path):
    point = dataclasses.make_dataclass("Point", ["x", "y"])(1, 2)
    with pytest.raises(DataError, match="cannot hold a tuple, list or dict"):
        write_parts(tmp_path, [("k", point)], output_format="csv")
