"""Reads the properties that can change a result, and refuses any that Howdah cannot honour."""

import os
from typing import Literal, NamedTuple

from howdah.graph.errors import UsageError
from howdah.graph.stage import Compression
from howdah.hadoop import properties as names
from howdah.hadoop.keyspec import KeySpec, parse_key_specs
from howdah.hadoop.properties import Properties, PropertyReader

InputFormat = Literal["text", "key-value", "n-line"]

COMPARATOR = "mapreduce.job.output.key.comparator.class"
FORGIVE_UNREAD = "stream.minRecWrittenToEnableSkip_"
_INPUT_FORMATS: dict[str, InputFormat] = {
    "TextInputFormat": "text",
    "KeyValueTextInputFormat": "key-value",
    "NLineInputFormat": "n-line",
}
_CODECS: dict[str, Compression] = {
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "GzipCodec": "gzip",
    "BZip2Codec": "bz2",
    "ZStandardCodec": "zstd",
}
_REASONS = {
    "mapreduce.input.linerecordreader.line.maxlength": (
        "It drops long lines in silence. Remove it, and skip them in the mapper."
    ),
    "mapreduce.job.output.group.comparator.class": (
        "A command sees no groups, only sorted lines. Remove it."
    ),
}


class Framing(NamedTuple):
    """Where the key of a printed line ends: before this many separators."""

    separator: bytes | None  # None if the whole line is the key.
    fields: int = 1


class Settings(NamedTuple):
    """A separator of None stands for `keyonlytext`: lines have a key and no value."""

    input_format: InputFormat
    record_delimiter: bytes | None
    input_separator: bytes
    lines_per_map: int
    maps: int | None
    least_split_bytes: int | None
    repeats: str

    feeds_key: bool
    map_input_separator: bytes | None
    map_output: Framing
    reduce_input_separator: bytes | None
    reduce_output: Framing

    key_separator: bytes
    partition_keys: tuple[KeySpec, ...] | None  # None for the default partitioner.
    sort_keys: tuple[KeySpec, ...]

    output_separator: bytes
    compression: Compression | None
    lazy_output: bool

    reporter_prefix: bytes
    forgives_status: bool
    forgives_unread: bool
    longest_variable: int | None

    notes: list[str]


def read_settings(properties: Properties) -> Settings:
    read, notes = PropertyReader(properties), list[str]()
    input_format = read.choice(names.INPUT_FORMAT, _INPUT_FORMATS) or "text"
    ignores_key = read.flag("stream.map.input.ignoreKey")
    map_input_separator = _stream_separator(read, "map.input")
    if input_format != "key-value" and map_input_separator is None:
        ignores_key = True  # Hadoop would feed the mapper byte offsets in place of its lines.
    input_separator = read.text(
        "mapreduce.input.keyvaluelinerecordreader.key.value.separator", "\t"
    )
    truncation = read.whole("stream.jobconf.truncate.limit", -1)
    settings = Settings(
        input_format=input_format,
        record_delimiter=os.fsencode(read.text("textinputformat.record.delimiter")) or None,
        input_separator=os.fsencode(input_separator[0]),
        lines_per_map=read.whole("mapreduce.input.lineinputformat.linespermap", 1) or 1,
        maps=read.whole("mapreduce.job.maps"),
        least_split_bytes=read.whole("mapreduce.input.fileinputformat.split.minsize"),
        repeats=read.text(names.REPEATS, "{}"),
        feeds_key=input_format != "text" if ignores_key is None else not ignores_key,
        map_input_separator=map_input_separator,
        map_output=_framing(read, "map"),
        reduce_input_separator=_stream_separator(read, "reduce.input"),
        reduce_output=_framing(read, "reduce"),
        key_separator=_separator(read, "mapreduce.map.output.key.field.separator"),
        partition_keys=_partition_keys(read, notes),
        sort_keys=_sort_keys(read, notes),
        output_separator=os.fsencode(
            read.text("mapreduce.output.textoutputformat.separator", "\t")
        ),
        compression=_compression(read, notes),
        lazy_output=bool(read.flag(names.LAZY_OUTPUT)),
        reporter_prefix=os.fsencode(read.text("stream.stderr.reporter.prefix", "reporter:")),
        forgives_status=read.flag("stream.non.zero.exit.is.failure") is False,
        forgives_unread=read.whole(FORGIVE_UNREAD, 0, 0) == 0,
        longest_variable=None if truncation == -1 else truncation,
        notes=notes,
    )
    # Howdah implements one value of each of these, and `choice` refuses any other.
    read.choice(names.OUTPUT_FORMAT, {"TextOutputFormat": None})
    read.choice(names.RECURSIVE, {"true": None})
    read.choice("mapreduce.fileoutputcommitter.marksuccessfuljobs", {"true": None})
    read.text(names.REDUCES)  # The CommandStep holds it.
    read.text("mapreduce.job.name")  # Like the job's own properties, it only reaches the commands.
    _refuse_unknown(properties, read.asked)
    return settings


