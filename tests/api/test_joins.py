"""A join gives the same results whether its held side is looked up or shuffled."""

from pathlib import Path

import pytest

from howdah import JobFailed, items, read

LIMITS = {"limits": {"memory": "200MB", "broadcast_size": "3MB", "max_attempts": 1}}
LEFT = [{"a": 1, "x": "one"}, {"a": 2, "x": "two"}, {"a": None, "x": "null"}]
RIGHT = [{"b": 1.0, "y": "uno"}, {"b": 1, "y": "eins"}, {"b": None, "y": "nil"}]


@pytest.fixture(params=["small", "large"])
def padding(request):
    """Text that makes a side too large to hold, or not."""
    return "p" * (4_000_000 if request.param == "large" else 1)


def in_order(records):
    return sorted(records, key=repr)


@pytest.mark.parametrize("how", ["inner", "left", "anti"])
def test_rows_are_merged_and_null_matches_nothing(padding, how):
    left = items([*LEFT, {"a": 8, "x": padding}]).filter(lambda row: row["a"] != 8)
    joined = left.join(items([*RIGHT, {"b": 9, "y": padding}]), on={"a": "b"}, how=how)
    matched = [LEFT[0] | {"y": "uno"}, LEFT[0] | {"y": "eins"}]
    unmatched = [row | {"y": None} for row in LEFT[1:]]
    expected = {"inner": matched, "left": matched + unmatched, "anti": LEFT[1:]}[how]
    assert in_order(joined.collect(**LIMITS)) == in_order(expected)


def test_joins_follow_one_another(padding):
    left, right = items([(1, "a"), (2, "b")]), items([(1, "c"), (9, padding)])
    joined = left.join(right, how="left").join(right, how="left").join(left, how="left")
    expected = [(1, ((("a", "c"), "c"), "a")), (2, ((("b", None), None), "b"))]
    assert joined.sort().collect(**LIMITS) == expected


@pytest.mark.parametrize("small_first", [False, True])
def test_a_small_side_is_not_shuffled(small_first):
    Path("large.csv").write_text("k,n\n" + "a,1\nb,2\n" * 500)
    large, small = read("large.csv"), items([{"k": "a", "n": 0}]).map(dict)
    left, right = (small, large) if small_first else (large, small)
    result = left.join(right, on="k", suffix="_r").write("out", output_format="jsonl")
    expected = {"k": "a", "n": 0, "n_r": "1"} if small_first else {"k": "a", "n": "1", "n_r": 0}
    assert list(result.records()) == [expected] * 500
    assert result.counters["job"]["TOTAL_LAUNCHED_REDUCES"] == 0


def test_one_keys_held_values_wait_on_disk():
    held = items(range(400)).map(lambda n: ("key", bytes([n % 256]) * 1_000_000))
    joined = items([("key", "a"), ("key", "b")]).join(held, how="left")
    found = joined.map(lambda pair: (pair[1][0], pair[1][1][0]))
    limits = {"memory": "350MB", "max_attempts": 1}
    expected = [(side, n % 256) for side in "ab" for n in range(400)]
    assert sorted(found.collect(limits=limits)) == sorted(expected)


def test_keys_that_can_never_match_are_an_error(padding):
    Path("text.csv").write_text("k\n1\n")
    joined = read("text.csv").join(items([{"k": 1, "pad": padding}]), on="k", how="left")
    with pytest.raises(JobFailed, match=r"left side has '1' \(str\).*right side has 1 .*`types="):
        joined.collect(**LIMITS)


@pytest.mark.parametrize(
    ("right", "on", "text"),
    [
        ([{"a": 1, "x": 0}], "a", "Both sides .* column 'x'. Give `suffix="),
        ([{"b": 1}], "a", "right side has no column 'a'"),
        ([(1, 2)], "a", "takes rows"),
        (["ab"], None, r"takes \(key, value\) pairs"),
    ],
)
def test_a_mistaken_join_is_named(right, on, text):
    with pytest.raises(JobFailed, match=text):
        items(LEFT).join(items(right), on=on, how="left").collect(**LIMITS)


def test_a_right_side_with_no_rows_still_has_its_columns():
    Path("header.csv").write_text("a,y\n")
    emptied = items([{"a": 1, "z": 1}]).filter(lambda row: False)
    joined = items(LEFT[:1]).join(read("header.csv"), "a", "left").join(emptied, "a", "left")
    assert joined.collect() == [LEFT[0] | {"y": None, "z": None}]


@pytest.mark.parametrize(
    ("planes", "expected"),
    [
        ("id,maker\n1,a\n2,b\n,c\n", {"a": 5, "b": 20}),
        ("id,maker\n1,a\n1,b\n", {"a": 5, "b": 5}),
        ("id,maker,n\n2,a,0\n", {"a": 20}),
        ("id,maker\n" + f"9,{'p' * 1000}\n" * 3500 + "1,a\n", {"a": 5}),
    ],
    ids=["plain", "repeated key", "suffix", "large"],
)
def test_files_that_are_joined_for_totals_give_what_rows_would(planes, expected):
    Path("planes.csv").write_text(planes)
    rows = ["id,n,note", "1,1,", "2,20,", ",300,", "1,4,", *[f"3,5000,{'p' * 1000}"] * 2000]
    Path("flights.csv").write_text("\n".join(rows))
    left = read("flights.csv", types={"id": "int", "n": "int"})
    right = read("planes.csv", types={"id": "int"})
    totals = left.join(right, "id", suffix="2").aggregate({"n": "sum"}, ["maker"])
    assert {row["maker"]: row["n"] for row in totals.collect(**LIMITS)} == expected


def test_files_that_are_joined_for_totals_may_have_the_small_side_first():
    Path("planes.csv").write_text("id,maker\n1,a\n")
    Path("flights.csv").write_text("plane\n" + "1\n2\n" * 50)
    joined = read("planes.csv").join(read("flights.csv"), {"id": "plane"})
    assert joined.aggregate({"n": "count"}, ["id"]).collect() == [{"id": "1", "n": 50}]
    joined = read("planes.csv").join(read("flights.csv", types={"plane": "int"}), {"id": "plane"})
    with pytest.raises(JobFailed, match="never match"):
        joined.aggregate({"n": "count"}, ["id"]).collect()


def test_explain_says_which_way_of_joining_runs_when():
    Path("a.csv").write_text("k,v\na,1\n")
    keys = read("a.csv").select("k").distinct(on="k")
    assert read("a.csv").join(keys, on="k", how="left").explain().splitlines()[4:] == [
        "Stage 2: join, which runs only if its right side is too large to look up",
        "  read the results of stage 1",
        "  read `a.csv` (csv) as tables",
        "  shuffle: left join on k",
        "Stage 3: output",
        "  load `join side` from the results of stage 1",
        "  read the results of stage 2",
        "  unless stage 2 ran, read `a.csv` (csv) as tables",
        "    left join on k, looking up `join side`",
    ]
