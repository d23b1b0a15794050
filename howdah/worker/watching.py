"""Wraps the ways of reading for which Python raises no audit event. Nothing can undo these."""

import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import update_wrapper, wraps
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

OnPath = Callable[[Any, bool], None]  # Is given a path, and whether it is being written.


class _Watched:
    """Like a built-in function, it binds to no instance and is pickled by its name."""

    def __init__(self, function: Callable[..., Any], on_call: Callable[[Any], None]) -> None:
        update_wrapper(self, function)
        self.__module__, self._function, self._on_call = "os", function, on_call

    def __call__(self, path: Any, *more: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None and not isinstance(path, int):
            self._on_call(path)
        return self._function(path, *more, **options)

    def __reduce__(self) -> str:
        return self._function.__name__


def watch_os(name: str, on_call: Callable[[Any], None]) -> None:
    """For a function of `os` that takes a path."""
    function = getattr(os, name)
    setattr(os, name, watched := _Watched(function, on_call))
    abilities = os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks
    for functions in (*abilities, os.supports_effective_ids):
        if function in functions:
            functions.add(watched)


def watch_working_folder(on_read: Callable[[], None]) -> None:
    getcwd = os.getcwd

    @wraps(getcwd)
    def watched() -> str:
        on_read()
        return getcwd()

    watched.__module__ = "os"
    os.getcwd = watched


def watch_environment(on_read: Callable[[str | None], None]) -> None:
    """None stands for a look at every variable."""

    class WatchedEnviron(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, name: Any) -> Any:
            if isinstance(name, str | bytes):
                on_read(os.fsdecode(name))
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[Any]:
            on_read(None)
            return super().__iter__()

    os.environ.__class__ = os.environb.__class__ = WatchedEnviron


def watch_failed_imports(on_miss: Callable[[str, Sequence[str]], None]) -> None:
    """`on_miss` is given a module's name, and the folders that did not hold it."""

    class LastFinder:
        def find_spec(self, name: str, path: Sequence[str] | None = None, *_: object) -> None:
            on_miss(name, sys.path if path is None else path)

    sys.meta_path.append(LastFinder())


def after_imports(actions: dict[str, Callable[[], None]]) -> None:
    """Runs each action once the module of that name is imported. Few jobs import any of them."""
    finding: set[str] = set()

    class Finder:
        def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
            if name not in actions or name in finding:
                return None
            finding.add(name)
            try:
                spec = importlib.util.find_spec(name)
            finally:
                finding.remove(name)
            if spec and spec.loader:
                spec.loader = _Then(spec.loader, actions[name])  # type: ignore[assignment]
            return spec

    for name in actions.keys() & sys.modules.keys():
        actions[name]()
    sys.meta_path.insert(0, Finder())


class _Then:
    def __init__(self, loader: Any, action: Callable[[], None]) -> None:
        self._loader, self._action, self.create_module = loader, action, loader.create_module

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action()


def watch_polars(on_source: Callable[[Any], None]) -> None:
    def watching(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def watched(*given: Any, **options: Any) -> Any:
            on_source(given[0] if given else options.get("source"))
            return function(*given, **options)

        return watched

    for name, function in list(vars(sys.modules["polars"]).items()):
        if name.startswith(("read_", "scan_")) and "database" not in name:
            _replace("polars", name, function, watching(function))


def watch_attaching(on_attach: Callable[[str | None], None]) -> None:
    """For SQLite's ATTACH. It is given None if the statement does not spell out the file."""
    sqlite = sys.modules["_sqlite3"]
    connect = sqlite.connect

    def authorize(action: int, name: str | None, *_: object) -> int:
        if action == sqlite.SQLITE_ATTACH:
            on_attach(name)
        return 0

    @wraps(connect)
    def watched(*given: Any, **options: Any) -> Any:
        connection = connect(*given, **options)
        connection.set_authorizer(authorize)
        return connection

    _replace("_sqlite3", "connect", connect, watched)


def _replace(package: str, name: str, old: object, new: object) -> None:
    """In every module of the package that has imported it."""
    for each, module in list(sys.modules.items()):
        if each.partition(".")[0] == package and vars(module).get(name) is old:
            vars(module)[name] = new


def watch_pyarrow(on_path: OnPath) -> None:
    """Nearly all of pyarrow passes its paths through one function, which its modules import."""
    import pyarrow as pa
    import pyarrow.util

    stringify, memory_map = pa.util._stringify_path, pa.memory_map

    def watched_memory_map(path: Any, mode: str = "r") -> Any:
        on_path(path, mode.startswith("w"))
        return memory_map(path, mode)

    class WatchedOSFile(pa.OSFile):  # type: ignore[misc]
        def __init__(self, path: Any, mode: str = "r", memory_pool: Any = None) -> None:
            on_path(path, not mode.startswith("r"))

    _replace("pyarrow", "_stringify_path", stringify, _telling(on_path, stringify))
    pa.memory_map, pa.OSFile = watched_memory_map, WatchedOSFile


def watch_pyarrow_file_systems(on_path: OnPath) -> None:
    """Their methods only encode a path, by a function of another name."""
    from pyarrow import _fs

    _fs.tobytes = _telling(on_path, _fs.tobytes)


def _telling(on_path: OnPath, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def watched(path: Any) -> Any:
        on_path(path, _is_arrow_writing(sys._getframe(1)))
        return convert(path)

    return watched


def _is_arrow_writing(frame: FrameType | None) -> bool:
    while frame and module_of(frame).startswith("pyarrow"):
        if "write" in frame.f_code.co_qualname.lower():
            return True
        frame = frame.f_back
    return False


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
