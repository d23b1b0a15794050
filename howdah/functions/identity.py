"""A function's identity is what it does: its code, and the helpers and values that it reaches.

Comments, docstrings, layout, positions and paths are left out. Installed code counts by its name,
since a task records the versions of what it imports. Where there is doubt, identities differ.
"""

import hashlib
import inspect
import linecache
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial, reduce
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple, TypeVar

from howdah.functions.bytecode import cells_of, instructions_of, reads_of
from howdah.functions.libraries import PIPELINE_MODULE, is_own
from howdah.functions.pickling import PLAIN
from howdah.functions.sources import LOOKS_UP_GLOBALS, LOOKS_UP_NAMES, READS_DOCSTRINGS, meaning_of

ROOT = "the function"  # The name of the part that the others are reached from.
_HEAP_TYPE = 1 << 9
# What Python or a library notes on a class as it is made or used. Its other parts decide these.
_DERIVED = {"__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "__slotnames__"}
_DERIVED |= {"_abc_impl", "__signature__", "__annotate_func__", "__annotations_cache__"}
_DERIVED |= {"__annotations__", "__static_attributes__"}
_DERIVED |= {f"__pydantic_{name}__" for name in ("core_schema", "validator", "serializer")}
_DERIVED |= {"__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"}


class Identity(NamedTuple):
    parts: dict[str, str]  # A digest of the function, and of each helper and value, by its name.
    names: frozenset[str] = frozenset()  # All that its code mentions, and pairs such as `task.id`.

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(sorted(self.parts.items())).encode()).hexdigest()[:32]

    def changes_since(self, earlier: "Identity") -> list[str]:
        """Such as "`RATE` changed". Empty only if the two are the same."""
        now, before = self.parts, earlier.parts
        return [
            *(f"{name} changed" for name in now if before.get(name, now[name]) != now[name]),
            *(f"{name} is new" for name in now if name not in before),
            *(f"{name} is no longer used" for name in before if name not in now),
        ]


def identity_of(function: object) -> Identity:
    """For a function, a class, any other callable, or a list or dict of them."""
    walk = _Walk(function, with_docstrings=False)
    if not READS_DOCSTRINGS.isdisjoint(walk.names):
        walk = _Walk(function, with_docstrings=True)
    return Identity(walk.parts, frozenset(walk.names))


