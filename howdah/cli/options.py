"""Argument parsing that the commands share."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from howdah.graph.errors import UsageError

if TYPE_CHECKING:
    from howdah.graph.spec import JobSpec

PROGRAM = "python run.py" if os.path.basename(sys.argv[0]) == "run.py" else "howdah"


class Parser(argparse.ArgumentParser):
    """Raises UsageError, so that `--json` can report a wrong option like any other failure."""

    def __init__(self, command: str, description: str, *examples: str, more: str = "") -> None:
        name = f"{PROGRAM} {command}".strip()
        lines = "".join(f"\n  {name} {example}".rstrip() for example in examples)
        super().__init__(
            prog=name,
            description=description,
            epilog=f"{more}example{'s' if len(examples) > 1 else ''}:{lines}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        _, _, unknown = message.partition("unrecognized arguments: ")
        meant = self._meant(unknown.partition(" ")[0].partition("=")[0])
        advice = f"Did you mean `{meant}`?" if meant else f"See `{self.prog} --help`."
        raise UsageError(f"{message}. {advice}")

    def _meant(self, word: str) -> str | None:
        from difflib import get_close_matches

        from howdah.config.tables import KEYS

        if not word.startswith("-"):
            return None
        name = word.lstrip("-").replace("-", "_")
        flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
        tables = [table for table in KEYS if name in KEYS[table] and f"--{name}" not in flags]
        if tables and "--set" in flags:
            return f"--set {tables[0]}.{name}=VALUE"
        begun = [flag for flag in flags if flag.startswith(f"--{name}")]
        return next(iter(begun or get_close_matches(f"--{name}", flags, 1, 0.75)), None)

    def add_settings(self) -> None:
        self.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="TABLE.KEY=VALUE",
            help="override a setting; repeatable",
        )

    def add_job(self) -> None:
        """Adds the arguments that name a job, which `parse_job` and `load_spec` read."""
        self.add_argument("config", metavar="CONFIG.toml|JOB.py", help="a config, or just a script")
        self.add_argument(
            "--input",
            action="extend",
            nargs="+",
            metavar="PATH",
            help="a file, folder or glob; repeatable",
        )
        self.add_argument("--output", metavar="DIR", help="the folder for the result")
        self.add_settings()
        self.add_argument(
            "--param",
            action="append",
            dest="set",
            type=_param_setting,
            metavar="NAME=TEXT",
            help="set one of task.params, always as text; repeatable",
        )

    def add_run_options(self) -> None:
        for flag, text in [
            ("--overwrite", "replace an earlier result, once this one is complete"),
            ("--resume", "redo only what an earlier run left unfinished"),
            ("--incremental", "replace an earlier result, redoing only what has changed since"),
            ("--keep-finished", "with either: keep finished tasks although the code changed"),
            ("--json", "print the summary as one JSON object on stdout"),
            ("--quiet", "print nothing but errors"),
        ]:
            self.add_argument(flag, action="store_true", help=text)
        self.add_argument(
            "--limit",
            type=_record_count,
            metavar="N",
            help="try it on the first N records of each input: print the results, commit nothing",
        )

    def parse_job(self, arguments: list[str]) -> argparse.Namespace:
        """What follows `--` is the job's own: an MRJob's options."""
        ours, theirs = split_arguments(arguments)
        parsed = self.parse_args(ours)
        parsed.args = theirs[1:]
        return parsed

    def parse_args(self, *arguments: Any, **options: Any) -> argparse.Namespace:  # type: ignore[override]
        parsed: argparse.Namespace = super().parse_args(*arguments, **options)
        if "resume" in parsed:  # An incremental run always goes on from an unfinished one.
            parsed.resume |= parsed.incremental
        return parsed


def _record_count(argument: str) -> int:
    if not argument.isdecimal() or not 0 < int(argument) < 2**63:
        raise argparse.ArgumentTypeError(f"give a number of records above 0, not {argument!r}")
    return int(argument)


def _param_setting(argument: str) -> str:
    """The `--set` that a `--param` stands for."""
    name, equals, text = argument.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"write NAME=TEXT, such as month=09, not {argument!r}")
    # A JSON string is a TOML string too, once DEL is escaped.
    return f"job.params.{name}=" + json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def split_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    at = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:at], arguments[at:]


def load_spec(parsed: argparse.Namespace, script_for: Callable[[str], str] = str) -> "JobSpec":
    """`script_for` maps the path of each of the job's scripts to the one to load instead."""
    from howdah.api.datasets.scripts import load_any_job

    given = {"input": parsed.input, "output": parsed.output, "args": parsed.args or None}
    overrides = {key: value for key, value in given.items() if value is not None}

    def adjust(config: dict[str, Any]) -> None:
        if getattr(parsed, "limit", None):
            # `--limit` needs no output. A configured one stays, so that listing the input skips it.
            config["job"]["output"] = config["job"].get("output") or os.devnull
        for table in (config["job"], *config["step"]):
            if table.get("script"):
                table["script"] = script_for(table["script"])

    return load_any_job(parsed.config, parsed.set, overrides, adjust)