def _separator(read: PropertyReader, name: str) -> bytes:
    separator = os.fsencode(read.text(name, "\t"))
    if b"\n" in separator or b"\r" in separator:
        raise read.wrong(name, "free of line ends")
    return separator


def _stream_separator(read: PropertyReader, stream: str) -> bytes | None:
    separator = _separator(read, f"stream.{stream}.field.separator")
    key_only = read.choice(f"stream.{stream}", {"text": False, "keyonlytext": True})
    return None if key_only else separator


def _framing(read: PropertyReader, task: str) -> Framing:
    fields = read.whole(f"stream.num.{task}.output.key.fields", 1, 2**31)
    return Framing(_stream_separator(read, f"{task}.output"), fields or 1)


def _partition_keys(read: PropertyReader, notes: list[str]) -> tuple[KeySpec, ...] | None:
    name, count = "mapreduce.partition.keypartitioner.options", "num.key.fields.for.partition"
    specs = parse_key_specs(read.text(name), name)
    if fields := read.whole(count, 0, 2**31):
        name, specs = count, (KeySpec(end_field=fields),)
    if read.choice(names.PARTITIONER, {"HashPartitioner": False, "KeyFieldBasedPartitioner": True}):
        return specs
    if specs:
        notes.append(f"As in Hadoop, {name} has no effect without the KeyFieldBasedPartitioner.")
    return None


def _sort_keys(read: PropertyReader, notes: list[str]) -> tuple[KeySpec, ...]:
    name = "mapreduce.partition.keycomparator.options"
    specs = parse_key_specs(read.text(name), name)
    if read.choice(COMPARATOR, {"KeyFieldBasedComparator": True}):
        return specs
    if specs:
        notes.append(f"As in Hadoop, {name} has no effect without {COMPARATOR}.")
    return ()


def _compression(read: PropertyReader, notes: list[str]) -> Compression | None:
    name = "mapreduce.output.fileoutputformat.compress"
    if read.flag(name):
        return read.choice(f"{name}.codec", _CODECS) or "deflate"
    if read.text(f"{name}.codec"):
        notes.append(f"As in Hadoop, {name}.codec has no effect without {name}=true.")
    return None


def _refuse_unknown(properties: Properties, known: set[str]) -> None:
    for name, value in properties.items():
        if value and name not in known and name.startswith(("mapred.", "mapreduce.", "stream.")):
            import difflib

            close = difflib.get_close_matches(name, [*known, *names.OLD_NAMES.values()], 1, 0.85)
            advice = (
                f"Did you mean {close[0]}?" if close else "Remove it, or rename it if it is yours."
            )
            raise UsageError(
                f"Howdah does not implement the property {name}. {_REASONS.get(name, advice)}"
            )
