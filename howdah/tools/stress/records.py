"""Compares two outputs' records, whatever their order and parts, in bounded memory."""

import json
import math
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import repeat, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from howdah.runtime.display import brief, excerpt

_FLOAT = re.compile(rb"(-?\d+\.\d+(?:[eE][-+]?\d+)?|-?\d+[eE][-+]\d+)")
_TOLERANCE = 1e-9
_NOISY_DIGITS = 13  # The error of float arithmetic shows as a long tail.
_ROUNDED_DIGITS = 5  # With fewer, as in 0.1 against 0.2, the last digit matters.


class Difference(NamedTuple):
    key: str
    expected: str | None  # A record with that key which the other side lacks.
    found: str | None
    is_rounding: bool = False  # No two records differ by more than the last digits of a float.
    folder: str = ""  # Within the output.

    def describe(self, expected_label: str, found_label: str) -> str:
        width = max(len(expected_label), len(found_label)) + 1
        sides = [(expected_label, self.expected), (found_label, self.found)]
        where = f" in {excerpt(self.folder)}" if self.folder else ""
        return f"The first key that differs{where} is {brief(self.key)}:" + "".join(
            f"\n  {label + ':':<{width}} {'(no such record)' if text is None else excerpt(text)}"
            for label, text in sides
        )


class _Row(NamedTuple):
    mask: bytes  # The text without its floats.
    key: bytes
    text: bytes


def compare(expected: Iterable[Any], found: Iterable[Any], scratch: Path) -> Difference | None:
    """`scratch` is a file to sort in, which is gone afterwards."""
    try:
        with closing(sqlite3.connect(scratch)) as database:
            _keep_unmatched(database, expected, found)
            return _first_difference(database)
    finally:
        scratch.unlink(missing_ok=True)


def are_same(expected: Iterable[Any], found: Iterable[Any]) -> bool:
    """A quick check that avoids the sort: a sum of 64-bit hashes does not depend on order."""
    return sum(map(hash, map(repr, expected))) == sum(map(hash, map(repr, found)))


def _keep_unmatched(
    database: sqlite3.Connection, expected: Iterable[Any], found: Iterable[Any]
) -> None:
    database.create_function("mask", 1, lambda text: _FLOAT.sub(b"#", text))
    database.create_function("rounded", 1, _rounded)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE records (key, text, side)")
    for side, records in [(1, expected), (-1, found)]:
        database.executemany(f"INSERT INTO records VALUES (?, ?, {side})", map(_spell, records))
    database.execute(
        "CREATE TABLE unmatched AS SELECT key, text, sum(side) AS surplus "
        "FROM records GROUP BY text HAVING surplus != 0"
    )


def _first_difference(database: sqlite3.Connection) -> Difference | None:
    rounding = None
    for ours, theirs in zip_longest(_unmatched(database, 1), _unmatched(database, -1)):
        if not (ours and theirs and ours.mask == theirs.mask):
            key = min(filter(None, [ours, theirs])).key
            return Difference(_text(key), _find(database, key, 1), _find(database, key, -1))
        is_rounding = all(map(_is_close, _FLOAT.findall(ours.text), _FLOAT.findall(theirs.text)))
        difference = Difference(_text(ours.key), _text(ours.text), _text(theirs.text), is_rounding)
        if not is_rounding:
            return difference
        rounding = rounding or difference
    return rounding


def _unmatched(database: sqlite3.Connection, side: int) -> Iterator[_Row]:
    """One side's extra records, sorted so that those which differ only by rounding line up."""
    query = (
        "SELECT mask(text), key, text, abs(surplus) FROM unmatched WHERE surplus * ? > 0 "
        "ORDER BY 1, rounded(text), text"
    )
    for mask, key, text, copies in database.execute(query, [side]):
        yield from repeat(_Row(mask, key, text), copies)


def _find(database: sqlite3.Connection, key: bytes, side: int) -> str | None:
    query = "SELECT min(text) FROM unmatched WHERE key = ? AND surplus * ? > 0"
    [text] = database.execute(query, [key, side]).fetchone()
    return None if text is None else _text(text)


def _spell(record: Any) -> tuple[bytes, bytes]:
    """A record's key and text. The order of a dict's items is no part of an answer."""
    if isinstance(record, str):
        key, tab, value = record.partition("\t")
        text = _sorted_json(key) + tab + _sorted_json(value)
    else:
        first = next(iter(record.values()), "") if isinstance(record, dict) else record
        key, text = first if isinstance(first, str) else _json(first), _json(record)
    return key.encode(errors="surrogatepass"), text.encode(errors="surrogatepass")


def _sorted_json(text: str) -> str:
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _json(json.loads(text))
    return text


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _rounded(text: bytes) -> str:
    # Adding zero turns -0.0 into 0.0.
    return " ".join(f"{round(float(each), 8) + 0:.7e}" for each in _FLOAT.findall(text))


def _is_close(ours: bytes, theirs: bytes) -> bool:
    """Whether they differ by the error of float arithmetic, or by one in a late printed digit."""
    first, second = float(ours), float(theirs)
    longest = max(ours, theirs, key=_digits)
    if _digits(longest) >= _NOISY_DIGITS:
        return math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    size = max(abs(first), abs(second))
    if _digits(longest) < _ROUNDED_DIGITS or not 0 < size < math.inf:
        return first == second
    return abs(first - second) < 1.5 * 10.0 ** (math.floor(math.log10(size)) + 1 - _digits(longest))


def _digits(number: bytes) -> int:
    return len(number.lower().partition(b"e")[0].replace(b".", b"").lstrip(b"-0"))
