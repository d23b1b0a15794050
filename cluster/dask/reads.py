"""A hosted node's folder, and how its containers read files that are elsewhere.

A container has no Dask of its own. It asks its worker, through a socket in the node's folder.
"""

import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import msgspec

from howdah.runtime import linux
from howdah.runtime.channel import framed
from howdah.runtime.umbilical import Unreachable

MASTER = ""  # As a request's node, it reads from the master.
CHUNK_BYTES = 4 << 20
_FIRST_READ_BYTES = 32 << 10

Request = tuple[str, bytes, int, int]  # A node, a path, an offset and a size.
ANSWER = struct.Struct("<BQ")  # How it went, and the size of the data or reason that follows.
DONE, FAILED, UNANSWERED = range(3)


class NodeFolder:
    """A private folder on the worker's own disk, which is removed when the node ends."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.scratch, self.work = f"{path}/shuffle", f"{path}/work"
        self.shipped = f"{path}/shipped"
        # What is here under a container's name goes to the master when the container ends.
        self.outbox = f"{path}/outbox"
        self.logs, self.kept = f"{self.outbox}/logs", f"{self.outbox}/work"

    @contextmanager
    def socket_address(self) -> Iterator[str]:
        """A short path, because a socket's address may have only 107 bytes."""
        with linux.folder_handle(self.path) as folder:
            yield f"{linux.descriptor_path(folder)}/reads"


class RemoteReader(ExitStack):
    def __init__(self, folder: NodeFolder) -> None:
        super().__init__()
        self._folder = folder
        self._file: tuple[str, bytes] | None = None
        self._start, self._data = 0, b""  # From the first read of that file.

    def read(self, node: str, path: bytes, offset: int, size: int) -> bytes:
        """Less than `size` only at the end of the file. Raises OSError."""
        if self._file != (node, path):
            # A map file's index is read backwards from its end, so fetch that end in one trip.
            self._file = None
            self._start = max(0, min(offset, offset + size - _FIRST_READ_BYTES))
            self._data = self._read_chunks(node, path, self._start, offset + size - self._start)
            self._file = node, path
        elif not self._start <= offset <= self._start + len(self._data) - size:
            return self._read_chunks(node, path, offset, size)
        return self._data[offset - self._start :][:size]

    def ask_master(self, request: bytes) -> bytes:
        """Sends a request in place of a path. The master tells the two apart by its prefix."""
        return self._ask((MASTER, request, 0, 0))

    def _read_chunks(self, node: str, path: bytes, offset: int, size: int) -> bytes:
        chunks = []
        for start in range(offset, offset + size, CHUNK_BYTES):
            wanted = min(CHUNK_BYTES, offset + size - start)
            chunks.append(self._ask((node, path, start, wanted)))
            if len(chunks[-1]) < wanted:
                break
        return b"".join(chunks)

    def _ask(self, request: Request) -> bytes:
        self._queue.sendall(framed(msgspec.msgpack.encode(request)))
        status, size = ANSWER.unpack(self._receive(ANSWER.size))
        data = self._receive(size)
        if status != DONE:
            raise (Unreachable if status == UNANSWERED else OSError)(data.decode())
        return data

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:  # A signal can cut the wait short.
            if not (more := self._queue.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionError("this node's Dask worker has gone")
            data += more
        return data

    @cached_property
    def _queue(self) -> socket.socket:
        queue = self.enter_context(socket.socket(socket.AF_UNIX))
        queue.setblocking(True)  # Whatever default timeout the user's code has set.
        with self._folder.socket_address() as address:
            queue.connect(address)
        return queue
