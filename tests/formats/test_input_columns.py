"""`select`, `types`, `null` and Hive folders, and the promise that tables hold what records do."""

import datetime as dt
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats.support import (
    both,
    outcome,
    read,
    rows_of,
    save,
    save_manifest,
    seeded,
    splits_of,
    unparsed,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from howdah.formats.base.blocks import TableRequest
from howdah.formats.csv import reader as csv_input
from howdah.formats.input_types import inheritable_types, plan_input
from howdah.formats.lines import jsonl
from howdah.formats.reading import read_split_tables
from howdah.graph.errors import UsageError
from howdah.graph.stage import Input, ReadOptions
from howdah.schema.type_names import parse_type
from howdah.schema.types import load_types
from howdah.storage.listing import list_inputs


def one_cell(tmp_path, cell, type_name):
    path = save(tmp_path, f"id\tx\nfirst\t{cell}\n")
    return both(path, format="csv", header=True, types={"x": type_name}, null=("NA",))


@pytest.mark.parametrize(
    ("type_name", "value", "cells"),
    [
        ("int", 1234, ["1234", " 1234 ", "+1234", "1,234", "1234.0", "01234"]),
        ("int", 0, [".00", "-.0", "0."]),
        ("int", None, ["", "  ", "NA", " NA "]),
        ("int", 2**63 - 1, [str(2**63 - 1)]),
        ("float", -1234.5, ["-1234.5", "-1,234.50", " -1.2345e3", "\N{MINUS SIGN}1234.5"]),
        ("float32", 0.5, [".5"]),
        ("bool", True, ["true", "TRUE", " True", "yes", "Y", "1"]),
        ("bool", False, ["FALSE", "no", "0"]),
        ("decimal(6, 2)", Decimal("1234.50"), ["1234.5", "1,234.50", "1.2345E+3"]),
        ("decimal(6, 2)", Decimal(1), ["1." + "0" * 45, "0" * 45 + "1"]),
        ("decimal(38, 18)", Decimal(0), ["0E-18", "0e-99999"]),
        ("decimal(38, 18)", Decimal("9" * 20 + "." + "9" * 18), ["9" * 20 + "." + "9" * 18]),
        ("date", dt.date(2024, 1, 31), ["2024-01-31", "2024/1/31", "1/31/2024", "31.01.2024"]),
        ("date", dt.date(2024, 2, 1), ["1 Feb 2024", "February 1, 2024", "2024-02-01 00:00:00"]),
        ("time", dt.time(13, 5), ["13:05", "13:05:00", "1:05 PM"]),
        ("time", dt.time(0, 5), ["12:05 am"]),
        ("timestamp", dt.datetime(2024, 1, 31, 9, 5), ["2024-01-31T09:05:00", "1/31/2024 9:05"]),
        (
            "timestamp[us, UTC]",
            dt.datetime(2024, 1, 31, 9, tzinfo=dt.UTC),
            ["2024-01-31T09:00:00Z", "2024-01-31 10:00+01:00", "2024-01-31 09:00:00 UTC"],
        ),
        ("duration[s]", dt.timedelta(seconds=90), ["0:01:30"]),
        ("uuid", uuid.UUID(int=5), [str(uuid.UUID(int=5))]),
        ("list<int>", [1, 2], ["[1, 2]"]),
        ("bytes", b"ab", ["ab"]),
        ("string", " 007", [" 007"]),
        ("dictionary<string>", "a", ["a"]),
        ("dictionary<int>", 1234, ["1234", "1,234"]),
    ],
)
def test_cells_are_read_as_people_type_them(tmp_path, type_name, value, cells):
    for cell in cells:
        assert one_cell(tmp_path, cell, type_name) == ([(2, {"id": "first", "x": value})], [])


@pytest.mark.parametrize(
    ("type_name", "cell", "advice"),
    [
        ("int", "1.5", "`types`"),
        ("int", "n/a", "`null`"),
        ("int", "1.000", "thousands"),
        ("int", str(2**63), "int64"),
        ("uint8", "-1", "uint8"),
        ("float", "1,234", "thousands"),
        ("float32", "1e300", "float"),
        ("decimal(6, 2)", "1.005", "decimal"),
        ("decimal(6, 2)", "12345.00", "decimal"),
        ("decimal(6, 2)", str(2**128 + 5), "decimal"),
        ("decimal(6, 2)", "1e-50", "decimal"),
        ("decimal(6, 2)", "1e-99999999", "decimal"),
        ("decimal(6, 2)", "NaN", "decimal"),
        ("decimal(6, 2)", "1_000", "decimal"),
        ("decimal(38, 10)", str(35 * 10**27), "decimal"),
        ("bool", "2", "bool"),
        ("date", "2024-01-31235959123", "date"),
        ("date", "31 Okt 2024", "English"),
        ("date", "01/02/2024", "either way round"),
        ("date", "31/01/24", "year"),
        ("date", "2024-02-30", "date"),
        ("date", "0000-01-01", "date"),
        ("date", "2024-01-31 10:00", "date"),
        ("time", "13:05 PM", "time"),
        ("timestamp", "2024-01-31T09:00:00Z", "timestamp[us, UTC]"),
    ],
)
def test_a_cell_that_does_not_fit_is_a_bad_record(tmp_path, type_name, cell, advice):
    rows, [(line, error)] = one_cell(tmp_path, cell, type_name)
    assert (rows, line) == ([], 2)
    assert "'x'" in error and cell in error and advice in error


every_format = pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])


