"""Hadoop's command line and properties, as far as the settings that they become."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from howdah.commit.fingerprint import settings_of
from howdah.config.loading import load_job
from howdah.graph.errors import UsageError
from howdah.hadoop.command_line import split_words, with_path
from howdah.hadoop.command_step import command_step_of
from howdah.hadoop.options import read_job, split_options
from howdah.hadoop.program import check
from howdah.hadoop.properties import normalise
from howdah.storage.listing import list_inputs

RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive"


@pytest.fixture(autouse=True)
def _folder(workspace, monkeypatch):
    workspace.write("in/a.txt", "a\n")
    monkeypatch.chdir(workspace.path)


def spec_of(*words, source=("-input", "in")):
    spec = load_job(read_job(split_options([*source, "-output", "out", *words])[0]).config)
    check(command_step_of(spec.stages[0]))
    return spec


def listed(*words):
    spec = spec_of(source=words)
    return [
        file.path.decode().rpartition("/in/")[2]
        for file in list_inputs(spec.stages[0].inputs[0].paths, spec.output)
    ]


def test_words_are_split_as_hadoop_splits_them():
    command = """a  x='y z' "c 'd"e '' a\\ b\tc 'open end"""
    assert split_words(command) == ["a", "x=", "y z", "c 'd", "e", "a\\", "b\tc", "open end"]


def test_a_replaced_path_leaves_the_other_words_as_they_were():
    command = with_path("a --x='../b' ../bc 'sh ../b|c'", "../b", "/b")
    assert split_words(command) == ["a", "--x=", "/b", "../bc", "sh /b|c"]


def test_the_last_value_wins_under_either_name_and_beats_a_conf_file(workspace):
    workspace.write(
        "job.xml",
        "<configuration><property><name>mapreduce.job.reduces</name><value>9</value></property>"
        "<property><name>my.home</name><value>/x</value></property></configuration>",
    )
    words = ["-Dmapreduce.job.reduces=2", "-jobconf", "mapred.reduce.tasks=3", "-conf", "job.xml"]
    step = spec_of(*words, "-D", "my.file=${my.home}/a=${unset}").stages[0]
    assert step.reducers == 3
    assert step.step.hadoop == {"my.home": "/x", "my.file": "/x/a=${unset}"}
    assert spec_of(*words, "-numReduceTasks", "5").stages[0].reducers == 5


