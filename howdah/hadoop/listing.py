"""Hadoop's `-input` words as the files, folders and globs of Howdah's `input`."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from howdah.graph.errors import UsageError
from howdah.hadoop.properties import RECURSIVE
from howdah.storage.listing import list_inputs
from howdah.storage.locations import checked_url, is_url, storage_of

IGNORE_FOLDERS = "mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs"

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):/")
_BRACES = re.compile(r"(?<!\\)\{([^{}]*)\}")
_MOST_ALTERNATIVES = 10_000


class Listing(NamedTuple):
    patterns: list[str]
    repeats: dict[str, int]  # Files that are named more than once, and so read more than once.


def local_path(uri: str, option: str) -> str:
    match = _URI.match(uri)
    if match and match[1].lower() != "file":
        raise UsageError(f"{option} must be a local path, not one that starts with {match[1]}://.")
    return re.sub(r"^file:(//(localhost)?(?=/))?", "", uri, flags=re.IGNORECASE) if match else uri


def data_path(uri: str, option: str) -> str:
    """An -input or -output, which may be in a bucket."""
    is_local = uri[:5].lower() == "file:"
    return (None if is_local else checked_url(uri, option)) or local_path(uri, option)


def list_words(words: Sequence[str], output: str, recursive: bool, ignore_folders: bool) -> Listing:
    paths = [data_path(path, "-input") for word in words for path in _split_at_commas(word)]
    groups = []
    for path in paths:
        if is_url(path):
            groups.append(_in_bucket(path, output, recursive, ignore_folders))
            continue
        patterns = [path] if os.path.lexists(path) else [_as_glob(p) for p in _expand_braces(path)]
        matches = {p: [p] if os.path.lexists(p) else glob.glob(p, recursive=True) for p in patterns}
        if not any(matches.values()):
            problem = "matches no files" if re.search(r"[*?[{]", path) else "does not exist"
            raise UsageError(f"The input {path} {problem}.")
        groups.append(
            [
                os.path.abspath(each)
                for pattern, found in matches.items()
                for each in _readable(pattern, found, output, recursive, ignore_folders)
            ]
        )
    if not any(groups):
        raise UsageError(f"The input {', '.join(words)} holds no files to read.")
    patterns = [pattern for group in groups for pattern in group]
    return Listing(patterns, _repeats(groups, output) if len(groups) > 1 else {})


def _in_bucket(url: str, output: str, recursive: bool, ignore_folders: bool) -> list[str]:
    """Does for a URL what `_readable` does for a path, once for each alternative in braces."""
    patterns: list[str] = []
    for pattern in map(_as_glob, _expand_braces(url)):
        try:
            found = storage_of(url).find(pattern, output, set())
        except OSError as error:
            raise UsageError(f"Cannot read the input {url}: {error.strerror}.") from None
        paths, depth = [os.fsdecode(file.path) for file, _ in found], pattern.count("/") + 1
        inner = [] if recursive else [path for path in paths if path.count("/") > depth]
        if inner and not ignore_folders:
            raise _folder_inside("/".join(inner[0].split("/")[: depth + 1]))
        if paths:
            patterns += [path for path in paths if path.count("/") <= depth] if inner else [pattern]
    if not patterns:
        raise UsageError(f"The input {url} matches no files.")
    return patterns


def _folder_inside(folder: str) -> UsageError:
    return UsageError(
        f"The input has a folder inside it: {folder}. Set {RECURSIVE}=true to read such "
        f"folders, or {IGNORE_FOLDERS}=true to leave them out."
    )


def _split_at_commas(word: str) -> list[str]:
    if os.path.lexists(word):
        return [word]
    paths, depth, start = [], 0, 0
    for match in re.finditer(r"\\.|[{},]", word):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if match[0] == "," and depth <= 0:
            paths.append(word[start : match.start()])
            start = match.end()
    return [path for path in (*paths, word[start:]) if path]


def _expand_braces(path: str) -> list[str]:
    pending, expanded, steps = [path], [], 0
    while pending:
        path = pending.pop()
        if match := _BRACES.search(path):
            options = match[1].split(",")
            if (steps := steps + len(options)) > _MOST_ALTERNATIVES:
                raise UsageError(
                    f"An -input has over {_MOST_ALTERNATIVES:,} alternatives in braces."
                )
            pending += (path[: match.start()] + each + path[match.end() :] for each in options)
        else:
            expanded.append(path)
    return sorted(set(expanded))


def _as_glob(pattern: str) -> str:
    """Hadoop's glob as Howdah's."""
    return re.sub(r"\\(.)|\[\^", lambda match: glob.escape(match[1]) if match[1] else "[!", pattern)


def _readable(
    pattern: str, matches: list[str], output: str, recursive: bool, ignore_folders: bool
) -> Iterator[str]:
    """Yields the pattern, or its files if Howdah would enter folders that Hadoop leaves out."""
    folders = [path for path in matches if os.path.isdir(path) and _is_input(path, output, pattern)]
    inside = {folder: _entries(folder, output) for folder in folders}
    inner = [path for paths in inside.values() for path in paths if os.path.isdir(path)]
    if inner and not recursive:
        if not ignore_folders:
            raise _folder_inside(inner[0])
        for match in matches:
            if _is_input(match, output, pattern):
                yield from (path for path in inside.get(match, [match]) if not os.path.isdir(path))
    elif any(inside.get(match, True) and _is_input(match, output, pattern) for match in matches):
        yield pattern


def _entries(folder: str, output: str) -> list[str]:
    try:
        paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder))]
    except OSError as error:
        raise UsageError(f"Cannot read the input {folder}: {error.strerror}.") from None
    return [path for path in paths if _is_input(path, output)]


def _is_input(path: str, output: str, named: str = "") -> bool:
    if path == named:
        return True
    hidden = os.path.basename(path.rstrip("/")).startswith(("_", "."))
    return not hidden and not (
        os.path.isdir(path) and os.path.realpath(path) == os.path.realpath(output)
    )


def _repeats(groups: list[list[str]], output: str) -> dict[str, int]:
    times: Counter[bytes] = Counter()
    listed_as: dict[bytes, bytes] = {}
    for group in filter(None, groups):
        for file in list_inputs(group, output):
            real = file.path if is_url(file.path) else os.path.realpath(file.path)
            times[real] += 1
            listed_as[real] = min(file.path, listed_as.get(real, file.path))
    return {os.fsdecode(listed_as[real]): count for real, count in times.items() if count > 1}
