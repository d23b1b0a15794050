"""Hadoop's properties: their old names, and which of them only tune how a job runs."""

import fnmatch
import getpass
import os
import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from howdah.graph.errors import UsageError

T = TypeVar("T")
Properties = dict[str, str]

_MR = "mapreduce."
OLD_NAMES = {
    old: _MR + new
    for old, new in {
        "io.sort.factor": "task.io.sort.factor",
        "io.sort.mb": "task.io.sort.mb",
        "key.value.separator.in.input.line": "input.keyvaluelinerecordreader.key.value.separator",
        "map.output.key.field.separator": "map.output.key.field.separator",
        "mapred.compress.map.output": "map.output.compress",
        "mapred.input.dir.recursive": "input.fileinputformat.input.dir.recursive",
        "mapred.job.map.memory.mb": "map.memory.mb",
        "mapred.job.name": "job.name",
        "mapred.job.priority": "job.priority",
        "mapred.job.queue.name": "job.queuename",
        "mapred.job.reduce.memory.mb": "reduce.memory.mb",
        "mapred.line.input.format.linespermap": "input.lineinputformat.linespermap",
        "mapred.linerecordreader.maxlength": "input.linerecordreader.line.maxlength",
        "mapred.map.max.attempts": "map.maxattempts",
        "mapred.map.output.compression.codec": "map.output.compress.codec",
        "mapred.map.tasks": "job.maps",
        "mapred.map.tasks.speculative.execution": "map.speculative",
        "mapred.max.map.failures.percent": "map.failures.maxpercent",
        "mapred.max.reduce.failures.percent": "reduce.failures.maxpercent",
        "mapred.max.split.size": "input.fileinputformat.split.maxsize",
        "mapred.max.tracker.failures": "job.maxtaskfailures.per.tracker",
        "mapred.min.split.size": "input.fileinputformat.split.minsize",
        "mapred.output.compress": "output.fileoutputformat.compress",
        "mapred.output.compression.codec": "output.fileoutputformat.compress.codec",
        "mapred.output.compression.type": "output.fileoutputformat.compress.type",
        "mapred.output.key.comparator.class": "job.output.key.comparator.class",
        "mapred.output.value.groupfn.class": "job.output.group.comparator.class",
        "mapred.reduce.max.attempts": "reduce.maxattempts",
        "mapred.reduce.slowstart.completed.maps": "job.reduce.slowstart.completedmaps",
        "mapred.reduce.tasks": "job.reduces",
        "mapred.reduce.tasks.speculative.execution": "reduce.speculative",
        "mapred.task.timeout": "task.timeout",
        "mapred.text.key.comparator.options": "partition.keycomparator.options",
        "mapred.text.key.partitioner.options": "partition.keypartitioner.options",
        "mapred.textoutputformat.separator": "output.textoutputformat.separator",
    }.items()
}

REDUCES = "mapreduce.job.reduces"
INPUT_FORMAT = "mapred.input.format.class"
OUTPUT_FORMAT = "mapred.output.format.class"
PARTITIONER = "mapred.partitioner.class"
LAZY_OUTPUT = "mapreduce.output.lazyoutputformat"
RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive"
REPEATS = "howdah.input.repeats"  # In JSON, how often each file that is named twice is read.
LONGEST_VALUE = 100_000  # Linux starts no program with a much longer environment variable.
IO_STREAMS = [f"stream.{task}.{end}" for task in ("map", "reduce") for end in ("input", "output")]

# These tune a JVM, YARN or HDFS, and cannot change an answer.
_TUNING = """
    dfs.* fs.* ha.* hadoop.* io.* ipc.* net.* yarn.* *.java.opts *.cpu.vcores *.log.level
    mapred.child.ulimit mapred.create.symlink mapred.fairscheduler.* mapred.job.reuse.jvm.num.tasks
    mapred.job.shuffle.* mapred.job.tracker* mapred.local.dir mapred.reduce.parallel.copies
    mapred.tasktracker.* mapreduce.am.* mapreduce.application.* mapreduce.client.*
    mapreduce.cluster.* mapreduce.fileoutputcommitter.algorithm.version mapreduce.framework.name
    mapreduce.input.fileinputformat.list-status.* mapreduce.input.fileinputformat.split.maxsize
    mapreduce.input.fileinputformat.split.minsize.per.* mapreduce.job.acl-* mapreduce.job.counters.*
    mapreduce.job.*classpath* mapreduce.job.heap.* mapreduce.job.jvm.numtasks mapreduce.job.priority
    mapreduce.job.maxtaskfailures.per.tracker mapreduce.*node-label-expression mapreduce.job.tags
    mapreduce.job.queuename mapreduce.job.running.* mapreduce.job.speculative.* mapreduce.shuffle.*
    mapreduce.job.split.metainfo.maxsize mapreduce.job.ubertask.max* mapreduce.jobhistory.*
    mapreduce.jobtracker.* mapreduce.map.combine.minspills mapreduce.map.output.compress*
    mapreduce.map.sort.* mapreduce.output.fileoutputformat.compress.type mapreduce.reduce.merge.*
    mapreduce.reduce.input.buffer.percent mapreduce.reduce.shuffle.* mapreduce.task.io.*
    mapreduce.task.profile* mapreduce.task.userlog.* mapreduce.tasktracker.*
    stream.tmpdir mapred.temp.dir mapred.system.dir mapred.child.tmp mapreduce.task.tmp.dir
    mapred.local.dir.* mapred.userlog.* mapred.task.profile* mapred.submit.replication
    mapred.inmem.merge.threshold mapred.job.reduce.input.buffer.percent mapred.cluster.*
    mapred.jobtracker.* min.num.spills.for.combine
""".split()  # noqa: SIM905
_REFERENCE = re.compile(r"\$\{([^}$ ]+)\}")
_DEEPEST_REFERENCE = 20


