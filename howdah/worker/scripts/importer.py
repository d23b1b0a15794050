"""Imports a user's script and its neighbours from source, noting exactly what was run.

Python's own loader may run a stale `.pyc`, and writes `__pycache__` into the user's folder.
"""

import hashlib
import importlib
import linecache
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType, ModuleType

from howdah.functions.libraries import is_installed
from howdah.graph.protocol import Code
from howdah.worker.scripts.packages import Package, package_of

# Howdah imports these only when a job needs them, and a script's neighbour must not stand in.
_LATE_IMPORTS = {"base64", "binascii", "csv", "fractions", "getpass", "grp", "pwd", "pydoc"}
_LATE_IMPORTS |= {"shlex", "ssl", "subprocess", "locale", "sysconfig", "tarfile", "termios"}
_LATE_IMPORTS |= {"mmap", "select", "selectors", "sqlite3"}


class Sources:
    """Where the user's code is read from. On a Dask worker, that is not its own disk."""

    def original(self, path: str) -> str:
        """The script's path as the master knows it."""
        return path

    def folder_of(self, script: str) -> str:
        return os.path.dirname(os.path.realpath(script))

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()


class Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, code: Code) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> CodeType:
        source = Importer.sources.read(self.path)
        self._code[os.fsencode(self.path)] = hashlib.sha256(source).hexdigest()
        compiled, lines = _compiled(source, self.path)
        # So that a traceback shows the lines that ran, even if the file has been edited since.
        linecache.cache[self.path] = (len(source), None, lines, self.path)
        return compiled


@lru_cache(1024)  # A warm worker imports the same modules for each task.
def _compiled(source: bytes, path: str) -> tuple[CodeType, list[str]]:
    code = compile(source, path, "exec", dont_inherit=True)
    return code, [f"{line}\n" for line in decode_source(source).split("\n")]


class Importer:
    """While installed, it loads every module that is not an installed library.

    `scripts` are those of the steps so far, this step's last. Values that come from an earlier
    step may be of a class that its script defines.
    """

    sources = Sources()

    def __init__(self, scripts: Sequence[str], working_folders: str) -> None:
        scripts = [self.sources.original(script) for script in scripts]
        self._working_folders = os.path.realpath(working_folders) + os.sep
        self.code: Code = {}
        self._outer_path = list(sys.path)
        self._folders = list(dict.fromkeys(map(self.sources.folder_of, reversed(scripts))))
        self._names: dict[str, str] = {}
        self._loaded: set[str] = set()
        sys.path[:0] = self._folders
        for script in dict.fromkeys(scripts):
            package = self.package_of(script)
            self._names[script] = (package and package.module) or self._name_for(script)
            if package:
                # First if it names the script, since `jobs/jobs.py` would hide the package `jobs`.
                sys.path.insert(0 if package.module else len(sys.path), package.root)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    @classmethod
    def package_of(cls, script: str) -> Package | None:
        with suppress(OSError, SyntaxError, ValueError):  # Loading the script will report it.
            return package_of(script, cls.sources.read(script))
        return None

    def _name_for(self, script: str) -> str:
        """The file's own name, so that a neighbour may import it, unless that name is taken."""
        name = os.path.basename(script).removesuffix(".py")
        taken = name in sys.modules or name in sys.stdlib_module_names
        if taken or "." in name or name in self._names.values():
            return f"howdah_script_{len(self._names) + 1}"
        return name

    def load(self, script: str) -> ModuleType:
        return importlib.import_module(self._names[self.sources.original(script)])

    def uninstall(self) -> None:
        sys.meta_path.remove(self)
        sys.path[:] = self._outer_path
        for name in self._loaded:
            sys.modules.pop(name, None)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for script, script_name in self._names.items():
            if name == script_name:
                self._loaded.add(name)
                return spec_from_file_location(name, script, loader=self._loader(name, script))
        if path is not None and name.partition(".")[0] not in self._loaded:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or (path is None and not self._is_users(spec)):
            return spec
        if name in _LATE_IMPORTS or (
            spec.origin in self._names and name in sys.stdlib_module_names
        ):
            return PathFinder.find_spec(name, self._outer_path)  # Say, a script called csv.py.
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = self._loader(name, spec.loader.path)
        if isinstance(spec.loader, Loader | None):
            self._loaded.add(name)
        return spec

    def _loader(self, name: str, path: str) -> Loader:
        # A module among `files` is noted under its original's path, not its copy's.
        copied = os.path.realpath(path).startswith(self._working_folders)
        return Loader(name, path, {} if copied else self.code)

    def _is_users(self, spec: ModuleSpec) -> bool:
        place = next(iter(spec.submodule_search_locations or ()), spec.origin)
        folder = os.path.dirname(place or "")
        return folder in self._folders or not is_installed(folder)
