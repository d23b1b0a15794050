"""An input file's bytes, decompressed, and refused if the file has changed since it was listed."""

import codecs
import errno
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, Self

from howdah.formats.base.compression import DamagedArchive, codec_of
from howdah.graph.errors import DataError
from howdah.graph.plan import InputFile, Piece, display_path
from howdah.runtime import terms
from howdah.storage.interface import FileChanged
from howdah.storage.locations import is_url, storage_of

_LASTING_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM)
_TRANSCODE_BYTES = 256 << 10
_SMALL_FILE_BYTES = 32 << 10  # Such a file is read in one call, since calls cost more than bytes.


class Source:
    """A plain file, readable at any offset."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self._whole: bytes | None = None
        try:
            self._opened = storage_of(file.path).open(file)
        except OSError as error:
            raise self._explain(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        self._opened.close()
        # A library that reads `stored` passes on a bucket's errors as they are.
        if isinstance(error, PermissionError) and error.filename == os.fsdecode(self.file.path):
            raise self._explain(error) from None

    def read(self, offset: int, size: int) -> bytes:
        """Returns fewer than `size` bytes only at the end."""
        if self.file.size > _SMALL_FILE_BYTES:
            return self._read_stored(offset, size)
        if self._whole is None:
            self._whole = self._read_stored(0, self.file.size + 1)
        return self._whole[offset : offset + size]

    def _read_stored(self, offset: int, size: int) -> bytes:
        try:
            data = self._opened.read(offset, min(size, self.file.size + 1 - offset))
        except OSError as error:
            raise self._explain(error) from None
        finally:
            self.check()
        if data and offset + len(data) > self.file.size:  # As under /proc.
            raise self.error("holds more than its size says. Copy it to a regular file first.")
        return data

    def stored(self) -> BinaryIO:
        """The bytes as stored, for a library. Call `check` after it has read, or failed."""
        return self._opened.stream()

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """A hint that these `[start, end)` will be read next, and nothing between them."""
        self._opened.prefetch(ranges)

    def release(self, offset: int) -> None:
        """Promises that nothing before `offset` will be read again."""

    def stored_offset(self, offset: int) -> int:
        """About where in the file the byte at `offset` came from."""
        return offset

    def check(self) -> None:
        try:
            self._opened.check()
        except FileChanged:
            problem = "changed while the job ran. Run the job again once it is complete."
            raise self.error(problem) from None

    def _explain(self, error: OSError) -> Exception:
        """A DataError ends the job, so it is only for what no retry would get past."""
        is_lasting = error.errno in _LASTING_ERRORS
        return self.error(f"cannot be read: {error.strerror}.") if is_lasting else error

    def error(self, problem: str) -> DataError:
        return DataError(f"The input {display_path(self.file.path)} {problem}")

    def damaged(self, offset: int) -> DataError:
        """The error for damage in a file that an earlier stage wrote."""
        return self.error(
            f"from the step before is damaged at byte {offset:,}. "
            f"Run the job again without {terms.flag('resume')}."
        )

    def unexpected_bom(self, encoding: str) -> DataError:
        return self.error(
            f"starts with a UTF-8 byte order mark, but `encoding` is {encoding!r}. Read it with "
            '`encoding = "utf-8"`, apart from files in other encodings.'
        )


class Stream(Source):
    """A file that must be decompressed or transcoded, and so is read from its start, forwards."""

    def __init__(self, file: InputFile, encoding: str | None) -> None:
        super().__init__(file)
        self._stored = self.stored()
        self._parts = self._transcode(self._expand(), encoding) if encoding else self._expand()
        self._window = bytearray()
        self._window_offset = 0

    def read(self, offset: int, size: int) -> bytes:
        start = offset - self._window_offset
        try:
            while len(self._window) < start + size and (part := next(self._parts, b"")):
                self._window += part
        except OSError as error:
            raise self._explain(error) from None
        finally:
            self.check()
        return bytes(memoryview(self._window)[start : start + size])

    def release(self, offset: int) -> None:
        if offset > self._window_offset:
            del self._window[: offset - self._window_offset]
            self._window_offset = offset

    def stored_offset(self, offset: int) -> int:
        return self._stored.tell()

    def _expand(self) -> Iterator[bytes]:
        codec = codec_of(self.file.path)
        if codec is None:
            yield from iter(lambda: self._stored.read(_TRANSCODE_BYTES), b"")
            return
        try:
            if not self.file.size:
                raise DamagedArchive("it has no bytes, and even an empty archive has some")
            yield from codec.expand(self._stored)
        except DamagedArchive as error:
            raise self.error(
                f"is cut off, damaged, or not compressed as its extension says: {error}."
            ) from None

    def _transcode(self, parts: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        line, head = 1, b""
        while len(head) < len(codecs.BOM_UTF8) and (part := next(parts, b"")):
            head += part
        if head.startswith(codecs.BOM_UTF8):
            raise self.unexpected_bom(encoding)
        try:
            for text in codecs.iterdecode(itertools.chain([head], parts), encoding):
                line += text.count("\n")
                yield text.encode()
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(encoding, "replace").count("\n")
            raise self.error(
                f"is not valid {encoding} at line {line} ({error}). Set `encoding` to the file's."
            ) from None


@functools.cache
def needs_transcoding(encoding: str | None) -> bool:
    """Whether line ends cannot be found in the raw bytes, as in UTF-16."""
    if encoding is None:
        return False
    stateful = codecs.lookup(encoding).name.startswith(("iso2022", "hz", "utf-7"))
    return stateful or b'\r\n\t,"'.decode(encoding, "replace") != '\r\n\t,"'


def is_seekable(file: InputFile, encoding: str | None = None) -> bool:
    return codec_of(file.path) is None and not needs_transcoding(encoding)


def prefetching(pieces: Sequence[Piece], input_format: str = "") -> Iterator[Piece]:
    """Yields the pieces, while a bucket fetches the start or the footer of the next files."""
    if input_format == "path":  # Howdah reads none of their bytes.
        yield from pieces
        return
    footers = input_format == "parquet"
    for storage, run in itertools.groupby(pieces, lambda piece: storage_of(piece.file.path)):
        here = list(run)
        for piece, _ in zip(here, storage.anticipate(here, footers), strict=True):
            yield piece


def open_source(file: InputFile, encoding: str | None = None) -> Source:
    """The file's bytes: in `encoding`, or in UTF-8 if that encoding `needs_transcoding`."""
    if is_seekable(file, encoding):
        return Source(file)
    return Stream(file, encoding if needs_transcoding(encoding) else None)


def local_copy(file: InputFile, folder: Callable[[], str]) -> bytes:
    """A path that `open` takes: the file's own, or that of a copy in a new `folder()`."""
    if not is_url(file.path):
        return file.path
    path = os.path.join(os.fsencode(folder()), os.path.basename(file.path))
    with Source(file) as source, open(path, "wb") as copy:
        while data := source.read(copy.tell(), _TRANSCODE_BYTES):
            copy.write(data)
    return path
