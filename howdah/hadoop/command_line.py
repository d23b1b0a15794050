"""A command's words, and the scripts that they name."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

_WORD = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")
_PATH = re.compile(r"""[^\s'"|&;<>()`]+""")
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|node|php|lua|(ba|da|k|z)?sh|Rscript)[\d.]*")
_EXTENSIONS = (".py", ".sh", ".awk", ".sed", ".jq", ".pl", ".rb", ".R", ".js", ".php", ".lua")


def split_words(command: str) -> list[str]:
    """Splits as Hadoop does, not as a shell does: a quote ends a word, and empty words vanish."""
    return [word for groups in _WORD.findall(command) if (word := "".join(groups))]


def with_path(command: str, old: str, new: str) -> str:
    """Replaces a path wherever it is a word of the command, or of a script in `sh -c '...'`."""
    quote = "'" if '"' in new else '"' if re.search("[ ']", new) else ""

    def rewrite(word: re.Match[str]) -> str:
        if old in word.groups():
            mark = quote or word[0].partition(old)[0]  # Its own quotes may be what ends the word.
            return f"{mark}{new}{mark}"
        return _PATH.sub(lambda path: new if path[0] == old else path[0], word[0])

    return _WORD.sub(rewrite, command)


def is_interpreter(word: str) -> bool:
    return bool(_INTERPRETER.fullmatch(os.path.basename(word)))


def has_script_name(word: str) -> bool:
    return word.endswith(_EXTENSIONS) and bool(_PATH.fullmatch(word))


def head_of(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.readline(512)
    return b""


def named_scripts(words: Sequence[str], folder: str) -> Iterator[str]:
    """The words, even inside `sh -c '...'`, that name a script when read from `folder`.

    Other files are left out, since a log that the command appends to is not its code.
    """
    inner = [path for word in words for path in _PATH.findall(word)]
    for paths in (words, inner):
        for at, word in enumerate(paths):
            path = os.path.join(folder, word)
            if os.path.isfile(path) and (
                _runs_next(paths[max(0, at - 4) : at])
                or word.endswith(_EXTENSIONS)
                or head_of(path).startswith(b"#!")
            ):
                yield word


def _runs_next(before: Sequence[str]) -> bool:
    """Whether the word after these is run as code: after `awk -f`, say, but not `test -f`."""
    if before and before[-1] == "-f":
        return any(word.endswith(("awk", "sed", "jq")) for word in before)
    return not before or is_interpreter(before[-1])


def neighbours(script: str) -> list[str]:
    """The modules beside a Python script that it imports, at once or inside a function."""
    head = head_of(script)
    if not (script.endswith(".py") or (head.startswith(b"#!") and b"python" in head)):
        return []
    from modulefinder import ModuleFinder

    class Finder(ModuleFinder):
        def import_module(self, name: str, full_name: str, parent: Any) -> Any:
            """Goes on past a package with no `__init__.py`, where ModuleFinder would raise."""
            try:
                return super().import_module(name, full_name, parent)
            except AttributeError:
                package: Any = self.add_module(full_name)
                package.__path__ = [f"{(parent.__path__ if parent else self.path)[0]}/{name}"]
                return package

    finder = Finder([os.path.dirname(script)])
    with suppress(Exception):  # The script may be for another Python. Keep what was found so far.
        finder.run_script(script)
    paths = (getattr(module, "__file__", None) for module in finder.modules.values())
    return sorted({path for path in paths if path and path != script})
