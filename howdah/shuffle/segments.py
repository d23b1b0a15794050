"""Checksummed byte ranges of a file, most of which hold one batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from isal.isal_zlib import crc32  # The same sums as zlib's, several times quicker.

from howdah.graph.errors import HowdahError
from howdah.runtime.files import read_at
from howdah.schema.arrays import Batch
from howdah.schema.tables import open_ipc, to_ipc

Read = Callable[[int, int], bytes]  # Takes an offset and a size.

_READ_BYTES = 4 << 20
# Checksums start from this, so that neither zeroed bytes nor another version's file can pass.
_SEED = crc32(b"howdah shuffle 1")


class Damaged(Exception):
    """Shuffle data is not what was written."""


class Segment(NamedTuple):
    offset: int
    size: int
    checksum: int


def write_bytes(file: BinaryIO, *parts: Any) -> Segment:
    offset, size, checksum = file.tell(), 0, _SEED
    for part in parts:
        size += file.write(part)
        checksum = crc32(part, checksum)
    return Segment(offset, size, checksum)


def serialized(batch: Batch) -> list[Any]:
    return [batch.schema.serialize(), batch.serialize()]


def deserialized(data: bytes) -> Batch:
    return open_ipc(data).read_next_batch()


def write_batch(file: BinaryIO, batch: Batch, compresses: bool = False) -> Segment:
    return write_bytes(file, *([to_ipc(batch, compresses)] if compresses else serialized(batch)))


def read_exactly(read: Read, offset: int, size: int) -> bytes:
    """Reads on after a short read. Raises Damaged if the range is not all within the file."""
    parts, end = [], offset + size
    while offset < end:
        if offset < 0 or not (part := read(offset, min(_READ_BYTES, end - offset))):
            raise Damaged("it is cut short")
        parts.append(part)
        offset += len(part)
    return b"".join(parts)


def read_bytes(read: Read, segment: Segment) -> bytes:
    data = read_exactly(read, segment.offset, segment.size)
    if crc32(data, _SEED) != segment.checksum:
        raise Damaged("its checksum is wrong")
    return data


def read_batch(read: Read, segment: Segment) -> Batch:
    return deserialized(read_bytes(read, segment))


def read_spilled(file: BinaryIO, segment: Segment) -> Batch:
    """Reads from this attempt's own temporary file, so damage is not blamed on a map."""
    try:
        return read_batch(partial(read_at, file.fileno()), segment)
    except Damaged as error:
        raise HowdahError(f"A temporary file of the sort was damaged: {error}.") from None
