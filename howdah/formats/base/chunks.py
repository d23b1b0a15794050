"""Cuts a file's bytes into runs of whole records, so that every record has exactly one reader."""

import functools
import itertools
import re
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from howdah.formats.base.source import Source, Stream, open_source
from howdah.graph.errors import DataError
from howdah.graph.plan import InputFile, Piece
from howdah.storage.listing import describe_file

MAX_RECORD_BYTES = 128 << 20
_FIRST_PROBE_BYTES = 512
_LARGEST_PROBE_BYTES = 1 << 20
_NO_LINE_ENDS = "Check that it has line ends."
_LINE_END = re.compile(rb"[\r\n](?:(?<=\r)\n)?")  # The leading set makes the search quick.


class ByteChunk(NamedTuple):
    offset: int  # In the file, after decompression.
    data: bytes  # Whole records with their ends. Only a file's last record may lack its end.
    consumed: int  # How many of the piece's bytes this accounts for.


def read_chunks(
    piece: Piece, chunk_bytes: int, delimiter: bytes | None = None
) -> Iterator[ByteChunk]:
    """The piece's raw lines, or its records that end in `delimiter`, after decompression."""
    with open_source(piece.file) as source:
        yield from cut_chunks(source, piece, chunk_bytes, delimiter)


def cut_chunks(
    source: Source,
    piece: Piece,
    chunk_bytes: int,
    delimiter: bytes | None = None,
    first_record: int = 0,
) -> Iterator[ByteChunk]:
    """Like `read_chunks`, from an open source, leaving out all before the offset `first_record`."""
    streamed = isinstance(source, Stream)
    end = sys.maxsize if streamed else piece.end
    offset = first_record
    if piece.start > first_record:
        offset = next_record(source, piece.start, end, delimiter)
    accounted = piece.start
    while offset < end:
        target = min(offset + chunk_bytes, end)
        if target == piece.file.size and not streamed:
            stop = target
        else:
            stop = next_record(source, target, target + MAX_RECORD_BYTES + 1, delimiter)
        if stop - offset > MAX_RECORD_BYTES:
            _check_last_record(source, offset, target, stop, delimiter)
        data = source.read(offset, stop - offset)
        if not data:
            return
        source.release(stop - len(delimiter or b"\n") * 2)
        reached = min(source.stored_offset(stop), piece.end)
        yield ByteChunk(offset, data, reached - accounted)
        offset, accounted = offset + len(data), reached
    source.check()


def next_record(source: Source, offset: int, limit: int, delimiter: bytes | None = None) -> int:
    """Where the first record at or after `offset` starts, or the file ends. At most `limit`."""
    pattern, width = (
        (_delimiter_pattern(delimiter), len(delimiter)) if delimiter else (_LINE_END, 1)
    )
    size = _FIRST_PROBE_BYTES
    while offset < limit:
        # Enough bytes before to see a whole delimiter and what it overlaps, and after for a CRLF.
        start = max(0, offset - 2 * width + 1)
        wanted = offset - start + size
        data = source.read(start, wanted + 1)
        # Within a long line, `in` says there is nothing to find far sooner than the pattern would.
        may_end = delimiter or b"\n" in data or b"\r" in data
        match = pattern.search(data, max(0, offset - width - start)) if may_end else None
        if match and match.end() <= wanted:
            return min(start + match.end(), limit)
        if len(data) <= wanted:
            return min(start + len(data), limit)
        offset += size
        size = min(size * 4, _LARGEST_PROBE_BYTES)
    return limit


def line_start(data: bytes, index: int) -> int:
    """Where the first line at or after `index` starts, or `data` ends."""
    match = _LINE_END.search(data, index - 1) if index else None
    return match.end() if match else index and len(data)


@functools.cache
def _delimiter_pattern(delimiter: bytes) -> re.Pattern[bytes]:
    """Skips a match that overlaps an earlier one, since a scan from the file's start might too."""
    shifts = [n for n in range(1, len(delimiter)) if delimiter.startswith(delimiter[n:])]
    guards = (b"(?<!%s)" % re.escape(delimiter[:shift] + delimiter) for shift in shifts)
    return re.compile(re.escape(delimiter) + b"".join(guards))


def _check_last_record(
    source: Source, offset: int, target: int, stop: int, delimiter: bytes | None
) -> None:
    before = source.read(offset, target - offset)
    if delimiter:
        tail = len(before.rpartition(delimiter)[2])
    else:
        tail = len(before) - max(before.rfind(b"\n"), before.rfind(b"\r")) - 1
    if stop > target and stop - target + tail > MAX_RECORD_BYTES:
        raise record_too_large(source, f"byte {target - tail:,}")


def record_too_large(source: Source, place: str, advice: str = _NO_LINE_ENDS) -> DataError:
    limit = f"the limit of {MAX_RECORD_BYTES >> 20} MB on one record"
    return source.error(f"has a record at {place} that is larger than {limit}. {advice}")


def skip_lines(source: Source, count: int) -> int:
    """The offset of the line after the first `count`."""
    offset = 0
    for _ in range(count):
        limit = offset + MAX_RECORD_BYTES + 1
        following = next_record(source, offset + 1, limit)
        if following == limit:
            raise record_too_large(source, f"byte {offset:,}")
        if following == offset:
            break
        offset = following
        source.release(offset)
    return offset


def count_line_ends(data: bytes) -> int:
    count = data.count(b"\n")
    return count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else count


def count_lines_before(file: InputFile, offset: int) -> int:
    """How many lines of a plain file end at or before `offset`."""
    count, ended_in_return = 0, False
    with Source(file) as source:
        for start in range(0, offset, _LARGEST_PROBE_BYTES):
            data = source.read(start, min(_LARGEST_PROBE_BYTES, offset - start))
            count += count_line_ends(data) - (ended_in_return and data.startswith(b"\n"))
            ended_in_return = data.endswith(b"\r")
    return count


def even_places(file: InputFile, count: int) -> list[int]:
    """Where to cut a file into `count` pieces."""
    return sorted({file.size * number // count for number in range(count)} - {0})


def cut_at(file: InputFile, places: Iterable[int]) -> list[Piece]:
    return [Piece(file, start, end) for start, end in itertools.pairwise([0, *places, file.size])]


def nearest_starts(starts: Iterable[int], places: Sequence[int]) -> Iterator[int]:
    """The first of the ascending `starts` at or past each place. Draws no more than it needs."""
    passed = 0
    for start in starts if places else ():
        if start >= places[passed]:
            yield start
            passed = bisect_right(places, start)
            if passed == len(places):
                return


def whole_file(path: bytes) -> Piece:
    file = describe_file(path)
    return Piece(file, 0, file.size)
