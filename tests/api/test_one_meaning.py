"""One chain has one meaning, whatever its splits, its way to join, or the verbs around it."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas
import pyarrow as pa
import pytest

from howdah import JobFailed, col, items, read, task
from howdah.api.datasets.compiling import compile_dataset
from howdah.graph.operators import Lookup
from howdah.graph.trees import nodes_in

ONCE = {"limits": {"max_attempts": 1}}
START = datetime(2023, 10, 28, 23, tzinfo=UTC)
HOURS = [(START + timedelta(hours=n)).astimezone(ZoneInfo("Europe/Oslo")) for n in range(4)]


@pytest.fixture(params=[None, 0], ids=["broadcast", "shuffled"])
def join(request):
    return {"limits": {"max_attempts": 1, "broadcast_size": request.param}}


def stages_of(data):
    return compile_dataset(data._node, {"job": {}, "limits": {}}, is_stored=False).stages


def calls():
    return len(Path("calls").read_text())


def note_call(record):
    with open("calls", "a") as file:
        file.write(".")
    return record


@pytest.mark.parametrize(
    "greatest",
    [
        lambda rows: rows.persist().aggregate({"v": "max"}, "k"),
        lambda rows: rows.distinct().aggregate({"v": "max"}, "k").map(dict),
        lambda rows: rows.map(lambda row: (row["k"], row["v"])).aggregate("max"),
        lambda rows: rows.map(lambda row: {"k": 0, "w": row["v"]}).aggregate({"w": "max"}, "k"),
    ],
    ids=["persisted", "between verbs", "pairs", "renamed"],
)
def test_the_greatest_of_untyped_csv_numbers_is_refused(greatest):
    Path("n.csv").write_text("k,v\na,9\na,10\n")
    with pytest.raises(JobFailed, match=r'9 would be greater than 10.*types=\{"v": "int"\}'):
        greatest(read("n.csv")).collect(**ONCE)
    assert "10" in repr(greatest(read("n.csv", types={"v": "int"})).collect())


def test_the_greatest_of_csv_words_needs_no_type():
    Path("n.csv").write_text("k,v\na,pear\na,fig\n")
    assert read("n.csv").map(lambda r: (r["k"], r["v"])).aggregate("max").collect() == [
        ("a", "pear")
    ]


def test_the_two_hours_that_a_clock_shows_alike_are_two_keys(join):
    pairs = items([(hour, n) for n, hour in enumerate(HOURS)])
    assert sorted(v for _, v in pairs.join(pairs).collect(**join)) == [(n, n) for n in range(4)]


@pytest.mark.parametrize("wrap", [lambda hour: hour, lambda hour: (hour, "x")])
def test_the_later_of_those_hours_is_the_greater(wrap):
    for hours in (HOURS[1:3], HOURS[2:0:-1]):
        [(_, latest)] = items([(0, wrap(hour)) for hour in hours]).aggregate("max").collect()
        assert repr(latest) == repr(wrap(HOURS[2]))
        assert repr(items(map(wrap, hours)).top(1).collect()) == repr([wrap(HOURS[2])])


def test_numpy_times_match_datetimes(join):
    left, right = (
        items([(np.datetime64("2024-01-01", "ns"), 1)]),
        items([(datetime(2024, 1, 1), 2)]),
    )
    assert [values for _, values in left.join(right).collect(**join)] == [(1, 2)]


def test_each_result_of_a_join_has_its_own_values(join):
    def append(pair):
        pair[1][1].append(pair[1][0])
        return pair[1][1]

    joined = items([("k", n) for n in range(4)]).join(items([("k", [])]), how="left")
    assert sorted(joined.map(append).collect(**join)) == [[0], [1], [2], [3]]


def test_a_dict_that_is_yielded_again_is_each_time_as_it_was():
    def count_up(row):
        for row["n"] in range(3):
            yield row

    rows, expected = items([{}]).flat_map(count_up), [{"n": 0}, {"n": 1}, {"n": 2}]
    assert rows.map_batches(lambda batch: batch).collect() == expected
    assert rows.map(lambda row: row.pop("n", None) if len(row) == 1 else row).collect() == [0, 1, 2]


@pytest.mark.parametrize("records_per_task", [1, 2])
def test_some_keys_may_be_of_a_kind_that_cannot_match(join, records_per_task):
    left = items([(1, "a"), ("n/a", "b")]).map(tuple, records_per_task=records_per_task)
    assert left.join(items([(1, "c")]), how="anti").collect(**join) == [("n/a", "b")]


@pytest.mark.parametrize("right_rows", [2, 200])
def test_an_input_of_a_union_whose_keys_cannot_match_is_an_error(join, right_rows):
    Path("text.csv").write_text("id,a\nx1,x\n")
    Path("numbers.jsonl").write_text('{"id": 2, "a": "y"}\n')
    right = items([{"id": f"x{n}", "b": n} for n in range(right_rows)])
    with pytest.raises(JobFailed, match=r"keys in `numbers.jsonl` can never match"):
        read("text.csv").union(read("numbers.jsonl")).join(right, on="id").collect(**join)


def test_a_left_joins_blank_has_the_columns_of_every_right_row(join):
    right = items([{"k": n, "a": n} for n in range(20_000)] + [{"k": -1, "rare": 1}])
    joined = items([{"k": -2}]).join(right, on="k", how="left")
    assert joined.collect(**join, reducers=3) == [{"k": -2, "a": None, "rare": None}]


@pytest.mark.parametrize("table", [pa.table, pandas.DataFrame])
def test_a_table_that_a_function_returns_counts_as_its_rows(table):
    for verb in ("map", "flat_map"):
        rows = getattr(items([1, 2]), verb)(lambda n: table({"n": [n] * 5}))
        assert (rows.count(), rows.collect()) == (10, [{"n": 1}] * 5 + [{"n": 2}] * 5)
        assert rows.map(lambda row: row["n"]).collect() == [1] * 5 + [2] * 5


@pytest.mark.parametrize("batch_format", ["list", "arrow"])
def test_batches_are_full_after_a_filter(batch_format):
    kept = items(range(64 * 16 * 3)).filter(lambda n: n % 16 == 0)
    sizes = kept.map_batches(lambda batch: [("size", len(batch))], batch_format, batch_size=64)
    assert sizes.collect(split_size="1MB") == [("size", 64)] * 3


@pytest.mark.parametrize("verb", ["distinct", "sort"])
def test_a_shuffle_cannot_do_without_reducers(verb):
    with pytest.raises(JobFailed, match="`reducers` cannot be 0"):
        getattr(items([1, 1]), verb)().collect(reducers=0)


def test_keys_that_hold_lists_sort_both_ways():
    records = [(1, [2]), (1, [1]), (1, [1, 0]), (1, [])]
    for reverse in (False, True):
        assert items(records).sort(reverse=reverse).collect() == sorted(records, reverse=reverse)


@pytest.mark.parametrize(
    ("key", "bad"),
    [(int, object), (float, lambda: float("nan")), (lambda n: (n, 0.5), lambda: (0, float("nan")))],
)
def test_an_invalid_key_is_named_without_calling_anything_again(key, bad):
    pairs = items(range(100)).map(note_call).map(lambda n: (bad() if n == 99 else key(n), 1))
    with pytest.raises(JobFailed, match=r"(?s)Cannot use the key.*record 100: 99"):
        pairs.aggregate("sum").collect(split_size="1MB", **ONCE)
    assert calls() == 100


def test_a_failing_batch_is_halved_without_the_verbs_before_it():
    data = items(range(50)).map(note_call).map_batches(lambda ns: [1 // (n - 37) for n in ns])
    with pytest.raises(JobFailed, match="record 38: 37"):
        data.collect(split_size="1MB", **ONCE)
    with pytest.warns(UserWarning, match="1 bad record"):
        assert data.count(split_size="1MB", limits={"bad_records": 1}) == 49
    assert calls() == 100


def test_a_function_after_a_batch_knows_its_file_and_its_batch():
    for name in "ab":
        Path(f"{name}.txt").write_text(f"{name}1\n{name}2\n{name}3\n")
    lines = read("?.txt").map(str.upper).map_batches(list, batch_size=2)
    found = lines.map(lambda line: Path(task.input_file).stem + line).collect(split_size="1MB")
    assert found == ["aA1", "aA2", "aA3", "bB1", "bB2", "bB3"]
    with pytest.raises(
        JobFailed, match=r"(?s)b.txt: the batch of 1 record from line 3.*given 'B3'"
    ):
        lines.map(lambda line: 1 / (line != "B3")).collect(**ONCE)


def test_records_that_cannot_be_pickled_pass_between_verbs():
    matches = items(["a1 b2"]).flat_map(re.compile(r"\d").finditer).map_batches(list)
    assert matches.map(lambda match: match[0]).collect() == ["1", "2"]


def test_a_plan_grows_in_step_with_its_joins():
    def lookups(joins):
        data = right = items([(1, 1)])
        for _ in range(joins):
            data = data.join(right, how="anti")
        return sum(len(list(nodes_in(stage.pipeline, Lookup))) for stage in stages_of(data))

    assert lookups(80) <= 2.1 * lookups(40)


def test_a_plan_is_printed_and_hashed_without_running():
    Path("t.csv").write_text("k,n,other\na,1,x\n")

    def chain(least):
        rows = read("t.csv", types={"n": "int"})
        return rows.aggregate({"n": "sum"}, "k").filter(lambda row: row["n"] > least).map(note_call)

    text = re.sub(r" at \S+ line \d+", "", chain(0).explain())
    assert text.splitlines() == [
        "Stage 1: aggregate",
        "  read `t.csv` (csv) as tables, columns: k, n",
        "  shuffle: aggregate sum(n) by k",
        "Stage 2: output",
        "  read the results of stage 1",
        "    filter, then map, in one loop",
    ]
    same, again, other = ([s.pipeline.digest for s in stages_of(chain(n))] for n in (0, 0, 1))
    assert (same == again, same[0] == other[0], same[1] == other[1]) == (True, True, False)
    assert not Path("calls").exists()


@pytest.mark.parametrize(
    "ordered",
    [
        lambda rows: rows.sort(by="v", descending=True).limit(1),
        lambda rows: rows.map(dict).distinct(on="k", order_by="v", keep="last"),
        lambda rows: rows.persist().reduce(lambda k, r: [*r][-1:], group_by="k", order_by="v"),
        lambda rows: rows.distinct().reduce_batches(lambda k, t: t[1:], "k", order_by="v"),
    ],
)
def test_rows_are_not_put_in_the_order_of_untyped_csv_numbers(ordered):
    for number in (9, 10):  # No one map sees both.
        Path(f"n{number}.csv").write_text(f"k,v\na,{number}\n" + "b,\n" * 3)
    with pytest.raises(JobFailed, match=r'9 would be greater than 10.*types=\{"v": "int"\}'):
        ordered(read("n*.csv")).collect(**ONCE)
    Path("v.csv").write_text("k,v\na,10\na,9\n")
    assert ordered(read("v.csv", types={"v": int})).collect() == [{"k": "a", "v": 10}]
    assert ordered(read("v.csv", types={"v": str})).collect() == [{"k": "a", "v": "9"}]
    Path("v.csv").write_text("k,v\na,2024-02-01\na,2024-01-02\n")
    assert ordered(read("v.csv")).collect() == [{"k": "a", "v": "2024-02-01"}]


def test_a_result_with_no_rows_keeps_its_columns():
    Path("n.csv").write_text("k,v\na,9\n")
    rows = read("n.csv", types={"v": "int"})
    nothing = rows.filter(col("k") == "z")
    assert nothing.to_arrow().schema == rows.schema()
    for right in (nothing, nothing.persist(), rows.persist().filter(col("k") == "z")):
        assert rows.select("k").join(right, on="k", how="left").collect() == [{"k": "a", "v": None}]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda rows: read("n.csv", header=0), "0 could mean two things"),
        (lambda rows: rows.groupBy("k"), "Give `group_by` to `aggregate`"),
        (lambda rows: rows.with_columns(), "Did you mean `with_column`"),
        (lambda rows: col("k").is_not_null(), r"Write `~col\(name\).is_null"),
        (lambda rows: rows.filter("v > 1"), "start from `howdah.col`"),
        (lambda rows: rows.aggregate({"v": ["sum"]}, "k"), "one function for each result"),
        (lambda rows: rows.aggregate({"v": "sum"}, "k").explain(), "'v', which is text"),
        (lambda rows: rows.filter(col("v").cast(int) > "1").explain(), "as Python would hold it"),
        (lambda rows: rows.with_column("n", int, on="k").collect(**ONCE), r"a,9\nValueError"),
    ],
)
def test_a_newcomers_mistake_is_met_with_what_to_write(mistake, message):
    Path("n.csv").write_text("k,v\na,9\n")
    with pytest.raises(Exception, match=message):
        mistake(read("n.csv"))


@pytest.mark.parametrize(
    "later",
    [
        lambda lines, f: lines.map(f, retries=0),
        lambda lines, f: lines.persist().map(f),
        lambda lines, f: lines.persist("checkpoint").map(f),
        lambda lines, f: lines.map(f).union(lines),
    ],
)
def test_a_stages_own_file_never_passes_for_the_input_file(later):
    Path("a.txt").write_text("line\n")
    lines, name = read("a.txt").filter(bool), lambda _: Path(task.input_file).name
    assert lines.map(name).collect() == ["a.txt"]
    with pytest.raises(JobFailed, match="Ask for it in the first verb after `read`"):
        later(lines, name).collect(**ONCE)
