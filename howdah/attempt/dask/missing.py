"""Finds the files that the job's code looked for in vain on a worker, though the master has them.

Code that goes on without such a file, as after `if os.path.exists`, would give a wrong answer.
"""

import os
import sys
import threading
from contextlib import suppress
from itertools import takewhile
from posix import access, listdir, stat  # Unlike those in `os`, the recorder ignores these.

from howdah.attempt.dask.questions import AskMaster, ListFolder, WhichExist
from howdah.functions.libraries import is_installed
from howdah.graph.plan import display_path
from howdah.runtime import linux
from howdah.storage.locations import is_url
from howdah.worker.callers import LIBRARY_FOLDERS, callers, is_standard, is_the_jobs_call
from howdah.worker.dependencies import OWN_NAME
from howdah.worker.watching import module_of

_MOST_HELD = 1000  # Paths are asked about in batches of this many.
_MOST_REMEMBERED = 100_000
# A call through these modules counts as their caller's own.
_PATH_MODULES = ("os", "genericpath", "posixpath", "pathlib", "glob", "configparser")
# These look for a module's source, which is shipped, or spell out a path without needing it.
_EXCUSED_MODULES = {"linecache", "inspect", "tokenize", "tempfile", "_frozen_importlib_external"}
_EXCUSED_FUNCTIONS = {"realpath", "resolve", "makedirs", "mkdir"}
# Libraries look here for a machine's own settings and caches, which may well differ.
_SYSTEM = tuple(f"/{name}/" for name in ("bin", "etc", "lib", "opt", "run", "sbin", "usr", "var"))


def stamp_of(folder: bytes) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = stat(folder)
        return status.st_ino, status.st_mtime_ns
    return None


def names_in(folder: bytes) -> list[bytes]:
    with suppress(OSError, ValueError):
        return [name for name in listdir(folder) if not OWN_NAME.fullmatch(os.fsdecode(name))]
    return []


class MissingFiles:
    """Watches one attempt. A path that the worker has by the end, as after a download, is fine."""

    def __init__(
        self, ask: AskMaster, node_folder: str, users_folders: list[str], working_folder: str | None
    ) -> None:
        self._ask, self._node_folder, self._working_folder = ask, node_folder, working_folder
        self._users = tuple(os.path.join(each, "") for each in users_folders)
        self._seen: set[tuple[str, bool]] = set()
        # Each of these maps a path on the master to the path that stands for it here.
        self._unasked: dict[bytes, bytes] = {}
        self._suspects: dict[bytes, bytes] = {}
        self._listed: dict[bytes, bytes] = {}
        self._lock = threading.RLock()  # Calls may run on many threads.

    def look(self, given: object, is_listing: bool) -> None:
        """The job's code is about to test for a path, open it, or list it."""
        if not isinstance(given, str | bytes | os.PathLike):
            return
        path = os.fsdecode(given)
        if not path or "\0" in path or is_url(path) or (path, is_listing) in self._seen:
            return
        here = os.path.join(os.fsdecode(os.getcwdb()), path) if path[0] != "/" else path
        if is_listing or not access(here, os.F_OK):
            if not (there := self._on_master(here)) or not self._counts(there):
                return
            with self._lock:
                waiting = self._listed if is_listing else self._unasked
                waiting[os.fsencode(there)] = os.fsencode(here)
                if len(waiting) >= _MOST_HELD:
                    self._consult_master()
        if len(self._seen) == _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.add((path, is_listing))

    def complaint(self) -> str:
        """An error message that names a missed file, or "" if there is none. Raises OSError."""
        with self._lock:
            self._consult_master()
            missed = sorted(self._still_missing())
        if not missed:
            return ""
        return (
            f"The job's code looked for {display_path(missed[0])}, which the master has and this "
            "worker lacks. Put it where every worker sees it at that path, or name it in `files` "
            "and open it by its bare name."
        )

    def _consult_master(self) -> None:
        unasked, listed, self._unasked, self._listed = self._unasked, self._listed, {}, {}
        found = self._ask(WhichExist(tuple(unasked))) if unasked else ()
        suspects = {path: unasked[path] for path in found}
        for there, here in listed.items():
            names = set(self._ask(ListFolder(there, stamp_of(here)))).difference(names_in(here))
            suspects |= {os.path.join(there, name): os.path.join(here, name) for name in names}
        if len(self._suspects) > _MOST_HELD:
            self._suspects = self._still_missing()
        if len(self._suspects) <= _MOST_HELD:
            self._suspects |= suspects

    def _still_missing(self) -> dict[bytes, bytes]:
        pairs = list(self._suspects.items())
        return {there: here for there, here in pairs if not access(here, os.F_OK)}

    def _on_master(self, here: str) -> str:
        """The master's path for `here`, or "" for one of the node's own files.

        If a worker lacks the caller's working folder, the attempt's own folder stands in for it.
        """
        own, work, rest = here.partition(f"{self._node_folder}/work/")
        if work and not own and self._working_folder:
            return os.path.normpath(os.path.join(self._working_folder, rest.partition("/")[2]))
        return "" if here.startswith(self._node_folder) else os.path.normpath(here)

    def _counts(self, path: str) -> bool:
        """Whether this look-up could change the job's answer, judging by its path and callers."""
        if path.startswith(linux.KERNEL_FOLDERS) or any(n in path for n in LIBRARY_FOLDERS):
            return False
        standard = list(takewhile(lambda frame: is_standard(module_of(frame)), callers()))
        modules = {module_of(frame).partition(".")[0] for frame in standard}
        functions = {frame.f_code.co_name for frame in standard}
        if "importlib" in modules or modules & _EXCUSED_MODULES or functions & _EXCUSED_FUNCTIONS:
            return False
        if not is_the_jobs_call():
            return False
        caller = next(frame for frame in callers() if not is_standard(module_of(frame)))
        is_library = is_installed(os.path.dirname(caller.f_code.co_filename))
        if modules.issubset(_PATH_MODULES) and not is_library:
            return True
        if path.startswith((os.path.expanduser("~/."), f"{sys.prefix}/")):
            return False
        return f"{path}/".startswith(self._users) or not f"{path}/".startswith(_SYSTEM)
