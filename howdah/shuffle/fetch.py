"""Reads one reduce's rows from the maps' files, in input order.

Where maps are tiny, a read from each by each reduce would take most of a job's time. So the first
reduce on a node to need a run of tiny files merges them into one, for all partitions, and the
node's later reduces read that. As in Riffle and Spark's push-based shuffle, a merged file is only a
copy: the maps' own files stay, so the master need not know of it, and losing it costs no task.
"""

import hashlib
import os
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

import msgspec

from howdah.graph.errors import HowdahError
from howdah.graph.protocol import MapOutput, MapOutputs
from howdah.runtime.files import read_at
from howdah.runtime.umbilical import Umbilical, Unreachable
from howdah.schema.arrays import Batch
from howdah.shuffle.mapfile import MapFileWriter, packed_limit, read_all, read_partition
from howdah.shuffle.segments import Damaged, Read

_MAP_OUTPUTS = msgspec.msgpack.Decoder(MapOutputs)
_FEWEST_MERGED, _MOST_MERGED, _MERGED_BYTES = 16, 1024, 32 << 20
# A merged file ends with its size. The directory is found from the end, so without this check a
# reduce could read another partition's entry in a file that was cut short.
_SIZE = struct.Struct("<Q")

Fetched = tuple[Batch, int]  # With its size in the file.


class FetchError(Exception):
    def __init__(self, output: MapOutput, reason: str, is_unreachable: bool = False) -> None:
        super().__init__(reason)
        self.output, self.is_unreachable = output, is_unreachable


def output_groups(
    receive: Callable[[], Iterable[MapOutput]], maps: int, partitions: int
) -> Iterator[list[MapOutput]]:
    """Every map's output in order, as it becomes known: runs of tiny ones, and others alone.

    The runs depend only on the files' sizes, so all reduces find the same ones.
    """
    known: dict[int, MapOutput] = {}
    limit, first, size = packed_limit(partitions), 0, 0
    for number in range(maps):
        while number not in known:
            known.update((each.number, each) for each in receive())
        size += known[number].size
        is_tiny = limit and known[number].size <= limit
        if not is_tiny and first < number:
            yield list(map(known.pop, range(first, number)))
            first = number
        end = number + 1
        if not is_tiny or end == maps or end - first == _MOST_MERGED or size >= _MERGED_BYTES:
            yield list(map(known.pop, range(first, end)))
            first, size = end, 0


class Fetcher:
    """Reads one partition. `open_writer` starts a shuffle file, and `moved` reports progress."""

    def __init__(
        self,
        umbilical: Umbilical,
        partition: int,
        partitions: int,
        open_writer: Callable[[BinaryIO], MapFileWriter],
        moved: Callable[[], None],
    ) -> None:
        self._umbilical = umbilical
        self._partition, self._partitions = partition, partitions
        self._open_writer, self._moved = open_writer, moved

    def outputs_in(self, message: bytes) -> tuple[MapOutput, ...]:
        """The outputs that the master's message lists, itself or by naming a node's copy."""
        news = _MAP_OUTPUTS.decode(message)
        if not news.copy:
            return news.outputs
        with self._reading(news.copy) as read:
            try:
                return _MAP_OUTPUTS.decode(zlib.decompress(read(0, news.copy.size))).outputs
            except zlib.error:
                raise Damaged("it does not decompress") from None

    def fetch(self, group: list[MapOutput]) -> Iterator[Fetched]:
        """Raises FetchError for a map whose own file is lost or damaged."""
        outputs = [output for output in group if output.path]
        if len(outputs) >= _FEWEST_MERGED:
            yield from self._fetch_merged(outputs)
            return
        for output in outputs:
            with self._reading(output) as read:
                yield from read_partition(read, output.size, self._partition, self._partitions)

    def _fetch_merged(self, outputs: list[MapOutput]) -> list[Fetched]:
        # The name changes if any of the maps runs again.
        name = hashlib.sha256(msgspec.msgpack.encode(outputs)).hexdigest()
        path = os.path.join(self._umbilical.scratch, f"{name}.merged")
        with suppress(OSError, Damaged), open(path, "rb", buffering=0) as file:
            return self._read_merged(file.fileno())
        # No lock is taken, so a frozen attempt holds up no other. Racers all write the same rows.
        descriptor, draft = tempfile.mkstemp(".merging", dir=self._umbilical.scratch)
        try:
            with open(descriptor, "wb") as file:
                size = self._merge(outputs, self._open_writer(file))
                file.write(_SIZE.pack(size))
                file.flush()
                os.replace(draft, path)
                return self._read_merged(descriptor)
        except Damaged as error:
            raise HowdahError(f"A temporary file of the shuffle was damaged: {error}.") from None
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def _merge(self, outputs: list[MapOutput], writer: MapFileWriter) -> int:
        for output in outputs:
            with self._reading(output) as read:
                batches = list(read_all(read, output.size, self._partitions))
            for rows in batches:  # Outside `_reading`: a full disk here is not the map's fault.
                writer.add(*rows)
            self._moved()
        return writer.finish()

    def _read_merged(self, descriptor: int) -> list[Fetched]:
        """Reads the whole partition at once, so that damage is found before any row is used."""
        read, size = partial(read_at, descriptor), os.fstat(descriptor).st_size - _SIZE.size
        if size < 0 or read(size, _SIZE.size) != _SIZE.pack(size):
            raise Damaged("it is cut short")
        return list(read_partition(read, size, self._partition, self._partitions))

    @contextmanager
    def _reading(self, output: MapOutput) -> Iterator[Read]:
        try:
            yield partial(self._umbilical.read, output.node, output.path)
        except Damaged as error:
            raise FetchError(output, f"the shuffle file is damaged: {error}") from None
        except OSError as error:
            reason = f"the shuffle file cannot be read: {error.strerror or error}"
            raise FetchError(output, reason, isinstance(error, Unreachable)) from None
