"""Edits copies of a job's scripts, both with and without changing what their functions do."""

import ast
import os
from pathlib import Path

EDITED = "edited"  # The group of the counters that edited functions add to.
_MOST_EDITED = 200  # Functions in each script. A task may have only so many counters.


class ScriptCopies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.copies: dict[str, Path] = {}  # By the original's path.

    def copy_of(self, script: str) -> str:
        """Copies a script, and links the original's neighbours beside it so that imports work."""
        if script not in self.copies:
            original = Path(os.path.realpath(script))
            (folder := self._folder / str(len(self.copies))).mkdir(parents=True)
            for neighbour in original.parent.iterdir():
                if neighbour != original and neighbour not in self._folder.parents:
                    (folder / neighbour.name).symlink_to(neighbour)
            self.copies[script] = folder / original.name
            self.copies[script].write_bytes(original.read_bytes())
        return str(self.copies[script])

    def reformat(self) -> None:
        """Drops comments, moves every line, and adds a function that nothing calls."""
        for copy in self.copies.values():
            text = ast.unparse(ast.parse(copy.read_bytes()))
            copy.write_text(f"# Edited.\n\n{text}\n\ndef _added_by_stress():\n    pass\n", "utf-8")

    def add_counters(self) -> None:
        """Makes each function count its calls. A stale result then lacks those counters."""
        for number, copy in enumerate(self.copies.values()):
            tree = ast.parse(copy.read_bytes())
            kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
            functions = [node for node in ast.walk(tree) if isinstance(node, kinds)]
            for function in functions[:_MOST_EDITED]:
                name = f"{number}:{function.lineno}:{function.col_offset}"
                call = f"__import__('howdah').task.count({name!r}, group={EDITED!r})"
                count = ast.parse(call, mode="eval").body
                if isinstance(function, ast.Lambda):
                    function.body = ast.BoolOp(ast.Or(), [count, function.body])
                else:
                    function.body.insert(bool(ast.get_docstring(function)), ast.Expr(count))
            copy.write_text(ast.unparse(tree) + "\n", "utf-8")
