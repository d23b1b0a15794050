"""What an attempt on a Dask worker may ask of its master, besides the job's code."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from howdah.cluster.dask.reads import NodeFolder, RemoteReader
from howdah.graph.plan import InputFile

QUESTION = b"question "  # Prefixes a question. No path starts with it.


class WhichExist(Struct, frozen=True, tag=True):
    """Answered with those of the paths that the master has."""

    paths: tuple[bytes, ...]


class ListFolder(Struct, frozen=True, tag=True):
    """Answered with the names in the master's folder, or none if the worker sees that folder."""

    path: bytes
    stamp: tuple[int, int] | None  # The worker's folder's inode and time.


class Describe(Struct, frozen=True, tag=True):
    """Answered with an InputFile, or None if there is no such file."""

    path: bytes


class ReadRange(Struct, frozen=True, tag=True):
    """Answered with the bytes, or None if the file is no longer that version."""

    file: InputFile
    start: int
    end: int


class WriteRange(Struct, frozen=True, tag=True):
    path: bytes
    offset: int
    data: bytes


Question = WhichExist | ListFolder | Describe | ReadRange | WriteRange
AskMaster = Callable[[Question], Any]

decode_question = msgspec.msgpack.Decoder(Question).decode


def ask_master(folder: NodeFolder, question: Question) -> Any:
    """Raises OSError."""
    with RemoteReader(folder) as reader:  # Not shared: threads and forks ask too.
        return msgspec.msgpack.decode(
            reader.ask_master(QUESTION + msgspec.msgpack.encode(question))
        )
