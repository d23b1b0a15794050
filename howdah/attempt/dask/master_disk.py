"""In an attempt on a Dask worker: the job's own folders on the master, where it cannot see them.

They hold a program's `items` and results, and the cache of incremental runs.
"""

import errno
import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import msgspec

from howdah.attempt.dask.questions import AskMaster, Describe, ReadRange, WriteRange
from howdah.graph.errors import HowdahError
from howdah.graph.plan import InputFile, display_path
from howdah.storage.interface import StoredFile
from howdah.storage.local import LocalStorage
from howdah.storage.object_file import ObjectFile

_UPLOAD_BYTES = 1 << 20  # Heartbeats wait behind at most one of these for each attempt.


class MasterDisk(LocalStorage):
    """Sends attempts' reads and uploads to the master, which alone lists, moves and removes."""

    def __init__(self, ask: AskMaster) -> None:
        self._ask = ask

    def describe(self, path: str) -> InputFile:
        if (found := self._ask(Describe(os.fsencode(path)))) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return msgspec.convert(found, InputFile)

    def open(self, file: InputFile) -> StoredFile:
        return ObjectFile(file.size, partial(self._fetch, file), ())

    def read(self, path: str) -> bytes | None:
        try:
            file = self.describe(path)
        except FileNotFoundError:
            return None
        return self.open(file).read(0, file.size)

    def upload(self, source: str, target: str, moved: Callable[[], None]) -> None:
        with open(source, "rb") as file:
            for offset in range(0, os.fstat(file.fileno()).st_size or 1, _UPLOAD_BYTES):
                piece = WriteRange(os.fsencode(target), offset, file.read(_UPLOAD_BYTES))
                try:
                    self._ask(piece)
                except OSError as error:
                    shown = display_path(target)
                    raise HowdahError(f"The master cannot write {shown}: {error}.") from None
                moved()

    def _fetch(self, file: InputFile, start: int, end: int) -> Future[memoryview]:
        answer: Future[memoryview] = Future()
        if (data := self._ask(ReadRange(file, start, end))) is None:
            answer.set_exception(OSError(errno.ESTALE, "it has changed", file.path))
        else:
            answer.set_result(memoryview(data))
        return answer
