import csv
import gzip
import io
from pathlib import Path

import pytest
from formats.support import blocks_of, numbered, records_of, save, seeded, splits_of, unparsed
from hypothesis import given, settings
from hypothesis import strategies as st

from howdah.graph.errors import DataError

CLEAN = [{"name": "Ann", "age": "007"}, {"name": "Bo", "age": ""}]
OUI = Path("/usr/share/ieee-data/oui.csv")

quoted = st.text('a,"\n\r', max_size=5).map(lambda text: '"' + text.replace('"', '""') + '"')
bare = st.text('a"', max_size=4).map(lambda text: "b" + text)
row = st.tuples(quoted | bare, bare | quoted.filter(lambda cell: cell != '""')).map(",".join)
line_end = st.sampled_from(["\n", "\r\n", "\r", "\n\n"])


@settings(seeded, max_examples=200)
@given(st.lists(st.tuples(row, line_end).map("".join)), st.integers(1, 60), st.integers(1, 60))
def test_rows_and_their_lines_are_those_of_pythons_csv_at_any_size(
    tmp_path, rows, split_size, block_bytes
):
    text = "x,y\n" + "".join(rows)
    reader = csv.reader(io.StringIO(text, newline=""))
    expected, line = [], 0
    for cells in reader:
        if cells and line:
            expected.append((line + 1, dict(zip("xy", cells, strict=True))))
        line = reader.line_num
    blocks = blocks_of(save(tmp_path, text), split_size, block_bytes, format="csv")
    assert (numbered(blocks), unparsed(blocks)) == (expected, [])


@seeded
@given(st.text('a, "\n\r', max_size=40), st.integers(1, 20), st.integers(1, 20))
@pytest.mark.parametrize("header", ["x,y\n", "x, y\n"])
def test_even_malformed_text_reads_the_same_at_any_size(
    tmp_path, header, text, split_size, block_bytes
):
    def outcome(*sizes):
        try:
            blocks = blocks_of(save(tmp_path, header + text), *sizes, format="csv")
        except DataError as error:
            return str(error)
        return numbered(blocks), unparsed(blocks)

    assert outcome(split_size, block_bytes) == outcome()


@pytest.mark.skipif(not OUI.exists(), reason="needs Debian's ieee-data")
def test_the_ieee_registry_gives_the_rows_of_pythons_csv():
    with OUI.open(newline="", encoding="utf-8") as file:
        expected = list(csv.DictReader(file))
    for split_size in (4099, 1 << 30):
        assert records_of(OUI, split_size, format="csv") == expected


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("\ufeffname,age\r\nAnn,007\r\nBo,\r\n", {}),
        ("age;name\r007;Ann\r;Bo", {}),
        ('"name"\t"age"\n"Ann"\t"007"\nBo\t""\n', {}),
        ("\n,\nname,age\n\nAnn,007\n,\n  \nBo,\n\n", {}),
        ("name,age,,\nAnn,007,,\nBo,\n", {}),
        ('name, "age"\nAnn,  "007"\nBo, \n', {}),
        ("name ,age\t\nAnn,007\nBo,\n", {}),
        ("sep=:\nname:age\nAnn:007\nBo:\n", {}),
        ("sep=:\n:\nname:age\nAnn:007\nBo:\n", {}),
        *((f"name{d}age\nAnn{d}007\nBo{d}\n", {"delimiter": d}) for d in "*+?()[\\"),
        ("name§age\nAnn§007\nBo§\n", {"delimiter": "§"}),
        ('The "report, 2024\n\nname,age\nAnn,007\nBo,\n', {"skip_rows": 1}),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_rows(tmp_path, text, step):
    for split_size in (3, 1000):
        assert records_of(save(tmp_path, text), split_size, format="csv", **step) == CLEAN
    packed = save(tmp_path, gzip.compress(text.encode("utf-16")), "a.csv.gz")
    assert records_of(packed, format="csv", encoding="utf-16", **step) == CLEAN


def test_each_file_has_its_own_header(tmp_path):
    save(tmp_path, "name,age\nAnn,007\n", "a")
    save(tmp_path, "age;name\n;Bo\n", "b")
    assert records_of(tmp_path, format="csv") == CLEAN


def test_the_rows_settle_a_header_that_holds_two_delimiters(tmp_path):
    path = save(tmp_path, "item;price, net\ntea;1,5\nrye;2\n")
    assert records_of(path, format="csv")[0] == {"item": "tea", "price, net": "1,5"}


def test_one_column_and_large_fields(tmp_path):
    large = "line\n" * 100_000
    path = save(tmp_path, f'note\n"{large}"\n""\nb;c\n \nd\n')
    assert [row["note"] for row in records_of(path, 999, format="csv")] == [large, "", "b;c", "d"]


def test_a_big_file_is_cut_evenly(tmp_path):
    splits = splits_of(save(tmp_path, "a,b\n" + '1,"2\n3"\n' * 10_000), 10_001, format="csv")
    assert len(splits) == 8
    assert all(9000 < split.size < 11_000 for split in splits)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,a\n1,2,3\n", "repeats the column name 'a'"),
        ("Report\nname;age\nAnn;7\n", "`skip_rows`"),
        ("Report\nMade today\n\nname,age\nAnn,7\n", "`skip_rows`"),
        ("Report\n\nname\nAnn\n", "`skip_rows`"),
        ("a,b;c\n1,2;3\n", "Set `delimiter`"),
        ('a,b\n1,2\n3,"four\n5,6\n7,8\n', "line 3 that is not closed"),
        (b"caf\xe9,b\n1,2\n", "`encoding`"),
    ],
)
def test_a_file_that_is_no_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        records_of(save(tmp_path, text), format="csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"Smith, J,42", "3 fields"),
        (b"Smith, J,", "3 fields"),
        (b"Smith", "1 field,"),
        (b'"J" Smith,42', "malformed"),
        (b"Jos\xe9,42", "`encoding`"),
    ],
)
def test_a_faulty_row_is_left_out_and_never_shifted(tmp_path, line, message):
    blocks = blocks_of(save(tmp_path, b"name,age\nAnn,007\n%s\nBo,\n" % line), format="csv")
    [bad] = unparsed(blocks)
    assert numbered(blocks) == [(2, CLEAN[0]), (4, CLEAN[1])]
    assert bad.position.line == 3
    assert message in bad.error
    assert blocks[0].locate(1).record == "Bo,"


def test_a_spreadsheets_padded_title_names_the_setting(tmp_path):
    blocks = blocks_of(save(tmp_path, "Report,\nname,age\nAnn,7\n"), format="csv")
    assert "`skip_rows`" in unparsed(blocks)[0].error