class _Walk:
    """Each definition and each global variable is a part, which the others refer to by its name."""

    def __init__(self, root: object, with_docstrings: bool) -> None:
        self._with_docstrings = with_docstrings
        self.parts: dict[str, str] = {}
        self.names: set[str] = set()  # All that the code mentions.
        self._labels: dict[object, tuple[str, object]] = {}  # It holds each, so no id is reused.
        self._waiting: deque[tuple[str, Callable[[], object]]] = deque()
        self._own_id = ""  # That of the class in hand. Some libraries write it into its attributes.
        if _is_definition(root):
            self._definition(root, ROOT)
        else:
            self._part(None, ROOT, root, lambda: root)
        while self._waiting:
            label, describe = self._waiting.popleft()
            self._own_id = ""
            self.parts[label] = self._digest(describe())

    def _part(self, key: object, name: str, held: object, describe: Callable[[], object]) -> str:
        if key not in self._labels:
            label, count = name, 1
            while label in self.parts:
                label = f"{name} ({(count := count + 1)})"
            self._labels[key], self.parts[label] = (label, held), ""
            self._waiting.append((label, describe))
        return self._labels[key][0]

    def _definition(self, value: Any, label: str = "") -> str:
        """Its label, or its full name if it is installed."""
        if isinstance(value, ModuleType):
            if not _is_users(vars(value)):
                return value.__name__
            name = value.__name__
            names = [each for each in vars(value) if each == "__getattr__" or each[:2] != "__"]
            return self._part(id(value), f"`{name}`", value, lambda: self._read(vars(value), names))
        if is_from_library(value):
            return f"{value.__module__}:{value.__qualname__}"
        name = getattr(value, "__qualname__", type(value).__name__).rpartition("<locals>.")[2]
        label = label or _label(getattr(value, "__module__", ""), name)
        describe = self._class if isinstance(value, type) else self._function
        return self._part(id(value), label, value, lambda: describe(value))

    def _class(self, kind: type) -> object:
        self._own_id = str(id(kind))
        attributes = {name: each for name, each in vars(kind).items() if name not in _DERIVED}
        # A library may give the docstring a meaning, as in a schema for a language model.
        bases = (each for each in (*kind.__mro__, type(kind)) if is_from_library(each))
        packages = {each.__module__.partition(".")[0] for each in bases}
        is_read = self._with_docstrings or not packages <= sys.stdlib_module_names
        described = [(name, self._digest(each)) for name, each in sorted(attributes.items())]
        heading = kind.__name__, type(kind), kind.__bases__, self._digest(_annotations(kind))
        return heading, described, is_read and kind.__doc__

    def _function(self, function: Any) -> object:
        own = {k: self._digest(v) for k, v in vars(function).items() if not _is_copied(k)}
        docstring = self._with_docstrings and function.__doc__
        if not isinstance(function, FunctionType):  # A wrapper, such as `functools.cache` makes.
            return type(function), own, docstring
        code, scope, reads = function.__code__, function.__globals__, reads_of(function.__code__)
        cells = {code.co_freevars[number]: value for number, value in cells_of(function)}
        reached: list[object] = []
        is_users = _is_users(scope)
        for name, value in cells.items():
            paths = [path[1:] for path in reads.cells if path[0] == name] or [[]]
            if is_users:
                reached += (name, *(self._variable(cells, name, rest, function) for rest in paths))
            else:
                reached += name, self._digest(value)
        if is_users:
            self.names.update(reads.names)
            self.names.update(".".join(two) for each in reads.paths for two in pairwise(each))
            for name, *rest in reads.globals:
                reached.append(name in scope and self._variable(scope, name, rest))
            # A function that is sent whole has no other globals than those that it names.
            home = sys.modules.get(scope.get("__name__", ""))
            if is_own(home) and any(name in LOOKS_UP_GLOBALS for name, *_ in reads.globals):
                reached.append(home)
            for name in reads.imports:
                with suppress(ImportError):
                    module = sys.modules.get(resolve_name(name, scope.get("__package__")))
                    reached += self._imported(module, reads.names, set())
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
        signature = list(map(self._digest, defaults)), self._digest(_annotations(function))
        return function.__name__, _code_digest(code), signature, own, reached, docstring

    def _variable(
        self, scope: dict[str, Any], name: str, attributes: list[str], closure: object = None
    ) -> str:
        """`settings.RATE` counts without the rest of `settings`."""
        value = scope[name]
        if attributes and is_own(value) and attributes[0] in vars(value):
            return self._variable(vars(value), attributes[0], attributes[1:])
        if _is_definition(value):
            return self._definition(value)
        key = id(closure or scope), name

        def describe() -> object:
            digest = self._pickled(value)
            return digest or (self._outline(value, set()), _statements_behind(scope, name))

        return self._part(key, _label(scope.get("__name__"), name), closure or scope, describe)

    def _read(self, scope: dict[str, Any], names: Iterable[str]) -> list[tuple[str, str]]:
        return [(name, self._variable(scope, name, [])) for name in sorted(names)]

    def _imported(self, module: Any, names: list[str], seen: set[str]) -> Iterator[object]:
        """A module that a function imports is a local variable, so any of its names may be read."""
        if is_own(module) and module.__name__ not in seen:
            seen.add(module.__name__)
            if not LOOKS_UP_NAMES.isdisjoint(names):
                yield module
            for name in sorted(vars(module).keys() & set(names)):
                if is_own(value := vars(module)[name]):
                    yield from self._imported(value, names, seen)
                else:
                    yield name, self._variable(vars(module), name, [])

    def _digest(self, value: object) -> str:
        return self._pickled(value) or self._outline(value, set())

    def _pickled(self, value: object) -> str | None:
        digest = hashlib.sha256()
        try:
            _pickler_class()(digest.update, self._stand_in).dump(value)
        except Exception:  # A `__reduce__` may raise anything.
            return None
        return digest.hexdigest()[:32]

    def _outline(self, value: Any, seen: set[int]) -> str:
        """Stands for a value that cannot be pickled: its type, and its parts if they are plain."""
        parts: Iterable[object] = ()
        if id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict | list | tuple | set | frozenset):
                parts = value.items() if isinstance(value, dict) else value
            elif isinstance(value, partial | MethodType):
                parts = value.__reduce__() if isinstance(value, partial) else _unbound(value)
            elif not is_from_library(type(value)):
                parts = getattr(value, "__dict__", {}).items()
        inside = [self._pickled(each) or self._outline(each, seen) for each in list(parts)]
        return self._digest((type(value), inside))

    def _stand_in(self, value: Any) -> object:
        """What is pickled in place of a value whose own pickle would say too much or too little."""
        if (kind := type(value)) in PLAIN:
            has_id = self._own_id and kind is str and self._own_id in value
            return value.replace(self._own_id, "") if has_id else None
        if kind is set or kind is frozenset:
            is_plain = all(type(each) in (str, int, bytes) for each in value)
            return ascii((kind, sorted(map(repr if is_plain else self._digest, value))))
        if kind in (TypeVar, GetSetDescriptorType, MemberDescriptorType):
            return repr(value)
        if kind is CodeType:
            return _code_digest(value)
        return self._definition(value) if _is_definition(value) else None


