"""The job's code and `files`, as a master offers them to Dask workers.

Nothing is sent until an attempt asks for it. So a neighbour that is imported late, or by a name
that is computed, arrives like any other, and one that is never imported stays here.
"""

import os
import stat
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from howdah.functions.libraries import is_installed
from howdah.graph.spec import JobSpec
from howdah.graph.stage import source_and_name
from howdah.runtime.files import read_range
from howdah.runtime.process_tree import PACKAGE_FOLDER

CATALOGUE = b""  # Reading this path gives the Catalogue; one that ends in a slash, a listing.
TRIAL = b"trial "  # Prefixes the payload of the container that checks a worker.


class Catalogue(Struct, frozen=True):
    modes: dict[bytes, int]  # Of the scripts, the values file, and all `files` and `archives`.
    script_folders: dict[bytes, bytes]
    # The user's own folders: on the master's PYTHONPATH, and where `howdah.run`'s caller imports.
    python_path: tuple[bytes, ...]
    callers_path: tuple[bytes, ...]
    served: tuple[bytes, ...]  # The job's own folders, which a worker need not see.
    shuffle_copies: bytes  # Where the master takes maps' files for its cache, if it has one.

    @property
    def roots(self) -> tuple[bytes, ...]:
        return (*self.script_folders.values(), *self.python_path, *self.callers_path)

    def has_modules_in(self, folder: bytes) -> bool:
        """Whether it is one of the user's folders, or could be a package in one."""
        folder = os.path.join(folder, b"")
        if folder.startswith(os.fsencode(f"{PACKAGE_FOLDER}/")):
            return False
        return any(
            all(name.isidentifier() for name in os.fsdecode(folder[len(root) :]).split("/")[:-1])
            for each in self.roots
            if folder.startswith(root := os.path.join(each, b""))
        )


class Shipment:
    def __init__(
        self,
        spec: JobSpec,
        callers_path: Iterable[str],
        served: Iterable[bytes] = (),
        shuffle_copies: bytes = b"",
    ) -> None:
        scripts = [os.fsencode(stage.step.script) for stage in spec.stages if stage.step.script]
        given = [path for stage in spec.stages for path in stage.files + stage.step.archives]
        paths = [os.fsencode(source_and_name(path)[0]) for path in given]
        paths += {os.fsencode(stage.values_file) for stage in spec.stages if stage.values_file}
        self._catalogue = Catalogue(
            dict(entry for path in (*scripts, *paths) for entry in _modes(path)),
            {script: os.path.dirname(os.path.realpath(script)) for script in scripts},
            tuple(_users_folders(os.environ.get("PYTHONPATH", "").split(os.pathsep))),
            tuple(_users_folders(callers_path)),
            tuple(served),
            shuffle_copies,
        )
        self._encoded = msgspec.msgpack.encode(self._catalogue)

    def offers(self, path: bytes) -> bool:
        folder, name = os.path.split(path)
        is_code = (not name or name.endswith(b".py")) and self._catalogue.has_modules_in(folder)
        return is_code or path in self._catalogue.modes

    def read(self, path: bytes, offset: int, size: int) -> bytes:
        if path == CATALOGUE:
            return self._encoded[offset : offset + size]
        if not self.offers(path):
            raise PermissionError("it is not part of the job")
        if path.endswith(b"/"):
            return b"\0".join(sorted(_importable(path)))[offset : offset + size]
        return read_range(path, offset, size)


def _modes(path: bytes) -> Iterator[tuple[bytes, int]]:
    """A missing file is left out, so the attempt reports it as it would on one machine."""
    if os.path.isfile(path):
        yield path, os.stat(path).st_mode
    elif os.path.isdir(path):
        yield path, stat.S_IFDIR
        for name in os.listdir(path):
            if name != b"__pycache__":
                yield from _modes(os.path.join(path, name))


def _importable(folder: bytes) -> Iterator[bytes]:
    for entry in os.scandir(folder) if os.access(folder, os.R_OK) else ():
        if entry.name.endswith(b".py") and entry.is_file():
            yield entry.name
        elif os.fsdecode(entry.name).isidentifier() and entry.is_dir():
            yield entry.name + b"/"


def _users_folders(search_path: Iterable[str]) -> Iterator[bytes]:
    for folder in map(os.path.abspath, filter(os.path.isdir, search_path)):
        if not is_installed(folder):
            yield os.fsencode(folder)