@every_format
def test_select_types_and_null_work_together(tmp_path, format):
    cells = [("a", "1"), ("NA", "NA"), ("c", "oops"), ("d", "4")]
    path = write(tmp_path, format, [{"s": s, "skipped": "z", "n": n} for s, n in cells])
    rows, bad = both(path, format=format, select=("n", "s"), types={"n": "int"}, null=("NA",))
    first = 2 if format == "csv" else 1
    assert [(line - first, list(row.items())) for line, row in rows] == [
        (0, [("n", 1), ("s", "a")]),
        (1, [("n", None), ("s", None)]),
        (3, [("n", 4), ("s", "d")]),
    ]
    assert [line - first for line, _ in bad] == [2]


@every_format
def test_the_rows_of_a_file_that_lacks_a_selected_column_are_bad(tmp_path, format):
    write(tmp_path, format, [{"a": "x", "b": "y"}], "1")
    write(tmp_path, format, [{"a": "x", "c": "y"}] * 2, "2")
    for select, row in ((("a", "b"), {"a": "x", "b": "y"}), (("b",), {"b": "y"})):
        rows, bad = both(tmp_path, format=format, select=select)
        assert [each for _, each in rows] == [row]
        assert len(bad) == 2 and "'b'" in bad[0][1]


def test_a_json_key_that_some_rows_have_is_null_in_the_others(tmp_path):
    path = write(tmp_path, "jsonl", [{"a": 1}] * 50 + [{"a": 1, "é": "late"}])
    rows, bad = both(path, 64, 128, format="jsonl", select=("é",))
    assert ([row["é"] for _, row in rows], bad) == ([None] * 50 + ["late"], [])


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_misspelt_name_in_types_is_refused(tmp_path, format):
    with pytest.raises(UsageError, match=r"'dealy'.*'delay'"):
        read(
            write(tmp_path, format, [{"delay": "x"}]), False, format=format, types={"dealy": "int"}
        )


def test_a_title_that_hides_a_typed_column_names_skip_rows(tmp_path):
    path = save(tmp_path, "Report,,\nMade by us,,\nname,city,n\nAnn,Oslo,1\n")
    with pytest.raises(UsageError, match=r"'Report'.*`skip_rows`"):
        read(path, False, format="csv", types={"n": "int"})


@pytest.mark.parametrize(
    "reading",
    [
        {"format": "text", "select": ("a",)},
        {"format": "tar", "types": {"a": "int"}},
        {"format": "csv", "select": ()},
        {"format": "csv", "select": ("a", "a")},
        {"format": "csv", "types": {"a": "integer?"}},
    ],
)
def test_column_settings_that_cannot_work_are_refused(tmp_path, reading):
    with pytest.raises(UsageError):
        splits_of(save(tmp_path, "a\n"), **reading)