@cache
def _pickler_class() -> Any:
    import cloudpickle  # Most attempts never need it.

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def __init__(self, write: Callable[..., None], stand_in: Callable[[Any], object]) -> None:
            self.write, self._stand_in = write, stand_in
            super().__init__(self, protocol=5)

        def persistent_id(self, value: object) -> object:
            return self._stand_in(value)

    return Pickler


@lru_cache(4096)
def _code_digest(code: CodeType) -> str:
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_varnames, code.co_cellvars, code.co_freevars
    steps = [(name, _constant(value)) for name, value in instructions_of(code)]
    described = code.co_flags & 0x3AC, arguments, names, steps  # Variadic, generator and async.
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:32]


def _constant(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    if isinstance(value, frozenset):
        return sorted(ascii(_constant(each)) for each in value)
    if type(value) is int and value.bit_length() > 64:
        return [hex(value)]  # Python refuses to write a huge one in decimal.
    return {_code_digest(value)} if isinstance(value, CodeType) else value


def _statements_behind(scope: dict[str, Any], name: str) -> object:
    """A client or a connection shows little of itself, so the code that made it counts."""
    with suppress(KeyError, TypeError, OSError, SyntaxError, ValueError):
        if (file := Path(os.fspath(scope["__file__"]))).exists():
            return meaning_of(file.read_bytes(), {name})
        # A worker on another machine has only the lines that it was sent.
        return meaning_of("".join(linecache.cache[str(file)][2]).encode(), {name})  # type: ignore[misc]
    return None


def _annotations(definition: Any) -> object:
    with suppress(NameError):  # Python 3.14 evaluates them only now.
        return inspect.get_annotations(definition)
    return None


def _unbound(method: MethodType) -> tuple[object, object]:
    return method.__func__, method.__self__


def _is_definition(value: Any) -> bool:
    """Whether a pickle could give only its name, as for a function or a cached one."""
    if isinstance(value, type | FunctionType | ModuleType):
        return True
    with suppress(Exception):  # A `__reduce__` may raise anything.
        is_wrapper = callable(value) and "__wrapped__" in vars(value)
        return is_wrapper and isinstance(value.__reduce_ex__(5), str)
    return False


def _is_copied(attribute: str) -> bool:
    """Whether `functools.wraps` takes it from the wrapped function, or `def` gives it."""
    return attribute in ("__module__", "__doc__", "__qualname__", "__annotate__")


def _is_users(scope: Mapping[str, Any]) -> bool:
    """Whether these are the globals of the user's own code, or of code that is sent whole."""
    import cloudpickle

    module = sys.modules.get(name := scope.get("__name__", ""))
    if name in ("__main__", PIPELINE_MODULE) or getattr(module, "__dict__", None) is not scope:
        return True
    by_value = cloudpickle.list_registry_pickle_by_value()
    return is_own(module) or any(f"{name}.".startswith(f"{each}.") for each in by_value)


def is_from_library(definition: Any) -> bool:
    """Whether a library has it under its own name."""
    if isinstance(definition, type) and not definition.__flags__ & _HEAP_TYPE:
        return True  # It is written in C, and may have no name in its module.
    with suppress(AttributeError, KeyError):
        module = sys.modules[definition.__module__]
        found = reduce(getattr, definition.__qualname__.split("."), module)
        return found is definition and not _is_users(vars(module))
    return False


def _label(module: Any, name: str) -> str:
    return f"`{module}.{name}`" if is_own(sys.modules.get(module)) else f"`{name}`"
