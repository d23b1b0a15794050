"""A map's one shuffle file. Maps only partition: sorting is left to the reduces.

    batches     each holds rows of one partition
    lists       per partition, the segments that hold its batches, in the order written
    directory   per partition, the segment that holds its list

A reduce finds its entry from the file's size, and reads nothing that belongs to another.

A few rows for each of many partitions would be mostly headers. Such a file is *packed* instead: a
mark, one batch whose last column is the partition, and its checksum. See `fetch.py`.
"""

import struct
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import BinaryIO

import numpy as np

from howdah.schema.arrays import Batch, Numbers, from_numpy, take, to_numpy, weight
from howdah.shuffle import segments
from howdah.shuffle.compaction import compact
from howdah.shuffle.order import rows_by_number
from howdah.shuffle.segments import Damaged, Read, Segment, read_exactly

_ENTRY = struct.Struct("<QQI")
_SMALL_FILE_BYTES = 32 << 10  # One read of this much is quicker than three small ones.
_PACKED = b"packed 1"
_CHECKSUM = struct.Struct("<I")
_FEWEST_PACKED_PARTITIONS = 8
_PACKED_BYTES, _PACKED_BYTES_PER_PARTITION = 256 << 10, 1 << 10
# A spill is never cut into more than `_MOST_PIECES`, so a reduce's reads stay large. With more
# partitions it is cut into bands of them, and each band is cut again when the map ends.
_MOST_PIECES, _BANDS = 128, 64

Rows = tuple[Batch, Numbers]  # With each row's partition.


def packed_limit(partitions: int) -> int:
    """The size of the largest file that is packed."""
    if partitions < _FEWEST_PACKED_PARTITIONS:
        return 0
    return min(_PACKED_BYTES, partitions * _PACKED_BYTES_PER_PARTITION)


class _Buffer:
    """Rows that wait to be written."""

    def __init__(self) -> None:
        self._batches: list[Batch] = []
        self._numbers: list[Numbers] = []
        self.weight = 0

    def add(self, batch: Batch, partitions: Numbers) -> None:
        self._batches.append(batch)
        self._numbers.append(partitions)
        self.weight += weight(batch)

    def drain(self) -> Rows:
        rows = compact(self._batches), np.concatenate(self._numbers)
        self._batches, self._numbers, self.weight = [], [], 0
        return rows