@every_format
def test_hive_folders_below_the_input_add_columns(tmp_path, format):
    root = tmp_path / "above=1"
    for folder in ("y=2024/m=09/s=a%2Fb", "y=-1/m=10/s=", "y=__HIVE_DEFAULT_PARTITION__/m=11"):
        write(root / folder, format, [{"a": "x"}])
    year = str if format == "csv" else int
    expected = [
        {"a": "x", "y": year(-1), "m": "10", "s": ""},
        {"a": "x", "y": year(2024), "m": "09", "s": "a/b"},
        {"a": "x", "y": None, "m": "11", "s": None},
    ]
    assert rows_of(root, format=format) == rows_of(root / "y=*", format=format) == expected
    assert rows_of(root, format=format, hive=False) == [{"a": "x"}] * 3
    typed = rows_of(root, format=format, types={"m": "int"}, select=("m",))
    assert typed == [{"m": 10}, {"m": 9}, {"m": 11}]
    rows, bad = both(root, format=format, types={"s": "int"})
    assert len(rows) == 2 and "'a/b'" in bad[0][1]


@pytest.mark.parametrize(
    ("paths", "values"),
    [
        (["t/d=1", "t/d=2"], [{"d": 1, "h": 0}, {"d": 1, "h": 1}, {"d": 2, "h": 0}]),
        (["t/d=1/h=0/input", "t/d=2/h=0/input"], [{"d": 1, "h": 0}, {"d": 2, "h": 0}]),
        (["t/d=1/h=1/*", "t/d=2/"], [{"d": 1, "h": 1}, {"d": 2, "h": 0}]),
        (["t/d=1/h=0", "t/d=1/h=1"], [{"h": 0}, {"h": 1}]),
        (["t/d=1/h=0", "t/d=10"], [{"d": 1, "h": 0}, {"d": 10, "h": None}]),
        (["t/d=2", "u"], [{"d": 2, "h": 0}, {"d": None, "h": None}]),
        (["t/d=2"], [{"h": 0}]),
        (["t/d=2/h=0/input"], [{}]),
    ],
)
def test_folders_below_the_common_parent_of_several_paths_add_columns(tmp_path, paths, values):
    root = tmp_path / "above=1"
    for folder in ("t/d=1/h=0", "t/d=1/h=1", "t/d=2/h=0", "t/d=10", "u"):
        write(root / folder, "jsonl", [{"a": "x"}])
    rows = rows_of([f"{root}/{path}" for path in paths], format="jsonl")
    assert rows == [{"a": "x"} | each for each in values]


@every_format
def test_a_files_own_column_wins_over_its_folder(tmp_path, format):
    write(tmp_path / "k=1", format, [{"k": "own", "a": "x"}])
    assert rows_of(tmp_path, format=format) == [{"k": "own", "a": "x"}]


def test_each_json_row_without_the_key_gets_its_folders_value(tmp_path):
    write(tmp_path / "k=1", "jsonl", [{"k": 5}, {"k": None}, {}])
    assert rows_of(tmp_path, format="jsonl") == [{"k": 5}, {"k": None}, {"k": 1}]


@every_format
def test_howdahs_own_partitions_come_back_with_their_types(tmp_path, format):
    name = "zip=12345/day=2024-01-31/part-00000"
    path = write(tmp_path, format, [{"a": "x"}], name)
    output = {"format": format, "partitions": {"zip": "string", "day": "date32[day]"}}
    save_manifest(tmp_path, files=[[name, path.stat().st_size]], outputs={"": output})
    day = dt.date(2024, 1, 31)
    assert rows_of(tmp_path, format=format) == [{"a": "x", "zip": "12345", "day": day}]


def test_an_output_inherits_declared_and_folder_types(tmp_path):
    write(tmp_path / "y=1", "parquet", [{"a": 1, "b": 1, "c": 1}])
    reading = ReadOptions(format="parquet", types={"b": "int8"}, select=("a", "b", "y"))
    files = list_inputs([str(tmp_path)], "/nowhere")
    types = inheritable_types([(Input(paths=(str(tmp_path),), reading=reading), files)])
    assert load_types(types) == {"a": pa.int64(), "b": pa.int8(), "y": pa.int64()}


CELLS = [
    "a",
    "b",
    "",
    " ",
    "1",
    " 2",
    "x y",
    '"q,\n1"',
    '"d""d"',
    '""',
    '5" d',
    '"z"z',
    "é",
    "Total",
]
csv_lines = st.lists(st.sampled_from(CELLS), min_size=1, max_size=3).map(",".join)
sound_lines = st.lists(st.sampled_from(CELLS[:10]), min_size=2, max_size=2).map(",".join)


