"""In an attempt on a Dask worker: the master's files, fetched once for the node.

Modules keep the master's paths, so `__file__`, tracebacks and digests are as on one machine.
"""

import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

import msgspec

from howdah.attempt.dask.shipment import CATALOGUE, Catalogue
from howdah.cluster.dask.reads import CHUNK_BYTES
from howdah.worker.scripts.importer import Importer, Loader, Sources

ReadMaster = Callable[[bytes, int, int], bytes]


class ShippedSources(Sources):
    def __init__(self, folder: str, read_master: ReadMaster) -> None:
        self._folder, self._read_master = folder, read_master
        self.prefix = f"{folder}/files"  # A copy's path is this plus the master's path.
        self.catalogue = msgspec.msgpack.decode(self._listing(CATALOGUE), type=Catalogue)

    def fetch_given_files(self) -> None:
        for path, mode in self.catalogue.modes.items():
            if stat.S_ISDIR(mode):
                os.makedirs(self.prefix + os.fsdecode(path), exist_ok=True)
            else:
                os.chmod(self._fetch(path, self.prefix + os.fsdecode(path)), mode | stat.S_IRUSR)

    def install(self) -> None:
        """From now on, this process imports the user's modules from the master."""
        Importer.sources = self
        # A worker may have the user's folders on its own path, where they would pass for libraries.
        theirs = [each for each in sys.path if os.fsencode(each) not in self.catalogue.roots]
        sys.path[:] = [*map(os.fsdecode, self.catalogue.python_path), *theirs]
        sys.path_hooks.insert(0, self._finder)
        for folder in list(sys.path_importer_cache):
            if self.catalogue.has_modules_in(os.fsencode(folder)):
                del sys.path_importer_cache[folder]

    def original(self, path: str) -> str:
        return path.removeprefix(self.prefix)

    def folder_of(self, script: str) -> str:
        return os.fsdecode(self.catalogue.script_folders[os.fsencode(script)])

    def read(self, path: str) -> bytes:
        folder, name = os.path.split(os.path.normpath(path))
        if os.fsencode(path) in self.catalogue.modes or name in self.names_in(folder):
            path = os.path.join(folder, name)
            return super().read(self._fetch(os.fsencode(path), self.prefix + path))
        return super().read(path)

    def names_in(self, folder: str) -> set[str]:
        """A shipped folder's modules, and its subfolders with a slash after each. Else empty."""
        path = os.fsencode(os.path.normpath(folder))
        if not self.catalogue.has_modules_in(path):
            return set()
        return set(os.fsdecode(self._listing(os.path.join(path, b""))).split("\0")) - {""}

    def _finder(self, folder: str) -> "_Finder":
        if names := self.names_in(folder):
            return _Finder(self, folder, names)
        raise ImportError  # Leaves the folder to the next hook.

    def _listing(self, path: bytes) -> bytes:
        copy = f"{self._folder}/{hashlib.sha256(path).hexdigest()}"
        return Path(self._fetch(path, copy)).read_bytes()

    def _fetch(self, path: bytes, copy: str) -> str:
        if not os.path.exists(copy):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            # Another attempt may be fetching it too, and neither may see half of it.
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as draft:
                size = CHUNK_BYTES
                while size == CHUNK_BYTES:
                    size = draft.write(self._read_master(path, draft.tell(), CHUNK_BYTES))
            os.rename(draft.name, copy)
        return copy


class _Finder:
    """Finds modules in one of the master's folders, in Python's order of preference."""

    def __init__(self, shipped: ShippedSources, folder: str, names: set[str]) -> None:
        self._shipped, self._folder, self._names = shipped, folder, names
        # Compiled extensions are not shipped, but the worker may have them at the same path.
        self._extensions = FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES))

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        stem = name.rpartition(".")[2]
        path = os.path.join(self._folder, stem)
        if self._is_package(stem):
            return _source_spec(name, f"{path}/__init__.py")
        if (compiled := self._extensions.find_spec(name)) and compiled.loader:
            return compiled
        if f"{stem}.py" in self._names:
            return _source_spec(name, f"{path}.py")
        if f"{stem}/" not in self._names:
            return None
        portion = ModuleSpec(name, None)  # Of a namespace package.
        portion.submodule_search_locations = [path]
        return portion

    def iter_modules(self, prefix: str = "") -> Iterator[tuple[str, bool]]:
        """For `pkgutil`."""
        for name in sorted(self._names - {"__init__.py"}):
            if name.endswith(".py"):
                yield prefix + name.removesuffix(".py"), False
            elif self._is_package(name[:-1]):
                yield prefix + name[:-1], True

    def _is_package(self, stem: str) -> bool:
        inside = os.path.join(self._folder, stem)
        return f"{stem}/" in self._names and "__init__.py" in self._shipped.names_in(inside)


def _source_spec(name: str, path: str) -> ModuleSpec | None:
    return spec_from_file_location(name, path, loader=Loader(name, path, {}))
