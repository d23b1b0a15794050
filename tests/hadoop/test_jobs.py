"""Streaming jobs, run as users run them."""

import gzip
import json
import random
import sys
import zipfile
import zlib
from collections import Counter

from workspace import ROOT

LIB = "org.apache.hadoop.mapred.lib."


def stream(workspace, *words, expect=0, **properties):
    defined = [f"-D{name.replace('_', '.')}={value}" for name, value in properties.items()]
    arguments = [*defined, "-input", "in", "-output", "out", "--json", *words]
    return workspace.run("streaming", *arguments, expect=expect)


def parts(workspace):
    return list(workspace.parts().values())


def test_the_example_counts_words(workspace):
    ran = workspace.run(ROOT / "configs/streaming.toml", "--output", "out", "--json")
    counts = dict(line.split("\t") for line in workspace.lines())
    assert sum(map(int, counts.values())) == ran.counter("COMBINE_INPUT_RECORDS")
    assert len(counts) == ran.counter("REDUCE_INPUT_GROUPS") < ran.counter("REDUCE_INPUT_RECORDS")


def test_bytes_reach_hadoops_part_undecoded_and_in_order(workspace):
    workspace.write("in/1", b"\xef\xbb\xbfb\t2\r\n\xff\0\ra\t9\tx\n\n")
    workspace.write("in/2.gz", gzip.compress(b"a\t1\nc"))
    ran = stream(workspace, "-mapper", "cat", "-reducer", "cat", "-numReduceTasks", "2")
    assert parts(workspace) == [b"a\t9\tx\na\t1\nc\t\n\xff\0\t\n", b"\t\nb\t2\n"]
    counted = [ran.counter(f"{name}_RECORDS") for name in ("MAP_INPUT", "REDUCE_OUTPUT")]
    assert counted == [6, 6]


def test_a_secondary_sort_keeps_each_group_in_one_part(workspace):
    workspace.write("in", "b.9.x.1\na.10.y\nb.10.z\na.-2.w\nb.9.v\n")
    stream(
        workspace,
        *("-mapper", "cat", "-partitioner", f"{LIB}KeyFieldBasedPartitioner"),
        stream_map_output_field_separator=".",
        stream_num_map_output_key_fields=2,
        map_output_key_field_separator=".",
        mapred_text_key_partitioner_options="-k1,1",
        mapred_output_key_comparator_class=f"{LIB}KeyFieldBasedComparator",
        mapred_text_key_comparator_options="-k1,1 -k2,2nr",
        mapred_textoutputformat_separator="=",
        mapred_reduce_tasks=2,
    )
    assert parts(workspace) == [b"b.10=z\nb.9=x.1\nb.9=v\n", b"a.10=y\na.-2=w\n"]


def test_a_combiner_keeps_a_key_of_two_fields(workspace):
    workspace.write("in", "a\t2\tx\na\t1\ty\n")
    stream(workspace, "-mapper", "cat", "-combiner", "tac", stream_num_map_output_key_fields=2)
    assert parts(workspace) == [b"a\t1\ty\na\t2\tx\n"]


def test_many_repeated_lines_all_reach_the_reducer(workspace):
    words = random.Random(1).choices([f"w{n}" for n in range(500)], range(500), k=900_000)
    workspace.write("in", "".join(f"{word}\t1\n" for word in words))
    stream(workspace, "-mapper", "cat", "-reducer", "uniq -c", "-numReduceTasks", "3")
    counted = [line.split()[:2] for line in workspace.lines()]
    assert sorted((word, int(n)) for n, word in counted) == sorted(Counter(words).items())


def test_splits_and_their_records_are_hadoops(workspace):
    workspace.write("in", "one||two||three||4")
    mapper = "sh -c 'echo $map_input_start+$mapreduce_map_input_length; cat'"
    stream(
        workspace,
        *("-mapper", mapper, "-reducer", "NONE"),
        mapred_min_split_size=4,
        mapred_map_tasks=99,
        textinputformat_record_delimiter="||",
        stream_map_output="keyonlytext",
    )
    wanted = [b"0+4\none\ntwo\n", b"4+4\n", b"8+4\nthree\n", b"12+4\n4\n", b"16+2\n"]
    assert parts(workspace) == wanted


def test_a_job_with_no_command_refuses_to_tear_a_record_into_lines(workspace):
    workspace.write("in", "one||two\nlines")
    identity = ("-mapper", "org.apache.hadoop.mapred.lib.IdentityMapper")
    ran = stream(workspace, *identity, expect=1, textinputformat_record_delimiter="||")
    assert "holds a line end" in ran.stderr


def test_n_line_maps_read_offsets_and_lazy_output_writes_no_empty_part(workspace):
    workspace.write("in", "aaaa\r\nb\nc\nd\ne")
    stream(
        workspace,
        *("-inputformat", f"{LIB}NLineInputFormat", "-mapper", "grep [abe]"),
        *("-numReduceTasks", "0", "-lazyOutput"),
        mapreduce_input_lineinputformat_linespermap=2,
        stream_non_zero_exit_is_failure="false",
    )
    assert workspace.parts() == {"part-00000": b"0\taaaa\n6\tb\n", "part-00002": b"12\te\n"}


def test_key_value_input_is_sorted_and_compressed_and_a_file_named_twice_is_read_twice(workspace):
    workspace.write("in", "b,1,2\na\n")
    stream(
        workspace,
        *("-inputformat", "KeyValueTextInputFormat", "-input", "in"),
        key_value_separator_in_input_line=",",
        mapred_output_compress="true",
    )
    packed = workspace.parts()["part-00000.deflate"]
    assert zlib.decompress(packed) == b"a\t\na\t\nb\t1,2\nb\t1,2\n"