@settings(seeded, max_examples=300)
@given(
    header=st.sampled_from(["a,b", "a,b", "a", "a,b,"]),
    lines=st.lists(sound_lines | sound_lines | csv_lines, max_size=8),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    ended=st.booleans(),
    size=st.sampled_from([1, 12, 1000]),
    reading=st.sampled_from(
        [{}, {"quote": False}, {"skip_last_rows": 2}, {"select": ("a",), "types": {"a": "int"}}]
    ),
)
def test_csv_tables_agree_with_records(tmp_path, header, lines, end, ended, size, reading):
    first = "1" if header == "a" else "1,1"
    path = save(tmp_path, end.join([header, first, *lines]) + end * ended)
    both(path, size, 20, format="csv", **reading)


JSON_LINES = [
    *['{"n":1,"s":"a","x":1.5}', '{"s":"2024-01-01","x":2,"n":9007199254740993}', "", "  "],
    *['{"n":null,"s":null,"x":null}', '{"n":1,"s":"a","x":1}{"n":1,"s":"a","x":1}', '{"n":1,'],
    *['"s":"a","x":1}', ' {"n":2,"s":"é","x":0.1} ', '{"n":1,"n":2,"s":"","x":1}', "[1]"],
]


@settings(seeded, max_examples=150)
@given(
    lines=st.lists(st.sampled_from(JSON_LINES), max_size=6),
    end=st.sampled_from(["\n", "\r\n"]),
    size=st.sampled_from([1, 60, 1000]),
)
def test_json_tables_agree_with_records(tmp_path, lines, end, size):
    path = save(tmp_path, end.join([JSON_LINES[0], *lines]))
    both(path, size, format="jsonl", select=("n", "s", "x"), types={"x": "float"})


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_sound_files_become_tables_without_python_rows(tmp_path, monkeypatch, format):
    path = write(tmp_path, format, [{"n": n, "day": "2024-01-31"} for n in range(100)])
    source = Input(reading=ReadOptions(format=format, types={"n": "int32", "day": "date"}))
    plan = plan_input(source, list_inputs([str(path)], "/nowhere"), True)
    monkeypatch.delattr(csv_input, "_parse_sound")
    monkeypatch.delattr(jsonl, "parse_lines")
    [block] = read_split_tables(splits_of(path)[0], source, 1 << 20, plan=plan)
    assert (block.count, block.table.schema.types) == (100, [pa.int32(), pa.date32()])


@pytest.mark.parametrize(
    "late", [{"n": 1.5}, {"n": "1"}, {"s": 5}, {"new": 1}, {"x": 2**53 + 1}, {"d": {"new": 1}}]
)
def test_json_that_leaves_the_first_rows_schema_names_types(tmp_path, late):
    first = {"n": 1, "s": "2024-01-31" + " " * 2000, "x": 0.5, "d": {"k": [1]}}
    blocks = read(write(tmp_path, "jsonl", [first] * 600 + [late]), True, format="jsonl")
    [bad] = unparsed(blocks)
    assert bad.position.line == 601 and "`types`" in bad.error
    assert sum(block.count for block in blocks) == 600 and blocks[0].record(0) == first


def test_a_declared_type_settles_json_values_of_several_kinds(tmp_path):
    path = write(tmp_path, "jsonl", [{"s": 5, "n": "7"}, {"s": "a", "n": 8.0}])
    rows = rows_of(path, format="jsonl", types={"s": "string", "n": "int"})
    assert rows == [{"s": "5", "n": 7}, {"s": "a", "n": 8}]


def test_totals_are_refused_in_tables_too(tmp_path):
    path = save(tmp_path, "name,n\n" + "a,2\n" * 100 + "Total,200\n")
    assert "skip_last_rows" in both(path, 64, format="csv", types={"n": "int"}, select=("n",))


def test_text_is_the_column_line(tmp_path):
    path = save(tmp_path, b"\xef\xbb\xbfa\r\n\n\xc3\xa9\r\xff\nlast")
    for size in (1, 100):
        rows, bad = outcome(path, True, size)
        assert rows == [(n, {"line": s}) for n, s in [(1, "a"), (2, ""), (3, "é"), (5, "last")]]
        assert [line for line, _ in bad] == [4]
    pairs = outcome(save(tmp_path, "k\tv\n"), True, format="key-value")
    assert pairs == ([(1, {"key": "k", "value": "v"})], [])