class MapFileWriter:
    """`open_spill` gives a temporary file, and `moved` reports progress."""

    def __init__(
        self,
        file: BinaryIO,
        partitions: int,
        spill_bytes: int,
        open_spill: Callable[[], BinaryIO] = tempfile.TemporaryFile,
        moved: Callable[[], None] = lambda: None,
        compresses: bool = False,
    ) -> None:
        self._file, self._compresses = file, compresses
        self._partitions = partitions
        self._spill_bytes = spill_bytes
        self._open_spill, self._moved = open_spill, moved
        self._lists: defaultdict[int, bytearray] = defaultdict(bytearray)
        # The partitions that rows are now added for: all of them, and then each band in turn.
        self._range = range(partitions)
        self._buffer = _Buffer()
        self._bands: defaultdict[int, list[Segment]] = defaultdict(list)
        self._spill_file: BinaryIO | None = None
        self._cleanup = ExitStack()
        self.rows_written = 0

    def add(self, batch: Batch, partitions: Numbers) -> None:
        """Takes rows with a `KEY` column and any others, and each row's partition number."""
        if not batch.num_rows:
            return
        self._buffer.add(batch, partitions)
        if self._buffer.weight < self._spill_bytes:
            return
        if len(self._range) > _MOST_PIECES:
            self._spill_bands()
        else:
            self._write_partitions()

    def finish(self) -> int:
        """Writes what is left, and returns the file's size."""
        if not self._pack():
            with self._cleanup:
                self._flush()
            entries = [
                _ENTRY.pack(*segments.write_bytes(self._file, self._lists.get(partition, b"")))
                for partition in range(self._partitions)
            ]
            self._file.write(b"".join(entries))
        return self._file.tell()

    def _pack(self) -> bool:
        """Writes the whole file in its packed form, if it is small enough."""
        limit, parts = packed_limit(self._partitions), []
        if not limit or self._lists or self._bands:
            return False
        if self._buffer.weight:
            batch, numbers = self._buffer.drain()
            if batch.nbytes < limit:
                parts = segments.serialized(_with_partitions(batch, numbers))
            if not parts or len(_PACKED) + sum(map(len, parts)) + _CHECKSUM.size > limit:
                self._buffer.add(batch, numbers)
                return False
            self.rows_written = batch.num_rows
        self._file.write(_PACKED)
        self._file.write(_CHECKSUM.pack(segments.write_bytes(self._file, *parts).checksum))
        return True

    def _flush(self) -> None:
        """Writes every row of the current range to the map's file."""
        if self._buffer.weight and self._bands:
            self._spill_bands()  # So that these rows stay behind the ones spilled earlier.
        elif self._buffer.weight:
            self._write_partitions()
        whole, width = self._range, self._band_width()
        bands, self._bands = self._bands, defaultdict(list)
        for band, pieces in sorted(bands.items()):
            assert self._spill_file
            self._range = whole[band * width : (band + 1) * width]
            for piece in pieces:
                self.add(*_without_partitions(segments.read_spilled(self._spill_file, piece)))
                self._moved()
            self._flush()

    def _band_width(self) -> int:
        return -(-len(self._range) // _BANDS)

    def _spill_bands(self) -> None:
        self._spill_file = self._spill_file or self._cleanup.enter_context(self._open_spill())
        batch, numbers = self._buffer.drain()
        bands = (numbers - self._range.start) // self._band_width()
        for band, rows in _cut(_with_partitions(batch, numbers), bands):
            self._bands[band].append(segments.write_batch(self._spill_file, rows))
        self._spill_file.flush()

    def _write_partitions(self) -> None:
        for partition, rows in _cut(*self._buffer.drain()):
            # Reduces hold a tiny file's rows in memory, so only larger files are compressed.
            is_large = self._file.tell() >= packed_limit(self._partitions)
            segment = segments.write_batch(self._file, rows, self._compresses and is_large)
            self._lists[partition] += _ENTRY.pack(*segment)
            self.rows_written += rows.num_rows


def _cut(batch: Batch, numbers: Numbers) -> Iterator[tuple[int, Batch]]:
    """The rows that have each number, in their order."""
    if (numbers[1:] < numbers[:-1]).any():
        batch = take(batch, rows_by_number(numbers))
    counts, start = np.bincount(numbers), 0
    for number in np.flatnonzero(counts).tolist():
        yield number, batch.slice(start, count := int(counts[number]))
        start += count


def _with_partitions(batch: Batch, numbers: Numbers) -> Batch:
    return batch.append_column("partition", from_numpy(numbers.astype(np.int32, copy=False)))


def _without_partitions(batch: Batch) -> Rows:
    last = batch.num_columns - 1
    return batch.remove_column(last), to_numpy(batch.column(last), np.int32)


def read_partition(
    read: Read, file_size: int, partition: int, partitions: int
) -> Iterator[tuple[Batch, int]]:
    """One partition's batches in the order written, each with its size. Raises Damaged."""
    read, packed = _open(read, file_size, partitions)
    if packed is None:
        yield from _read_listed(read, file_size, partition, partitions)
    for batch, numbers in packed or ():
        if len(rows := np.flatnonzero(numbers == partition)):
            yield take(batch, rows), file_size * len(rows) // len(numbers)


def read_all(read: Read, file_size: int, partitions: int) -> Iterator[Rows]:
    """Every row. Those of one partition come in the order written. Raises Damaged."""
    read, packed = _open(read, file_size, partitions)
    if packed is not None:
        yield from packed
        return
    for partition in range(partitions):
        for batch, _ in _read_listed(read, file_size, partition, partitions):
            yield batch, np.full(batch.num_rows, partition, np.int32)


def _open(read: Read, file_size: int, partitions: int) -> tuple[Read, list[Rows] | None]:
    """Loads a small file whole. Returns the `Read` to use, and the file's rows if it is packed."""
    if file_size > max(_SMALL_FILE_BYTES, packed_limit(partitions)):
        return read, None
    data = read_exactly(read, 0, file_size)
    read = partial(_slice, data)
    if not data.startswith(_PACKED):
        return read, None
    end = file_size - _CHECKSUM.size
    segment = Segment(len(_PACKED), end - len(_PACKED), *_CHECKSUM.unpack_from(data, end))
    body = segments.read_bytes(read, segment)
    return read, [_without_partitions(segments.deserialized(body))] if body else []


def _read_listed(
    read: Read, file_size: int, partition: int, partitions: int
) -> Iterator[tuple[Batch, int]]:
    offset = file_size - (partitions - partition) * _ENTRY.size
    listing = Segment(*_ENTRY.unpack(read_exactly(read, offset, _ENTRY.size)))
    if listing.offset + listing.size > file_size:
        raise Damaged("its index is wrong")
    for segment in map(Segment._make, _ENTRY.iter_unpack(segments.read_bytes(read, listing))):
        yield segments.read_batch(read, segment), segment.size


def _slice(data: bytes, offset: int, size: int) -> bytes:
    return data[offset : offset + size]
