"""`howdah CONFIG.toml` and `howdah JOB.py`: runs a job."""

import gc
import os
from collections.abc import Callable
from contextlib import closing
from itertools import takewhile
from typing import TYPE_CHECKING

from howdah import __version__
from howdah.graph.errors import UsageError
from howdah.graph.intent import Intent
from howdah.master.interrupts import Interrupted
from howdah.master.nodes import NodeLauncher

if TYPE_CHECKING:
    from argparse import Namespace

    from howdah.graph.spec import JobSpec


def main(arguments: list[str]) -> int:
    return launch(lambda: _read(arguments or ["--help"]), arguments)


def launch(read: "Callable[[], tuple[JobSpec, Namespace]]", arguments: list[str]) -> int:
    """Runs the job that `read` makes of the arguments, which are all that follow the program."""
    words = [word.partition("=")[0] for word in takewhile("--".__ne__, arguments)]
    if "--limit" in words and "--json" not in words:
        from howdah.cli.environment import adopt_attempt_environment

        adopt_attempt_environment()
        from howdah.cli.limit import run_limited
        from howdah.tools.debugging.fork import in_fork

        return run_limited(*in_fork(read))
    # The node starts before the imports below, since the first task waits for the node to be ready.
    with closing(NodeLauncher()) as launcher:
        gc.disable()  # Imports make no garbage, and collecting would take CPU from the node.
        from howdah.actors.messages import Summary
        from howdah.cli.options import split_arguments
        from howdah.cli.summary import print_report
        from howdah.master.master import run_job
        from howdah.master.preparation import Options
        from howdah.master.report import Report
        from howdah.tools.progress import ProgressDisplay
        from howdah.tools.terminal import command

        gc.freeze()
        gc.enable()
        ours, theirs = split_arguments(arguments)
        kept = [word for word in ours if word not in ("--resume", "--keep-finished")]
        resume_command = command(*kept, "--resume", *theirs)
        progress = ProgressDisplay(quiet="--quiet" in ours)
        try:
            spec, parsed = read()
            if parsed.limit:
                raise UsageError("--limit prints its results on stdout, so leave out --json.")
            if parsed.keep_finished and not parsed.resume:
                raise UsageError("--keep-finished goes with --resume.")
            intent = Intent(*(getattr(parsed, name) for name in Intent._fields))
            options = Options(intent, resume_command)
            with closing(progress):
                report = run_job(spec, options, launcher, progress)
        except UsageError as error:
            report = Report.of_mistake(str(error))
        except Interrupted as interrupt:
            summary = Summary(state="KILLED", error=str(interrupt))
            report = Report(summary=summary, signal=interrupt.number)
    print_report(report, progress, resume_command, as_json="--json" in ours)
    return report.exit_status


def _read(arguments: list[str]) -> "tuple[JobSpec, Namespace]":
    from howdah.cli.main import COMMANDS
    from howdah.cli.options import Parser, load_spec
    from howdah.tools.terminal import command

    commands = "".join(f"  {name:<11}{text}\n" for name, text in COMMANDS.items())
    parser = Parser(
        "",
        "Runs a MapReduce job on all cores.",
        "job.toml",
        "job.py --input 'logs/*.gz' --output out --set job.reducers=4",
        more=f"other commands, each with its own --help:\n{commands}\n",
    )
    parser.add_job()
    parser.add_run_options()
    parser.add_argument("--version", action="version", version=f"howdah {__version__}")
    first = arguments[0]
    if first == "run" and not os.path.exists(first):
        raise UsageError(f"Leave out `run`: {command(*arguments[1:] or ['job.toml'])}")
    if os.path.isfile(config := os.path.join(first, "job.toml")):
        raise UsageError(f"{first} is a folder. Did you mean `{config}`?")
    if first.isalpha() and not os.path.exists(first):
        import difflib

        files = [name for name in (f"{first}.toml", f"{first}.py") if os.path.exists(name)]
        meant = files[:1] or difflib.get_close_matches(first, COMMANDS, 1)
        close = "".join(f" Did you mean `{name}`?" for name in meant)
        raise UsageError(f"`{first}` is neither a config nor a command.{close}")
    parsed = parser.parse_job(arguments)
    return load_spec(parsed), parsed
