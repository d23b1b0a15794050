"""The columnar code against a slow reading of Hadoop's rules, one record at a time."""

import re
from decimal import Decimal
from functools import cmp_to_key

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from howdah.graph.errors import UsageError
from howdah.hadoop import hashing
from howdah.hadoop.aggregate import java_double
from howdah.hadoop.keyspec import KeySpec, parse_key_specs
from howdah.hadoop.lines import KeyedLines, Spans, whole_lines
from howdah.hadoop.rows import Encoder, GroupTally, Layout, expand
from howdah.hadoop.settings import Framing
from howdah.hadoop.sortkeys import sort_keys
from howdah.schema.arrays import KEY, from_bytes
from howdah.shuffle.order import already_sorted, sort_batch, with_continuation

quick = settings(derandomize=True, deadline=None, max_examples=120, database=None)


def made_of(*pieces, size=8):
    return st.lists(st.sampled_from(pieces), max_size=size).map(b"".join)


SEPARATORS = st.sampled_from([b"\t", b":", b"::"])
TEXTS = made_of(b"\t", b":", b"a", b"b", b"\0", b"\1", b"\2", b"\xff", "é".encode(), "😀".encode())
NUMBERS = made_of(b"\t", b"-", b"+", b" ", b".", b"0", b"0", b"1", b"5", b"9" * 19, b"e2 ", b"e-1x")
SPECS = st.lists(
    st.builds(
        KeySpec,
        *(st.integers(least, 3) for least in (1, 1, 0, 0)),
        st.booleans(),
        st.booleans(),
    ),
    min_size=1,
    max_size=3,
)


def several(keys):
    return st.lists(keys, min_size=1, max_size=12)


def as_lines(texts):
    return from_bytes([text + b"\n" for text in texts])


def java_hash(units, value):
    for unit in units:
        value = (31 * value + unit) % 2**32
    return value


def signed(data):
    return memoryview(data).cast("b")


def selected(key, spec, separator):
    fields = key.split(separator)

    def start_of(field):
        return sum(len(each) + len(separator) for each in fields[: field - 1])

    start = start_of(spec.start_field) + spec.start_byte - 1
    if start >= len(key):
        return None
    if not 0 < spec.end_field <= len(fields):
        return key[start:]
    return key[
        start : start_of(spec.end_field) + (spec.end_byte or len(fields[spec.end_field - 1]))
    ]


def number(text):
    match = re.match(rb"[ \t]*([-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,9})?)", text)
    return Decimal(match[1].decode()) if match else 0


def compare(left, right, specs, separator):
    for spec in specs:
        fields = [selected(key, spec, separator) for key in (left, right)]
        a, b = ([] if f is None else [number(f) if spec.numeric else f] for f in fields)
        if a != b:
            return 1 if (a > b) != spec.reverse else -1
    return 0


@quick
@given(several(st.binary(max_size=20)), st.integers(1, 1009))
def test_the_default_partitioner_is_javas_hash_of_signed_bytes(keys, reducers):
    wanted = [java_hash(signed(key), 1) % 2**31 % reducers for key in keys]
    assert hashing.by_text_hash(from_bytes(keys), reducers).tolist() == wanted


def test_keys_of_any_length_hash_alike():
    keys = [b"", bytes(range(256)) * 128, b"", b"x", bytes(range(255)) * 300, b"end"]
    wanted = [java_hash(signed(key), 1) % 2**31 % 997 for key in keys]
    assert hashing.by_text_hash(from_bytes(keys), 997).tolist() == wanted


@quick
@given(several(TEXTS), SPECS | st.just([]), SEPARATORS)
def test_the_key_field_partitioner_hashes_the_chosen_fields(keys, specs, separator):
    wanted = []
    for text in (key.decode(errors="replace") for key in keys):
        chosen = b"".join(selected(text.encode(), spec, separator) or b"" for spec in specs)
        units = signed(chosen) if specs else memoryview(text.encode("utf-16-le")).cast("H")
        wanted.append(java_hash(units, 0) % 2**31 % 101)
    assert hashing.by_key_fields(from_bytes(keys), specs, separator, 101).tolist() == wanted


@quick
@given(several(TEXTS) | several(NUMBERS), SPECS, SEPARATORS)
def test_sort_keys_compare_as_the_key_field_comparator_does(keys, specs, separator):
    codes = sort_keys(Spans.of(as_lines(keys), less=1), specs, separator).to_pylist()
    for left, a in zip(keys, codes, strict=True):
        for right, b in zip(keys, codes, strict=True):
            assert (a > b) - (a < b) == compare(left, right, specs, separator), (left, right)


