"""An expression has one meaning, on tables and on dicts: nulls as in SQL, numbers as in Python."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import howdah
from howdah import JobFailed, col, items, read

TABLE = pa.table(
    {
        "small": pa.array([100, -7, None], pa.int8()),
        "large": [2**53 + 1, 2, 3],
        "real": [0.5, float("nan"), None],
        "money": pa.array([Decimal("0.05"), Decimal("1.10"), None], pa.decimal128(9, 2)),
        "text": pa.array(["12", "b", None]).dictionary_encode(),
        "day": [date(2024, 2, 28), date(2024, 5, 1), None],
        "flag": [True, False, None],
        "long": pa.array(["a", "b", None], pa.large_string()),
        "data": ["é".encode(), b"", None],
    }
)
MEANINGS = [
    (col("small") * col("small"), [10_000, 49, None]),
    (1 - col("small") / 8, [-11.5, 1.875, None]),
    (-col("small"), [-100, 7, None]),
    (col("large") == 2**53, [False, False, False]),
    (col("large") < 2**70, [True, True, True]),
    (col("real") != 0.5, [False, True, None]),
    (col("money") == 0.05, [True, False, None]),
    (col("money") * (1 - col("money")), [Decimal("0.0475"), Decimal("-0.1100"), None]),
    (col("money") / 2, [Decimal("0.025"), Decimal("0.55"), None]),
    (col("text") + "!", ["12!", "b!", None]),
    (col("text") >= "a", [False, True, None]),
    (col("day") + timedelta(2), [date(2024, 3, 1), date(2024, 5, 3), None]),
    (col("day") < datetime(2024, 5, 1, 12), [True, True, None]),
    (col("day").cast("string").cast("timestamp[ns]") < date.max, [True, True, None]),
    (col("flag") | (col("large") == 3), [True, False, True]),
    (col("flag") & (col("large") != 3), [True, False, False]),
    (~col("flag"), [False, True, None]),
    (col("small").isin([100.0, 1000]), [True, False, None]),
    (col("small").isin([100, None]), [True, None, None]),
    (col("flag").isin([2, 0]), [False, True, None]),
    (col("day").isin([datetime(2024, 2, 28), datetime(2024, 5, 1, 12)]), [True, False, None]),
    (col("long").isin(["a"]), [True, False, None]),
    (col("long") + " " + col("text") + col("long"), ["a 12a", "b bb", None]),
    (col("data").cast("string"), ["é", "", None]),
    (col("text").isin([]), [False, False, None]),
    (col("real").is_null(), [False, False, True]),
    (col("small").cast("string"), ["100", "-7", None]),
    (col("small").cast(float), [100.0, -7.0, None]),
    ("constant", ["constant"] * 3),
]


@pytest.fixture(params=["table", "dicts"])
def form(request):
    return lambda table: items(table if request.param == "table" else table.to_pylist())


def test_each_sign_has_its_meaning(form):
    data = form(TABLE)
    for number, (expression, _) in enumerate(MEANINGS):
        data = data.with_column(f"x{number}", expression)
    rows = data.collect()
    for number, (expression, expected) in enumerate(MEANINGS):
        found = [row[f"x{number}"] for row in rows]
        assert (found, list(map(type, found))) == (expected, list(map(type, expected))), expression


def test_a_filter_keeps_only_what_is_true(form):
    assert form(TABLE).filter(~col("flag")).select("small").collect() == [{"small": -7}]


def test_each_dict_keeps_its_own_type_of_number():
    rows = items([{"n": 1}, {"n": 1.5}, {}]).with_column("n", col("n") * 2).collect()
    assert repr(rows) == "[{'n': 2}, {'n': 3.0}, {'n': None}]"


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("verb", "cause"),
    [
        (lambda d: d.with_column("x", 1 / (col("n") - 7)), "divide by zero"),
        (lambda d: d.filter(col("n") * (2**63 // 7 + 1) > 0), "overflow"),
        (lambda d: d.with_column("x", (col("n") / 7 * 128).cast("int8")), "int8"),
        (lambda d: d.with_column("x", lambda n: 1 / (n - 7), on="n"), "ZeroDivisionError"),
        (lambda d: d.filter(lambda n: 1 / (n - 7), on="n"), "ZeroDivisionError"),
        (lambda d: d.map(lambda row: 1 / (row["n"] - 7)), "ZeroDivisionError"),
    ],
)
def test_an_error_names_its_row_after_filters_and_projections(extension, verb, cause):
    numbers = [9, 9, 0, 9, 0, 7, 0]
    Path("t.csv").write_text("m,other\n" + "".join(f"{n},x\n" for n in numbers))
    Path("t.jsonl").write_text("".join(f'{{"m": {n}, "other": "x"}}\n' for n in numbers))
    pq.write_table(pa.table({"m": numbers, "other": ["x"] * 7}), "t.parquet", row_group_size=2)
    data = read(f"t.{extension}", types={"m": "int"} if extension == "csv" else None)
    data = verb(data.filter(col("m") < 8).rename({"m": "n"}).drop("other"))
    with pytest.raises(JobFailed) as failure:
        data.collect(limits={"max_attempts": 1})
    place = {"csv": "line 7", "jsonl": "line 6", "parquet": "row 6"}[extension]
    assert all(each in str(failure.value) for each in (f"t.{extension}", place, cause))


def test_a_row_that_cannot_be_computed_can_be_skipped(form):
    data = form(pa.table({"n": [2, 0, 4]})).with_column("x", 8 / col("n"))
    with pytest.warns(UserWarning, match="1 bad record"):
        assert [row["x"] for row in data.collect(limits={"bad_records": 1})] == [4.0, 2.0]


def note_call(value):
    Path("called").touch()
    return value


@pytest.mark.parametrize(
    ("verb", "words"),
    [
        (lambda d: d.filter(col("cents") > 5), r"col\('cents'\) > 5 can never hold.*`types`"),
        (lambda d: d.filter(col("cents")), "not true or false"),
        (lambda d: d.with_column("x", col("cents") * 2), "has no meaning"),
        (lambda d: d.filter(col("cent") == "1"), "no column 'cent'.*Did you mean `cents`"),
        (lambda d: d.drop("cents").select("cents"), "no column 'cents'"),
        (lambda d: d.drop("shops"), "no column 'shops'"),
        (lambda d: d.rename({"cents": "shop"}), "'shop' already"),
        (lambda d: d.sort(by="shop").distinct("shop", "time"), "no column 'time'"),
        (lambda d: d.sort(by="shop").aggregate({"n": "sum"}, "shop"), "no column 'n'"),
        (lambda d: d.join(d, on="shop").select("shop"), "Both sides"),
        (lambda d: d.join(items(pa.table({"shop": [1]})), on="shop"), "can never match"),
        (lambda d: d.join(d, on={"shop": "id"}, how="semi"), "right side has no column 'id'"),
    ],
)
def test_a_mistake_in_known_columns_is_found_before_any_map(verb, words):
    Path("t.csv").write_text("shop,cents\na,1\n")
    with pytest.raises(JobFailed, match=f"(?s){words}.*test_expressions.py, line"):
        verb(read("t.csv").with_column("seen", note_call, on="shop")).collect()
    assert not Path("called").exists()


@pytest.mark.parametrize(
    "verb",
    [
        lambda d: d.filter(col("b") > 1),
        lambda d: d.filter(bool, on="b"),
        lambda d: d.select("a", "b"),
        lambda d: d.drop("b"),
        lambda d: d.rename({"b": "c"}),
        lambda d: d.sort(by="b"),
        lambda d: d.distinct(on="b"),
        lambda d: d.reduce(lambda key, rows: rows, group_by="a", order_by="b"),
        lambda d: d.reduce_batches(lambda key, table: table, group_by="a", order_by="b"),
    ],
)
def test_a_column_must_be_in_some_row(verb):
    rows = [{"a": n} for n in range(200)]
    with pytest.raises(JobFailed, match=r"No row has a column 'b'. One has \['a'\]"):
        verb(items(rows)).count()
    assert verb(items([*rows, {"a": 0, "b": 2}])).count(split_size=300) >= 1


def test_columns_belong_to_rows():
    with pytest.raises(JobFailed, match=r"a record is 'text' \(str\)"):
        items(["text"]).filter(col("a") > 1).collect()


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda d: col("a") > 1 and col("a") < 3, TypeError, "Write `&`"),
        (lambda d: 1 < col("a") < 3, TypeError, "neither true nor false"),
        (lambda d: col("a") == None, TypeError, "is_null"),  # noqa: E711
        (lambda d: col("a").isin("abc"), TypeError, "a list of values"),
        (lambda d: col("a") + [1], TypeError, "give the verb a function"),  # noqa: RUF005
        (lambda d: d.map(col("a")), TypeError, "Only `filter` and `with_column`"),
        (lambda d: d.filter(col("a") > 1, on="a"), TypeError, "`on` is for a function"),
        (lambda d: d.filter(lambda a: a, on=["a", "b"]), TypeError, r"\(a, b\)"),
        (lambda d: d.select(), ValueError, "at least one column"),
        (lambda d: d.rename({"a": "c", "b": "c"}), ValueError, "'c' twice"),
        (lambda d: d.sort(by=["a", "b"], descending=[True]), ValueError, "one flag for each"),
        (lambda d: d.distinct(order_by="a"), ValueError, "Give `on`"),
        (lambda d: d.limit(-1), ValueError, "at least 0"),
    ],
)
def test_a_mistaken_argument_is_refused_at_its_line(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake(items([]))


@pytest.mark.parametrize("value", [[1, 2], {"a": 1}])
def test_only_a_single_value_can_be_cast(form, value):
    with pytest.raises(JobFailed, match="has no meaning: it has a list, dict or object"):
        form(pa.table({"x": [value]})).with_column("x", col("x").cast("string")).collect()


def test_a_filter_shields_the_next_from_a_wrong_type_even_on_one_line():
    rows = items([{"k": "n", "v": 1}, {"k": "s", "v": "x"}])
    assert rows.filter(col("k") == "n").filter(col("v") > 0).collect() == [{"k": "n", "v": 1}]


@pytest.mark.parametrize(
    "action",
    [
        lambda d: d.filter(col("b") > 0).take(3),
        lambda d: d.filter(col("b") > 0).limit(3).collect(),
        lambda d: d.sort(by="b").take(3),
        lambda d: d.distinct(on="b").limit(1).collect(),
        lambda d: howdah.write("out", {"all": d.filter(col("b") > 0), "some": d.limit(2)}),
    ],
)
def test_a_limit_hides_no_mistake_of_a_verb_that_has_seen_every_row(action):
    with pytest.raises(JobFailed, match="No row has a column 'b'"):
        action(items(range(100)).map(lambda n: {"a": n}))


def test_a_limit_may_stop_before_the_rows_that_have_a_column():
    rows = items(range(100)).map(lambda n: {"b": n} if n == 99 else {"a": n}).select("b")
    assert rows.take(2) == rows.limit(2).collect() == [{"b": None}] * 2