def test_parquet_tables_keep_their_types_across_files(tmp_path):
    kind = pa.array(["x", "y"] * 500).dictionary_encode()
    for name, type_ in (("1", pa.int16()), ("2", pa.int32())):
        table = pa.table({"n": pa.array(range(1000), type_), "kind": kind, "s": ["a"] * 1000})
        pq.write_table(table, tmp_path / name)
    blocks = read(tmp_path, True, format="parquet")
    assert {tuple(b.table.schema.types) for b in blocks} == {(pa.int32(), kind.type, pa.string())}
    for one_schema, type_ in ((True, pa.string()), (False, kind.type)):
        request = TableRequest(["s", "no"], ["s"], one_schema)
        blocks = read(tmp_path, True, request=request, format="parquet")
        assert {tuple(block.table.schema.types) for block in blocks} == {(type_,)}
    assert [part.locate(1).line for part in blocks[1].slices(40)] == [10, 50]


@every_format
def test_tables_of_no_columns_keep_their_length(tmp_path, format):
    path = write(tmp_path, format, [{"a": "x", "b": "y"}] * 30)
    blocks = read(path, True, request=TableRequest([]), format=format)
    assert sum(part.count for block in blocks for part in block.slices(7)) == 30


def test_int96_nanoseconds_are_not_lost_from_a_table(tmp_path):
    table = pa.table({"t": pa.array([1001], pa.timestamp("ns"))})
    pq.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False)
    assert "timestamp[ns]" in outcome(tmp_path, True, format="parquet")
    [block] = read(tmp_path, True, format="parquet", types={"t": "timestamp[ns]"})
    assert block.table == table


@pytest.mark.parametrize(
    ("name", "nest"),
    [
        ("list<timestamp[ns]>", lambda time: [None, time]),
        ("struct<a: int64, b: list<timestamp[ns]>>", lambda time: {"a": 1, "b": [time]}),
        ("map<string, timestamp[ns]>", lambda time: [("key", time)]),
    ],
)
def test_nested_int96_nanoseconds_are_not_lost_from_a_table(tmp_path, name, nest):
    def write(time):
        table = pa.table({"t": pa.array([nest(2000), None, nest(time)], parse_type(name))})
        options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
        pq.write_table(table, tmp_path / "t", **options)
        return table

    write(1000)
    assert sum(block.count for block in read(tmp_path, True, format="parquet")) == 3
    table = write(1001)
    assert "timestamp[ns]" in outcome(tmp_path, True, format="parquet")
    [block] = read(tmp_path, True, format="parquet", types={"t": name})
    assert block.table == table


@pytest.mark.parametrize("cell", ["  -999", "-999 ", "\t-999", '" -999"', " NaN"])
def test_a_null_that_looks_like_a_number_may_have_spaces_around_it(tmp_path, cell):
    path = save(tmp_path, f"id,x\na,   12\nb,{cell}\n")
    rows = rows_of(path, format="csv", types={"x": "float"}, null=("-999", "NaN"))
    assert [row["x"] for row in rows] == [12, None]


def test_text_with_spaces_is_not_null_whatever_its_neighbours_are(tmp_path):
    path = write(tmp_path, "jsonl", [{"s": " NA "}, {"s": "NA"}, {"s": 5}])
    rows = rows_of(path, format="jsonl", types={"s": "string"}, null=("NA",))
    assert [row["s"] for row in rows] == [" NA ", None, "5"]


def test_decimals_with_exponents_keep_their_places_among_others(tmp_path):
    cells = ["1.5", "", "2e1", "1e-50", "0E-18", "7"]
    path = save(tmp_path, "id,x\n" + "".join(f"a,{cell}\n" for cell in cells))
    rows, bad = both(path, format="csv", types={"x": "decimal(38, 18)"})
    assert ([row["x"] for _, row in rows], bad[0][0]) == ([1.5, None, 20, 0, 7], 5)


def test_a_json_file_is_searched_once_for_a_selected_key(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    path = write(tmp_path, "jsonl", [{"a": "x" * 100}] * 2000 + [{"late": 1}])
    read(path, False, format="jsonl", select=("a",))  # Imports are reads too.
    before = bytes_read()
    blocks = read(path, False, 1 << 16, 4000, format="jsonl", select=("late",))
    assert sum(block.count for block in blocks) == 2001
    assert bytes_read() - before < 10 * path.stat().st_size
