"""Hadoop Streaming's command line, as a config."""

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from howdah.graph.errors import UsageError, describe_error
from howdah.graph.stage import REDUCERS_MAX
from howdah.hadoop import properties as names
from howdah.hadoop.command_step import IDENTITY_MAPPER
from howdah.hadoop.listing import IGNORE_FOLDERS, data_path, list_words, local_path
from howdah.hadoop.properties import Properties

_CLASSES = {
    "-inputformat": names.INPUT_FORMAT,
    "-outputformat": names.OUTPUT_FORMAT,
    "-partitioner": names.PARTITIONER,
}
_ALIASES = {
    "-jobconf": "-D",
    "-additionalconfspec": "-conf",
    "-dfs": "-fs",
    "-cacheFile": "-files",
    "-cacheArchive": "-archives",
}
_ONCE = ("-output", "-mapper", "-combiner", "-reducer", "-numReduceTasks", "-io", "-fs", *_CLASSES)
_LISTS = ("-input", "-file", "-jobconf")  # Each takes all the words up to the next option.
_REPEATED = ("-D", "-conf", "-files", "-archives", "-cmdenv")
_IGNORED = ("-libjars", "-jt", "-tokenCacheFile")
_IGNORED_FLAGS = ("-verbose", "-debug")
_REFUSED = {
    "-inputreader": "A record reader is a Java class. For records that span lines, set "
    "textinputformat.record.delimiter.",
    "-background": "End the command with & instead.",
    "-mapdebug": "Use the `debug` command to rerun a failed task.",
    "-reducedebug": "Use the `debug` command to rerun a failed task.",
}
_FLAGS = ("-lazyOutput", *_IGNORED_FLAGS)
_KNOWN = (*_ONCE, *_LISTS, *_REPEATED, *_IGNORED, *_FLAGS)
_CONF_BYTES_MAX = 16_000_000

Given = dict[str, list[str]]


class StreamingJob(NamedTuple):
    config: dict[str, Any]
    notes: list[str]


def split_options(arguments: Sequence[str]) -> tuple[Given, list[str]]:
    """Separates Hadoop's options from the words of Howdah's own, which start with `--`."""
    given: Given = defaultdict(list)
    ours: list[str] = []
    words = list(reversed(arguments))
    while words:
        word = words.pop()
        bare = word[1:] if word.startswith("--") else word
        if re.match(r"-D.", word):
            bare = "-D"
            words.append(word[2:])
        option = _ALIASES.get(bare, bare)
        if option in _REFUSED:
            raise UsageError(f"Howdah does not implement {option}. {_REFUSED[option]}")
        if option in _FLAGS:
            given[option].append("")
        elif option in _KNOWN:
            if not words or _ALIASES.get(words[-1], words[-1]) in _KNOWN:
                raise UsageError(f"{word} needs a value.")
            given[option].append(words.pop())
            while bare in _LISTS and words and not words[-1].startswith("-"):
                given[option].append(words.pop())
        elif word.startswith("--"):
            ours += [word, words.pop()] if word in ("--set", "--limit") and words else [word]
        else:
            raise _stray(word)
    return dict(given), ours


def _stray(word: str) -> UsageError:
    if not word.startswith("-"):
        return UsageError(f"{word!r} follows no option. Put a command with spaces in quotes.")
    import difflib

    close = difflib.get_close_matches(word, _KNOWN, 1)
    return UsageError(f"There is no option {word}.{f' Did you mean {close[0]}?' if close else ''}")


def read_job(given: Given) -> StreamingJob:
    for option in ("-input", "-output"):
        if not any(given.get(option, ())):
            raise UsageError(f"{option} is required.")
    for option in _ONCE:
        if len(set(given.get(option, ()))) > 1:
            raise UsageError(f"{option} is given twice, with different values.")
    one = {option: given[option][0] for option in _ONCE if option in given}
    properties, output = _properties(given, one), data_path(one["-output"], "-output")
    read = names.PropertyReader(properties)
    reducers = read.whole(names.REDUCES, 0, REDUCERS_MAX)
    recursive, ignore_folders = bool(read.flag(names.RECURSIVE)), bool(read.flag(IGNORE_FOLDERS))
    listing = list_words(given["-input"], output, recursive, ignore_folders)
    properties = {name: text for name, text in properties.items() if name not in read.asked}
    if listing.repeats:
        properties[names.REPEATS] = json.dumps(listing.repeats)
    job = {
        "input": listing.patterns,
        "output": output,
        "mapper": one.get("-mapper", IDENTITY_MAPPER),
        "combiner": one.get("-combiner"),
        "reducer": one.get("-reducer"),
        "reducers": 1 if reducers is None else reducers,
        "files": [*_paths(given, "-files"), *_paths(given, "-file")],
        "archives": [*_paths(given, "-archives")],
        "env": dict(_pair(text, "-cmdenv") for text in given.get("-cmdenv", ())),
        "hadoop": properties,
    }
    idle = [option for option in (*_IGNORED, *_IGNORED_FLAGS) if option in given]
    return StreamingJob({"job": job}, names.note_on_tuning(idle))


def _properties(given: Given, one: dict[str, str]) -> Properties:
    options = {name: one[option] for option, name in _CLASSES.items() if option in one}
    if "-numReduceTasks" in one:
        names.PropertyReader(one).whole("-numReduceTasks", 0, REDUCERS_MAX)
        options[names.REDUCES] = one["-numReduceTasks"]
    if "-io" in one:
        names.PropertyReader(one).choice("-io", {"text": None, "keyonlytext": None})
        options |= dict.fromkeys(names.IO_STREAMS, one["-io"])
    if "-fs" in one:
        options["fs.defaultFS"] = one["-fs"]
    if "-lazyOutput" in given:
        options[names.LAZY_OUTPUT] = "true"
    defined = [dict([_pair(text, "-D")]) for text in given.get("-D", ())]
    return names.normalise(*map(_read_conf, given.get("-conf", ())), *defined, options)


def _pair(text: str, option: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip()):
        raise UsageError(f"{option} takes NAME=VALUE, not {text!r}.")
    return name, value


def _paths(given: Given, option: str) -> Iterator[str]:
    for word in given.get(option, ()):
        for uri in [word] if os.path.lexists(word) else filter(None, word.split(",")):
            path = local_path(uri.strip(), option)
            found = [path] if os.path.lexists(path) else sorted(glob.glob(path))
            if not (found or os.path.lexists(path.rpartition("#")[0])):
                raise UsageError(f"{option} {uri}: there is no such file.")
            yield from found or [path]


def _read_conf(path: str) -> Properties:
    from xml.etree import ElementTree

    try:
        with open(local_path(path, "-conf"), "rb") as file:
            data = file.read(_CONF_BYTES_MAX + 1)
        if len(data) > _CONF_BYTES_MAX:
            raise ValueError("it is over 16 MB")
        root = ElementTree.fromstring(data)
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise UsageError(f"Cannot read -conf {path}: {describe_error(error)}.") from None
    if root.tag != "configuration" or any(child.tag != "property" for child in root):
        raise UsageError(f"-conf {path} must be a <configuration> that holds only <property>s.")
    found = {
        each.findtext("name", each.get("name", "")): each.findtext("value", each.get("value", ""))
        for each in root
    }
    if not all(map(str.strip, found)):
        raise UsageError(f"-conf {path} has a <property> with no <name>.")
    return found