def current_name(name: str) -> str:
    return OLD_NAMES.get(name.strip(), name.strip())


def normalise(*layers: Mapping[str, str]) -> Properties:
    """One table under current names, with `${name}` expanded. Later layers win."""
    table = {current_name(name): value for layer in layers for name, value in layer.items()}
    return {name: _expand(name, table) for name in table}


def _expand(name: str, table: Properties) -> str:
    def look_up(match: re.Match[str]) -> str:
        if match[1].startswith("env."):
            return os.environ.get(match[1].removeprefix("env."), match[0])
        if match[1] == "user.name":
            return table.get(match[1]) or getpass.getuser()
        return table.get(current_name(match[1]), match[0])

    value = table[name]
    for _ in range(_DEEPEST_REFERENCE):
        size = len(value) + sum(len(look_up(m)) - len(m[0]) for m in _REFERENCE.finditer(value))
        if size > LONGEST_VALUE:
            raise UsageError(f"The property {name} is over {LONGEST_VALUE:,} characters long.")
        value, before = _REFERENCE.sub(look_up, value), value
        if value == before:
            return value
    raise UsageError(f"The property {name} refers to itself through ${{...}}.")


def is_tuning(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _TUNING)


def note_on_tuning(names: Sequence[str]) -> list[str]:
    note = f"These only tune Hadoop, and have no effect here: {', '.join(names)}."
    return [note] if names else []


def as_variables(properties: Properties) -> dict[str, str]:
    """The properties as commands see them: under both names, with `_` for punctuation."""
    old = {old: properties[new] for old, new in OLD_NAMES.items() if new in properties}
    return {re.sub(r"[^A-Za-z0-9]", "_", name): text for name, text in (old | properties).items()}


class PropertyReader:
    """Reads typed values, and notes which names were asked for. An empty value is unset."""

    def __init__(self, properties: Properties) -> None:
        self._properties = properties
        self.asked: set[str] = set()

    def text(self, name: str, default: str = "") -> str:
        self.asked.add(name)
        return self._properties.get(name) or default

    def whole(self, name: str, least: int = 0, most: int = 2**62) -> int | None:
        text = self.text(name).strip()
        if text and not (re.fullmatch(r"[-+]?[0-9]{1,19}", text) and least <= int(text) <= most):
            bounds = f"from {least} to {most:,}" if most < 2**62 else f"of at least {least}"
            raise self.wrong(name, f"a whole number {bounds}")
        return int(text) if text else None

    def fraction(self, name: str) -> float | None:
        text = self.text(name).strip()
        if text and not (re.fullmatch(r"[0-9]+\.?|[0-9]*\.[0-9]+", text) and float(text) <= 1):
            raise self.wrong(name, "a number from 0 to 1")
        return float(text) if text else None

    def flag(self, name: str) -> bool | None:
        return self.choice(name, {"true": True, "false": False})

    def choice(self, name: str, choices: Mapping[str, T]) -> T | None:
        """One of some words, or of Hadoop's own classes, with or without its package."""
        text = self.text(name).strip().lower()
        word = text.rpartition(".")[2] if text.startswith("org.apache.hadoop.") else text
        for known, value in choices.items():
            if word == known.lower():
                return value
        if text:
            raise self.wrong(name, f"one that Howdah implements: {', '.join(choices)}")
        return None

    def wrong(self, name: str, wanted: str) -> UsageError:
        return UsageError(f"{name} is {self.text(name)[:200]!r}, but must be {wanted}.")
