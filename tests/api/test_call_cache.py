"""A call is made once for its arguments, and its result is never stale or paid for in silence."""

import dataclasses
import os
import shutil
import sqlite3
import sys
import warnings
from pathlib import Path

import pyarrow as pa
import pytest
from api.test_reuse import calls, run

import howdah
from howdah import JobFailed

HEAD = """
import asyncio, dataclasses, functools, os, random, sqlite3, subprocess, time, howdah, pyarrow
TIMES = 1

def note(record):
    with open("calls", "a") as file:
        print(record, file=file)

def ask(word):
    note(word)
    return word.upper() * TIMES
"""


def collected(chain, more="", action="collect()"):
    return run(f"{HEAD}\n{more}\nresult = howdah.{chain}.{action}")["result"]


def asked(words="ab", settings="", more="", function="ask", **options):
    return collected(
        f"items({list(words)}).map({function}, cache='cache', {settings})", more, **options
    )


def stops(match, *arguments, **options):
    calls()
    with pytest.raises(JobFailed, match=match):
        asked(*arguments, **options)
    assert calls() == []


def test_other_verbs_outputs_and_actions_share_the_results():
    one_map = "collect(cluster={'cores': 1})"  # Two maps could both call at the same moment.
    assert (asked("aba", action=one_map), calls()) == (["A", "B", "A"], ["a", "b"])
    rows = "items([{'n': 1, 'w': 'b'}, {'n': 2, 'w': 'c'}])"
    chain = f"{rows}.with_column('x', ask, on='w', cache='cache', concurrency=3)"
    result = collected(chain, action="write('out.jsonl')")
    assert list(result.records()) == [{"n": 1, "w": "b", "x": "B"}, {"n": 2, "w": "c", "x": "C"}]
    counters = result.counters["task"]
    assert (counters["CACHE_HITS"], counters["CACHE_MISSES"], calls()) == (1, 1, ["c"])


