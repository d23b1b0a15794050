"""Lines of bytes as columns: where their fields lie, and how they are cut and joined again."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from howdah.formats.base.chunks import MAX_RECORD_BYTES
from howdah.graph.errors import DataError
from howdah.hadoop.settings import Framing
from howdah.schema.arrays import (
    Array,
    Numbers,
    from_numpy,
    from_offsets,
    join_rows,
    offsets_and_data,
    take,
)


def whole_lines(stream: Iterable[bytes], size: int, returns_end_lines: bool) -> Iterator[Array]:
    """Columns of lines that end in LF. Where a column ends is the same however the bytes come."""
    held, searched = bytearray(), size
    for data in _with_line_feeds(stream) if returns_end_lines else stream:
        held += data
        while end := held.find(b"\n", searched) + 1:
            block, held, searched = held, held[end:], size
            del block[end:]
            yield split_lines(block)
        searched = max(size, len(held))
        if searched - size > MAX_RECORD_BYTES:
            raise DataError(f"The command printed a line of over {MAX_RECORD_BYTES >> 20} MB.")
    if held:
        yield split_lines(held if held.endswith(b"\n") else held + b"\n")


def _with_line_feeds(stream: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for data in filter(None, stream):
        rest = data.removeprefix(b"\n") if after_return else data
        after_return = data.endswith(b"\r")
        yield unify_line_ends(rest)


def unify_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def split_lines(data: bytes | bytearray) -> Array:
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 10)
    offsets = np.zeros(len(ends) + 1, np.int32)
    np.add(ends, 1, out=offsets[1:], casting="unsafe")
    return from_offsets(offsets, data, pa.binary())


def bytes_of(column: Array) -> Any:
    """All the rows, end to end."""
    offsets, data = offsets_and_data(column)
    return data[offsets[0] : offsets[-1]].data


def lengths_of(column: Array) -> Numbers:
    return np.diff(offsets_and_data(column)[0])


class Spans:
    """A stretch of each row of a column: `data[starts[i] : ends[i]]`."""

    def __init__(self, data: Numbers, starts: Numbers, ends: Numbers) -> None:
        self.data, self.starts, self.ends = data, starts, ends

    @classmethod
    def of(cls, column: Array, less: int = 0) -> Self:
        """Each whole row, but for its last `less` bytes."""
        offsets, data = offsets_and_data(column)
        offsets = offsets.astype(np.int64)
        return cls(data[: offsets[-1]], offsets[:-1], offsets[1:] - less)

    def between(self, starts: Numbers, ends: Numbers) -> "Spans":
        return Spans(self.data, starts, ends)

    def column(self) -> Array:
        bounds = np.empty(2 * len(self.starts), np.int32)
        bounds[::2], bounds[1::2] = self.starts, self.ends
        with_gaps = from_offsets(bounds, self.data, pa.binary())
        return take(with_gaps, np.arange(0, len(bounds), 2, dtype=np.int32))


class Separators:
    """Where a separator occurs in spans that each start a line."""

    def __init__(self, spans: Spans, separator: bytes) -> None:
        self._ends, self._width, data = spans.ends, len(separator), spans.data
        if len(separator) == 1:
            found = data == separator[0]
        else:
            # `replace` goes from left to right, and so finds two `::` in `::::`, not three.
            marked = data.tobytes().replace(separator, bytes([separator[0] ^ 1]) + separator[1:])
            found = data != np.frombuffer(marked, np.uint8)
        self._places = np.append(np.flatnonzero(found), len(data))
        self._first = _first_in_each(self._places, spans.starts)

    def nth(self, number: int) -> Numbers:
        """Where each span's `number`th separator starts, from 1; or its end, if it has fewer."""
        places = self._places.take(self._first + (number - 1), mode="clip")
        return np.where(places + self._width <= self._ends, places, self._ends)


def _first_in_each(places: Numbers, starts: Numbers) -> Numbers:
    """`np.searchsorted(places, starts)`, with no search when all lines have as many fields."""
    each, odd = divmod(len(places) - 1, len(starts))
    if each and not odd:
        firsts, lasts = places[:-1:each], places[each - 1 : -1 : each]
        if (firsts >= starts).all() and (lasts[:-1] < starts[1:]).all():
            return np.arange(0, len(places) - 1, each)
    return np.searchsorted(places, starts)


class KeyedLines:
    """Printed lines, each cut into a key and a value."""

    def __init__(self, lines: Array, framing: Framing) -> None:
        self._lines, self._separator = lines, framing.separator
        self._whole = self.keys = Spans.of(lines, less=1)
        if framing.separator:
            ends = Separators(self._whole, framing.separator).nth(framing.fields)
            self.keys = self._whole.between(self._whole.starts, ends)

    def values(self, line_ends: bool = False) -> Array:
        ends = self._whole.ends
        starts = np.minimum(self.keys.ends + len(self._separator or b""), ends)
        return self._whole.between(starts, ends + line_ends).column()

    def joined(self, separator: bytes | None, pad: bool) -> Array:
        """Lines with `separator` after the key. A line that had none gains it only with `pad`."""
        if separator is None:
            return join_rows(self.keys.column(), b"\n")
        cut = self.keys.ends < self._whole.ends
        if separator == self._separator and (not pad or cut.all()):
            return self._lines
        joined = join_rows(self.keys.column(), separator, self.values(line_ends=True))
        return joined if pad else choose(cut, joined, self._lines)


def choose(flags: Numbers, chosen: Any, otherwise: Any) -> Array:
    return pc.if_else(from_numpy(flags.view(np.uint8)).cast(pa.bool_()), chosen, otherwise)
