"""Reads one map's share of a compressed file, by decompressing the file from its start.

A share is a range of the decompressed bytes: the piece's bounds, scaled by the size that setup
expects the file to expand to. The last share runs to the true end, so a wrong estimate makes shares
uneven but loses nothing. Only the last meets the archive's checksum, so all must succeed or none.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from howdah.formats.base.chunks import ByteChunk, count_line_ends, line_start
from howdah.graph.plan import Piece

_PASSED_BYTES = 4 << 20  # A map reports progress this often as it skips to its share.


class Passed(NamedTuple):
    """Records before the share."""

    lines: int


def find_share(
    chunks: Iterable[ByteChunk],
    piece: Piece,
    record_start: Callable[[bytes, int], int] = line_start,
) -> Iterator[Passed | ByteChunk | None]:
    """Yields `Passed` up to the share, then the share's chunks, None, and the file's later chunks.

    `chunks` are those of `extent_to_read(piece)`. `record_start` finds the first record of a chunk
    that starts at or after an index.
    """
    if not piece.expanded:
        yield from chunks
        return
    start, end = (place * piece.expanded // piece.file.size for place in (piece.start, piece.end))
    end = sys.maxsize if piece.end == piece.file.size else end
    lines = unreported = stored = 0
    accounted, has_ended = piece.start, False
    for offset, data, consumed in chunks:
        first, stop = (
            len(data) if place - offset >= len(data) else record_start(data, max(0, place - offset))
            for place in (start, end)
        )
        stored += consumed
        if first:
            lines, unreported = lines + count_line_ends(data[:first]), unreported + first
        if unreported and (first < len(data) or unreported >= _PASSED_BYTES):
            yield Passed(lines)
            lines = unreported = 0
        if first < stop:
            reached = min(max(stored, accounted), piece.end)
            yield ByteChunk(offset + first, data[first:stop], reached - accounted)
            accounted = reached
        if stop < len(data):
            if not has_ended:
                has_ended = True
                yield None
            yield ByteChunk(offset + stop, data[stop:], 0)


def extent_to_read(piece: Piece) -> Piece:
    return Piece(piece.file, 0, piece.file.size) if piece.expanded else piece