VERBS = {
    "flat_map(f": "note(r['n']); yield from [r] * r['n']",
    "filter(f": "note(r['n']); r['seen'] = 1; return r['n']",
    "filter(f, on='n'": "note(r); return r",
    "with_column('m', f": "note(r['n']); return {r.pop('n')}",
    "map(f": "note(r['n']); return pyarrow.table({'m': [r['n']] * 2})",
    "map_batches(f": "[note(e['n']) for e in r]; return [[e] for e in r]",
    "map_batches(f, batch_format='arrow'": (
        "[note(n) for n in r['n']]; return {'m': r['n'].cast('int8'), 'w': ['x'] * len(r)}"
    ),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_gives_what_it_would_without_a_cache_and_is_handed_only_the_misses(verb):
    def given(numbers, cache=", cache='cache'"):
        chain = f"items({[{'n': n} for n in numbers]}).{verb}{cache})"
        return collected(
            chain, f"def f(r): {VERBS[verb]}", "collect(cluster={'cores': 1})"
        ), calls()

    assert given([2, 0, 2])[1] == ["0", "2"]
    assert given([0, 1, 2, 1]) == (given([0, 1, 2, 1], "")[0], ["1"])


def test_a_cached_batch_keeps_its_types_and_must_give_a_result_for_each_record():
    chain = "items([{'n': 1}, {'n': 2}]).map_batches(%s, batch_format='arrow', cache=%r)"
    for _ in range(2):
        table = collected(
            chain % ("lambda t: {'n': t['n'].cast('int8')}", "c"), action="to_arrow()"
        )
        assert table == pa.table({"n": pa.array([1, 2], pa.int8())})
    with pytest.raises(JobFailed, match="one result for each record, but it gave 0 for"):
        collected(chain % ("lambda t: t[:0]", "other"))


def test_a_row_is_stored_without_its_columns_whole_dictionary():
    rows = [{"w": f"{n:100}"} for n in range(200)]
    coded = howdah.items(rows).map_batches(
        lambda t: {"w": t["w"].dictionary_encode()}, batch_format="arrow", cache="cache"
    )
    assert coded.collect(cluster={"cores": 1}) == rows
    assert sum(each.stat().st_size for each in Path("cache").rglob("*.results")) < 200 * 1500


def test_the_good_records_of_a_failed_batch_are_stored():
    more = "def f(words):\n    assert 'c' not in words\n    return list(map(ask, words))"
    chain = "items(list('abcde')).map_batches(f, cache='cache', reject=AssertionError)"
    for made in (list("abde"), []):
        with pytest.warns(match="Set aside 1 record"):
            assert (collected(chain, more), calls()) == (list("ABDE"), made)


@pytest.mark.parametrize("define", ["def", "async def"])
def test_equal_arguments_share_one_result_in_every_map(define):
    more = f"{define} draw(word):\n    time.sleep(0.01)\n    return word, os.urandom(8)"
    first = asked("abc" * 8, "concurrency=4, records_per_task=6", more, "draw")
    assert len(set(first)) == 3
    assert asked("abc", "", more, "draw") == first[:3]


def test_a_failed_job_stores_its_calls_in_flight_and_the_rerun_makes_only_the_failed():
    more = """
def f(word):
    while word != "h" and os.path.exists("broken") and not os.path.exists("failed"):
        time.sleep(0.01)
    if word == "h" and os.path.exists("broken"):
        open("failed", "w").close()
        raise ValueError(word)
    time.sleep({"a": 0.1, "e": 0.6}.get(word, 0))
    return ask(word)
"""
    Path("broken").touch()
    job = "habcdefg", "concurrency=8, retries=0, records_per_task=4", more, "f"
    with pytest.raises(JobFailed, match="ValueError"):
        asked(*job, action="collect(cluster={'cores': 2})")
    os.remove("broken")
    assert (asked(*job), calls()) == (list("HABCDEFG"), list("abcdefgh"))


def test_hits_load_no_model_and_use_no_rate():
    model = "class Model:\n def __init__(self): note('load')\n def __call__(self, w): return ask(w)"
    assert asked("abcd", "concurrency=1", model, "Model") == list("ABCD")
    assert calls() == [*"abcd", "load"]
    assert (asked("abcd", "rate='1/h'", model, "Model"), calls()) == (list("ABCD"), [])


def test_an_argument_without_a_key_is_refused_at_its_record():
    with pytest.raises(JobFailed, match=r"(?s)whose type is range.*range\(0, 2\)"):
        howdah.items([range(2)]).map(len, cache="cache").collect()


def test_a_change_stops_the_action_until_it_is_kept_or_redone():
    asked()
    stops(r'2 stored results of `ask`, but `TIMES` changed.*on_change="keep"', more="TIMES = 2")
    with pytest.warns(match="Not using 2 stored results.*`TIMES` changed"):
        assert asked(settings="on_change='redo'", more="TIMES = 2") == ["AA", "BB"]
    assert calls() == ["a", "b"]
    with warnings.catch_warnings(action="error"):
        assert asked(settings="on_change='redo'", more="TIMES = 2") == ["AA", "BB"]
        assert (asked(), calls()) == (["A", "B"], [])
    with pytest.warns(match="Keeping 2 stored results"):
        assert asked("abc", "on_change='keep'", "TIMES = 3") == ["A", "B", "CCC"]
    assert (asked("abc", more="TIMES = 3"), calls()) == (["A", "B", "CCC"], ["c"])
    stops("of `ask`, so `note` cannot keep them", settings="on_change='keep'", function="note")


def test_a_change_to_the_further_arguments_is_named():
    more = "def repeat(word, times): return ask(word) * times"
    assert asked("a", "args=[1]", more, "repeat") == ["A"]
    stops("but `args` or `kwargs` changed. No call", "a", "args=[2]", more, "repeat")


def test_a_function_that_has_stored_nothing_may_change():
    with pytest.raises(JobFailed, match="TypeError"):
        asked(settings="retries=0", more="TIMES = None")
    assert asked() == ["A", "B"]


def test_a_later_functions_change_is_found_before_any_call():
    chain = "items(['%s']).map(ask, cache='one').map(lambda w: w * N, cache=%r)"
    collected(chain % ("a", "two"), "N = 1")
    with pytest.raises(JobFailed, match="`N` changed"):
        collected(chain % ("b", "two"), "N = 2")
    with pytest.raises(JobFailed, match="Two functions have the cache"):
        collected(chain.replace("one", "new") % ("b", "new"), "N = 2")
    assert calls() == ["a"]


@pytest.mark.parametrize("how", ["open", "remembered", "process"])
def test_a_file_that_the_arguments_name_belongs_to_that_call(how):
    body = {
        "open": "open(name).read()",
        "remembered": "remembered(name)",
        "process": "subprocess.run(['cat', name], capture_output=True, text=True).stdout",
    }[how]
    more = "@functools.cache\ndef remembered(name): return open(name).read()\n"
    more += f"def f(pair):\n    name = pair[0]\n    note(name + str(pair[1]))\n    return {body}"
    job = [("a", 1), ("b", 1), ("a", 2)], "concurrency=1", more, "f"
    for name in "ab":
        Path(name).write_text(name)
    assert (asked(*job), calls()) == (list("aba"), ["a1", "a2", "b1"])
    Path("a").write_text("A")
    os.utime("b")
    assert (asked(*job), calls()) == (list("AbA"), ["a1", "a2"])


def test_input_files_that_are_read_as_paths_belong_to_their_calls():
    os.mkdir("in")
    for name in "ab":
        Path("in", name).write_text(name)
    chain = "read('in', format='path').map(lambda p: ask(open(p).read()), cache='c', concurrency=2)"
    for made, text in (["a", "b"], "x"), (["x"], "y"), (["y"], "y"):
        result = collected(chain, action="write('out', incremental=True)")
        assert (sorted(result.records()), calls()) == (sorted(["B", made[0].upper()]), made)
        Path("in/a").write_text(text)


def test_any_other_file_and_any_variable_belong_to_the_function(monkeypatch):
    more = "def f(word): return ask(word) + open('ending').read() + os.environ.get('TONE', '')"
    job = {"more": more, "function": "f"}
    Path("ending").write_text("!")
    assert asked(**job) == ["A!", "B!"]
    Path("ending").write_text("?")
    stops("but ending changed", **job)
    Path("ending").write_text("!")
    stops("the environment variable TONE changed", settings="env={'TONE': 'loud'}", **job)
    monkeypatch.setenv("UNREAD", "1")
    assert (asked(**job), calls()) == (["A!", "B!"], [])


def test_an_incremental_run_of_hits_still_depends_on_what_the_function_read():
    job = {"more": "def f(word): return ask(word) + open('ending').read()", "function": "f"}
    Path("ending").write_text("!")
    asked(**job)
    asked(**job, action="write('out', incremental=True)")
    Path("ending").write_text("?")
    with pytest.warns(match="Not using 2"):
        result = asked(settings="on_change='redo'", **job, action="write('out', incremental=True)")
    assert sorted(result.records()) == ["A?", "B?"]


def test_a_growing_cache_is_no_reason_to_redo_a_task_and_reused_calls_count_as_hits():
    chain = "items(['a', 'b']).map(lambda word: ask(word) + 'kept/answers', cache='kept/answers')"
    collected(chain, action="write('out', incremental=True)")
    result = collected(chain, action="write('out', incremental=True)")
    counters = result.counters["task"]
    assert (list(result.redone), counters["CACHE_HITS"], counters["CACHE_MISSES"]) == ([], 2, 0)


def test_a_module_that_is_imported_in_the_call_counts_by_what_it_does(own):
    job = {"more": "def f(word):\n    import late\n    return word * late.N", "function": "f"}
    Path("late.py").write_text("N = 1\n")
    asked(**job)
    Path("late.py").write_text("# Why.\nN = 1\n")
    assert asked(**job) == ["a", "b"]
    Path("late.py").write_text("N = 2\n")
    stops("late.py changed", **job)


def test_files_that_the_function_writes_never_count():
    more = """
def f(word):
    with open("log", "a+") as log, sqlite3.connect("log.db", timeout=60) as db:
        log.write(word)
        db.execute("INSERT INTO log VALUES (?)", [word])
    if not os.path.exists(word):
        open(word, "w").close()
    return ask(word) + open(word).read()
"""
    sqlite3.connect("log.db").execute("CREATE TABLE log (word)").connection.close()
    asked(more=more, function="f")
    os.remove("a")
    assert (asked("abc", more=more, function="f"), calls()) == (list("ABC"), list("abc"))
    assert (asked("abc", more=more, function="f"), calls()) == (list("ABC"), [])


def test_a_copied_project_follows_its_own_files(tmp_path, monkeypatch):
    os.mkdir("old")
    monkeypatch.chdir("old")
    Path("ending").write_text("!")
    job = {
        "more": "def f(w): return ask(w) + open(os.path.abspath('ending')).read()",
        "function": "f",
    }
    asked(**job)
    calls()
    monkeypatch.chdir(shutil.copytree(tmp_path / "old", tmp_path / "new"))
    assert (asked(**job), calls()) == (["A!", "B!"], [])
    Path("ending").write_text("?")
    stops("new/ending changed", **job)


def test_results_of_the_programs_own_class_come_back_as_that_class():
    @dataclasses.dataclass
    class Answer:
        text: bytes

    answers = howdah.items([3, 4]).map(lambda n: Answer(os.urandom(n)), cache="cache")
    first = answers.collect()
    assert (answers.collect(), type(first[0])) == (first, Answer)


def test_damage_costs_only_the_results_that_it_touches():
    words = [letter * 200_000 for letter in "abc"]
    job = words, "", "def f(word):\n    note(word[0])\n    return word", "f"
    asked(*job)
    [file] = Path("cache").rglob("*.results")
    file.write_bytes(file.read_bytes().replace(b"\0bbb", b"\0bBb"))
    calls()
    with pytest.warns(match="Called again for 1 cached result that could not be read"):
        assert (asked(*job), calls()) == (words, ["b"])
    (file.parent / "function").unlink()
    stops("3 stored results of `f`, but its notes on the function are lost", *job)


SCRIPT = """
import os
from howdah import task

def note(text):
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as file:
        print(text, file=file)

def setup_worker():
    note("load")

def mapper(line):
    note(line)
    yield line + task.params["ending"], 1

def reducer(key, counts):
    yield key, sum(counts)
"""


def configured(script=SCRIPT, **settings):
    Path("job.py").write_text(script)
    Path("in.txt").write_text("a\nb\na\n")
    job = {"script": "job.py", "input": "in.txt", "output": "out", "cache": "cache"}
    job |= {"params": {"ending": "!"}, "concurrency": 1} | settings
    return sorted(howdah.run({"job": job}, overwrite=True).records())


def test_a_configs_step_is_cached_and_its_parameters_count():
    assert configured(sort="total", reducers=2) == ["a!\t2", "b!\t1"]
    assert calls() == ["a", "b", "load"]
    assert configured(SCRIPT.replace("sum(counts)", "max(counts)")) == ["a!\t1", "b!\t1"]
    with pytest.raises(JobFailed, match="the parameter `ending` changed"):
        configured(params={"ending": "?"})
    assert howdah.test("job.py", ["a"], {"ending": "."}).results == [("a.", 1)]
    assert calls() == ["a", "load"]


@pytest.mark.parametrize(
    ("script", "settings", "message"),
    [
        (SCRIPT + "def finish_map(): pass", {}, "with `finish_map` cannot have `cache`"),
        (SCRIPT.replace("task.params", "task.output_dir"), {}, "cannot use `task.output_dir`"),
        (SCRIPT, {"cache": "out/cache"}, "is inside the output"),
        (SCRIPT, {"cache": None, "on_change": "keep"}, "on_change is for a function with `cache`"),
        (SCRIPT, {"cache": "s3://bucket/cache"}, "must be a local path"),
        (SCRIPT, {"cache": "in.txt"}, "Cannot use the cache .*in.txt"),
    ],
    ids=range(6),
)
def test_what_a_cache_cannot_serve_is_refused(script, settings, message):
    with pytest.raises(JobFailed, match=message):
        configured(script, **settings)


@pytest.mark.parametrize("home", ["the script", "a module"])
def test_the_methods_of_an_arguments_class_count_as_the_functions_code(own, home):
    source = "import dataclasses\n@dataclasses.dataclass\nclass Word:\n    text: str\n"
    source += "    def upper(self): return self.text.upper()"

    def given(ending, settings=""):
        if home == "a module":
            sys.modules.pop("words", None)
            own(words=source + ending)
        more = "from words import Word" if home == "a module" else source + ending
        return collected(f"items(['a', 'b']).map(Word).map(ask, cache='cache', {settings})", more)

    assert given("") == given("  # A comment.") == ["A", "B"] and len(calls()) == 2
    with pytest.raises(JobFailed, match=r"class .*Word changed.*No call was made"):
        given(" * 2")
    with pytest.warns(match="Not using 2"):
        assert given(" * 2", "on_change='redo'") == ["AA", "BB"]


def test_kept_results_last_no_longer_than_their_cache_and_can_be_redone():
    Path("in.txt").write_text("a\n")

    def persisted(times, settings="cache='cache'"):
        chain = f"read('in.txt').map(ask, {settings})"
        return collected(chain, f"TIMES = {times}", "persist('kept').collect()")

    assert persisted(1) == ["A"]
    with pytest.warns(match="Keeping 1 stored result"):
        assert persisted(2, "cache='cache', on_change='keep'") == ["A"]
    assert (persisted(2), persisted(2, "cache='other'")) == (["A"], ["AA"])
    with pytest.warns(match="Not using 1 stored result.*kept from earlier code"):
        assert asked("a", "on_change='redo'", "TIMES = 2") == ["AA"]
    calls()
    assert (asked("a", more="TIMES = 2"), calls()) == (["AA"], [])


def test_a_word_that_is_a_folders_name_does_not_own_a_file_that_the_whole_batch_reads():
    os.mkdir("data")
    Path("data/prefix").write_text("old")
    more = "def tag(words): return [open('atad'[::-1] + '/prefix').read() + w for w in words]"
    chain = "items(['big', 'data']).map_batches(tag, cache='cache')"
    assert collected(chain, more, "collect(split_size='1MB')") == ["oldbig", "olddata"]
    Path("data/prefix").write_text("new")
    with pytest.raises(JobFailed, match="prefix changed"):
        collected(chain, more)


def test_a_file_that_was_tested_for_counts_once_it_appears():
    more = "def has(word): return os.path.exists(word + '.txt')"
    assert asked(more=more, function="has") == asked(more=more, function="has") == [False, False]
    Path("b.txt").touch()
    stops(r"b\.txt changed", more=more, function="has")