def test_limits_and_tuning_stay_out_of_the_fingerprint():
    properties = {
        "mapred.task.timeout": "90000",
        "mapreduce.map.maxattempts": "2",
        "mapreduce.reduce.memory.mb": "512",
        "mapreduce.map.speculative": "true",
        "mapreduce.map.java.opts": "-Xmx1g",
        "mapred.job.queue.name": "night",
    }
    job = {"input": "in", "output": "out", "mapper": "cat"}
    tuned = load_job({"job": job | {"hadoop": properties}})
    assert settings_of(tuned.stages[0]) == settings_of(load_job({"job": job}).stages[0])
    assert (tuned.limits.timeout, tuned.limits.max_attempts) == (90, 2)
    assert (tuned.limits.memory, tuned.scheduler.speculation) == (512 << 20, True)
    assert "mapreduce.map.java.opts, mapreduce.job.queuename" in tuned.notes[0]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("-input hdfs://name/data", "hdfs://"),
        ("-input s3a://key:secret@bucket/data", "no key, token"),
        ("-fs hdfs://name", "hdfs://"),
        ("-input nothing", "nothing does not exist"),
        ("-inputformat SequenceFileInputFormat", "SequenceFileInputFormat"),
        ("-outputformat com.example.Multiple", "com.example.Multiple"),
        ("-partitioner com.example.HashPartitioner", "com.example.HashPartitioner"),
        ("-mapper com.example.Mapper", "Java class"),
        ("-io typedbytes", "typedbytes"),
        ("-D stream.map.output=rawbytes", "rawbytes"),
        ("-inputreader StreamXmlRecordReader", "-inputreader"),
        ("-D novalue", "novalue"),
        ("-D stream.num.map.output.key.field=2", "Did you mean stream.num.map.output.key.fields"),
        ("-D stream.num.map.output.key.fields=two", "'two'"),
        ("-D mapred.linerecordreader.maxlength=9", "drops long lines"),
        ("-D mapred.text.key.comparator.options=-k2g", "-k2g"),
        ("-D mapred.output.compress=true -D mapred.output.compression.codec=Snappy", "Snappy"),
        ("-mapper cat -mapper rev", "twice"),
        ("-mapper cat file", "'file' follows no option"),
        ("-maper cat", "Did you mean -mapper"),
        ("-mapper -reducer cat", "-mapper needs a value"),
        ("-numReduceTasks many", "-numReduceTasks"),
        ("-files gone.py", "gone.py"),
        ("-conf in/a.txt", "in/a.txt"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(words, named):
    with pytest.raises(UsageError, match=named):
        spec_of(*words.split())


def test_a_config_may_leave_property_names_unquoted_and_its_own_limits_win(workspace):
    job = '[job]\ninput = "in"\noutput = "out"\nmapper = "cat"\n[job.hadoop]\n'
    workspace.write("job.toml", f"{job}my.depth = 3\nmapreduce.map.maxattempts = 1")
    spec = load_job("job.toml", ["limits.max_attempts=4"])
    assert (spec.stages[0].step.hadoop, spec.limits.max_attempts) == ({"my.depth": "3"}, 4)


def test_scripts_count_as_code_but_files_that_a_command_tests_or_appends_to_do_not(workspace):
    flag, log, rules = (workspace.write(name, "x") for name in ("flag", "log", "rules"))
    spec = spec_of("-mapper", f"sh -c 'test -f {flag} && tee {log} | awk -f {rules}'")
    assert command_step_of(spec.stages[0]).code == [str(rules)]


@pytest.mark.parametrize("command", ["../map.sh {}", "sh ../map.sh {}", "sh '../map.sh' {}"])
def test_a_script_above_the_config_runs_in_place_whatever_its_path_holds(
    workspace, monkeypatch, command
):
    script = workspace.write("my project/map.sh", "cat")
    workspace.write("map.sh", "The working folder's script, which the config's must beat.")
    job = f'input = "../../in"\noutput = "out"\nmapper = "{command.format("old/../map.sh.log")}"'
    config = workspace.write("my project/jobs/job.toml", f"[job]\n{job}")
    monkeypatch.chdir("in")
    step = command_step_of(load_job(str(config)).stages[0])
    assert step.mapper.words[-2:] == [str(script), "old/../map.sh.log"]
    assert step.code == [str(script)]


def test_references_that_never_end_are_refused():
    with pytest.raises(UsageError, match="refers to itself"):
        normalise({"a": "x${b}", "b": "${a}"})
    with pytest.raises(UsageError, match="characters long"):
        normalise({"a": "${a}" * 1000})


def test_inputs_take_commas_braces_and_hadoops_globs(workspace):
    for name in ("b.txt", "c.log", "x,y", "*", "_hidden"):
        workspace.write(f"in/{name}", "x\n")
    assert listed("-input", "in/a.txt,in/{b,missing}.txt", "in/x,y") == ["a.txt", "b.txt", "x,y"]
    assert listed("-input", f"file://{workspace.path}/in/[^ax*]*") == ["b.txt", "c.log"]


def test_two_stars_match_any_depth(workspace):
    workspace.write("in/x/y/c.tsv", "x\n")
    assert listed("-input", "in/**/*.tsv") == ["x/y/c.tsv"]


def test_a_folder_inside_the_input_needs_a_decision(workspace):
    workspace.write("in/deep/b.txt", "b\n")
    with pytest.raises(UsageError, match="in/deep"):
        listed("-input", "in")
    assert listed("-input", "in", "-D", f"{RECURSIVE}=true") == ["a.txt", "deep/b.txt"]
    ignore = RECURSIVE.replace("recursive", "nonrecursive.ignore.subdirs")
    assert listed("-input", "in", "-D", f"{ignore}=true") == ["a.txt"]


OPTIONS = "-input -mapper -reducer -D -jobconf -files -archives -cmdenv -io -conf -numReduceTasks"
PIECES = (
    "in cat = , # { } [ \\ ' * ${a} a -1 9 \udcff file: in/ mapred.task.timeout= stream.map.input="
)
VALUES = st.lists(st.sampled_from([*PIECES.split(), " "]), max_size=4).map("".join)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=400,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.sampled_from(OPTIONS.split()), VALUES), max_size=3))
def test_any_command_line_gives_a_job_or_a_usage_error(options):
    try:
        spec = spec_of(*(word for option in options for word in option))
    except UsageError as error:
        assert str(error)
    else:
        assert spec.stages[0].step.has_commands