@quick
@given(st.lists(NUMBERS, min_size=1, max_size=40), st.booleans())
def test_numbers_sort_by_their_exact_value(keys, reverse):
    specs = [KeySpec(numeric=True, reverse=reverse)]
    codes = sort_keys(Spans.of(as_lines(keys), less=1), specs, b"\t").to_pylist()
    by_code = [keys[row] for row in sorted(range(len(keys)), key=codes.__getitem__)]
    assert by_code == sorted(keys, key=cmp_to_key(lambda a, b: compare(a, b, specs, b"\t")))


@quick
@given(several(TEXTS), SEPARATORS, st.integers(1, 3), SEPARATORS, st.booleans())
def test_a_line_is_cut_at_its_nth_separator(lines, separator, fields, joiner, pad):
    wanted = []
    for line in lines:
        parts = line.split(separator)
        key, value = separator.join(parts[:fields]), separator.join(parts[fields:])
        wanted.append((key + joiner + value if pad or len(parts) > fields else line) + b"\n")
    records = KeyedLines(as_lines(lines), Framing(separator, fields))
    assert records.joined(joiner, pad).to_pylist() == wanted


@quick
@given(st.lists(made_of(b"a", b"\r", b"\n"), max_size=8), st.integers(1, 6))
def test_lines_and_blocks_do_not_depend_on_how_the_bytes_arrive(pieces, size):
    def blocks(stream):
        return [block.to_pylist() for block in whole_lines(stream, size, returns_end_lines=True)]

    whole = b"".join(pieces)
    assert blocks(pieces) == blocks([whole])
    assert [line[:-1] for block in blocks(pieces) for line in block] == whole.splitlines()


@quick
@given(
    st.lists(
        st.sampled_from([b"a\t1", b"a\t2", b"b\t1", b"c\t", b"long" * 9 + b"\t"]),
        min_size=1,
        max_size=60,
    )
)
def test_counting_repeated_lines_keeps_each_keys_values_in_order(lines):
    encoder = Encoder(Layout(Framing(b"\t"), b"\t", True, (), b"\t"), None)
    batch = encoder.encode(as_lines(lines))[0].sort_by(KEY)
    got = [line[:-1] for column in expand(already_sorted(batch)) for line in column.to_pylist()]
    assert got == sorted(lines, key=lambda line: line.split(b"\t")[0])


@pytest.mark.parametrize("chunk_bytes", [1, 100, 300, 1 << 20])
def test_a_group_that_spans_chunks_is_counted_once(chunk_bytes):
    sizes = {b"a": 2, b"b": 9, b"c": 1, b"d": 5, b"e": 7}
    lines = [b"%s\t%d" % (key, n) for key, size in sizes.items() for n in range(size)]
    encoder = Encoder(Layout(Framing(b"\t"), b"\t", True, (), b"\t"), None)
    chunks = with_continuation(sort_batch(encoder.encode(as_lines(lines))[0], chunk_bytes))
    tally = GroupTally(KEY)
    list(tally.passing(chunks))
    assert (tally.groups, tally.records) == (5, 24)
    assert tally.heaviest() == [("'b'", 9), ("'e'", 7), ("'d'", 5)]


@pytest.mark.parametrize(
    ("options", "specs"),
    [
        ("", []),
        ("-rn", [KeySpec(numeric=True, reverse=True)]),
        ("-k 2n,3.4r", [KeySpec(2, 1, 3, 4, True, True)]),
        ("-k1.2 -r -k2,2n", [KeySpec(1, 2, reverse=True), KeySpec(2, 1, 2, numeric=True)]),
    ],
)
def test_shared_flags_reach_only_specs_without_their_own(options, specs):
    assert list(parse_key_specs(options, "options")) == specs


@settings(quick, max_examples=400)
@given(st.text("-k-k12,,.nr 0x٣", max_size=12))
def test_any_key_options_give_specs_or_an_error_that_names_the_property(options):
    try:
        specs = parse_key_specs(options, "the.property")
    except UsageError as error:
        assert "the.property" in str(error)
    else:
        assert bool(specs) == bool(options.strip())
        assert all(spec.start_field and spec.start_byte for spec in specs)


def test_doubles_are_written_as_java_writes_them():
    numbers = [0.0, 3.0, 0.001, 0.00012, 9999999.0, 1e7, -10000002.0, 1e300, float("-inf")]
    written = b"0.0 3.0 0.001 1.2E-4 9999999.0 1.0E7 -1.0000002E7 1.0E300 -Infinity"
    assert list(map(java_double, numbers)) == written.split()