def test_with_no_mapper_the_keys_are_offsets(workspace):
    workspace.write("in", "first row\nb\nc\nlast\n" + "x" * 80 + "\ny\n")
    stream(workspace, "-numReduceTasks", "2")
    assert parts(workspace)[0].split()[-4:] == [b"14", b"last", b"100", b"y"]
    assert parts(workspace)[1].startswith(b"19\tx")


def test_the_aggregate_reducer_has_hadoops_functions(workspace):
    values = {
        "LongValueSum:a": ["+2", "3", "3"],
        "longvaluemin:b:c": ["4", "-4"],
        "DoubleValueSum:d": ["1e7", "2"],
        "StringValueMax:e": ["😀", "\uffee"],
        "UniqValueCount:f": ["x", "y", "x"],
        "ValueHistogram:g": ["x", "x", "y\t5"],
    }
    workspace.write("in", "".join(f"{key}\t{v}\n" for key in values for v in values[key]))
    stream(workspace, "-mapper", "cat", "-reducer", "aggregate")
    assert parts(workspace)[0].decode().splitlines() == [
        "d\t1.0000002E7",
        "a\t8",
        "e\t\uffee",
        "f\t2",
        "g\t2\t2\t5\t5\t3.5\t1.5",
        "b:c\t-4",
    ]


def test_commands_find_their_files_archives_and_variables(workspace):
    workspace.write("in", "x\n")
    workspace.write("data/words.txt", "shipped\n")
    workspace.write(
        "bin/map",
        """
        cat list lib/inner - && test -w "$TMPDIR"
        echo "$A|$my_key|$mapred_job_name|$mapred_reduce_tasks|${map_input_file##*/}"
        echo reporter:counter:mine,seen,2 >&2
        """,
    )
    with zipfile.ZipFile(workspace.path / "lib.zip", "w") as archive:
        archive.writestr("inner", "unpacked\n")
    ran = stream(
        workspace,
        *("-mapper", "bin/map", "-file", "bin/map", "-files", "data/words.txt#list"),
        *("-archives", "lib.zip#lib", "-cmdenv", "A=one two=2"),
        my_key="v",
        mapreduce_job_name="named",
        mapreduce_job_queuename="night",
    )
    assert workspace.lines() == ["one two=2|v|named|1|in\t", "shipped\t", "unpacked\t", "x\t"]
    assert ran.json["counters"]["mine"] == {"seen": 2}
    assert ran.stderr.count("mapreduce.job.queuename") == 1
    assert "left files" not in ran.stderr


def test_what_a_reducer_prints_without_input_is_dropped_aloud(workspace):
    workspace.write("in", "a\n")
    ran = stream(workspace, "-mapper", "cat", "-reducer", "wc -l", "-numReduceTasks", "2")
    assert parts(workspace) == [b"1\t\n", b""]
    assert "LINES_DROPPED_FROM_REDUCERS_WITH_NO_INPUT = 1" in ran.stderr


def test_a_reducer_that_cannot_start_is_refused_before_any_map(workspace):
    workspace.write("in", "a\n")
    workspace.write("reduce.sh", b"#!/bin/sh\r\ncat\r\n")
    ran = stream(workspace, "-mapper", "cat", "-reducer", "reduce.sh", expect=2)
    assert "carriage return" in ran.json["error"]
    assert ran.counter("TOTAL_LAUNCHED_MAPS") == 0


def test_resume_keeps_work_when_a_limit_is_raised_but_not_when_a_script_changes(workspace):
    workspace.write("in/good", "a\n")
    workspace.write("code/label.py", "TEXT = 'old'")
    mapper = workspace.write(
        "code/map.py", "def main():\n    import label\n    print(label.TEXT)\nmain()"
    )
    gate = workspace.path / "gate"
    words = ("-mapper", f"{sys.executable} -B {mapper}", "-reducer", f"cat - {gate}", "--resume")
    ran = stream(workspace, *words, expect=1, mapreduce_reduce_maxattempts=1)
    assert "exited with status 1" in ran.stderr
    assert "No such file" in ran.stderr
    gate.touch()
    assert stream(workspace, *words, mapreduce_reduce_maxattempts=3).counter("RECOVERED_MAPS") == 1
    workspace.write("code/label.py", "TEXT = 'new'")
    assert "label.py changed" in stream(workspace, *words, "--overwrite").stderr
    assert workspace.lines() == ["new\t"]


def test_commands_and_functions_chain_and_a_script_beside_the_config_is_shipped(workspace):
    workspace.write("job/in", "b a\nb\n")
    workspace.write("job/words.sh", "tr ' ' '\\n'")
    workspace.write("job/count.py", "def reducer(word, blanks):\n    yield word, len(list(blanks))")
    workspace.write(
        "job/job.toml",
        """
        job = { input = "in", output = "../out", output_format = "jsonl" }
        step = [
            { mapper = "sh words.sh" },
            { mapper = "tr a-z A-Z" },
            { script = "count.py" },
            { reducer = "sed s/2/two/" },
        ]
        """,
    )
    workspace.run("job/job.toml")
    rows = [json.loads(line) for line in workspace.lines()]
    assert rows == [{"key": "A", "value": "1"}, {"key": "B", "value": "two"}]


def test_a_shipped_file_is_executable_and_its_original_is_left_alone(workspace):
    workspace.write("in", "a\n")
    script = workspace.write("a.sh", "#!/bin/sh\ntr a A\n")
    options = ["-files", "a.sh", "-mapper", "bash -c './a.sh | cat'", "-reducer", "NONE"]
    workspace.run("streaming", *options, "-input", "in", "-output", "out")
    assert (workspace.lines(), script.stat().st_mode & 0o111) == (["A\t"], 0)
