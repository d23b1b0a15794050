"""`howdah report`: writes a run's timeline as one HTML page."""

import gc
import os
import shlex

from howdah.cli import inspecting
from howdah.cli.options import PROGRAM, Parser
from howdah.graph.errors import UsageError, describe_error
from howdah.runtime.units import format_size
from howdah.tools.inspection.catalog import find_run
from howdah.tools.inspection.report import render_report
from howdah.tools.terminal import say


def main(arguments: list[str]) -> int:
    parser = Parser(
        "report",
        "Writes one self-contained page: a timeline of attempts, and the story of each.\n"
        "It quotes file names, heavy keys, and the records that made attempts fail.",
        "-o run.html",
        "job_1700000000000_0001 -o run.html",
    )
    inspecting.add_run(parser)
    parser.add_argument("-o", "--output", metavar="FILE.html", help="default: JOB_ID.html")
    parsed = parser.parse_args(arguments)
    gc.disable()  # A run's history is many objects and no garbage, so collecting wastes time.
    with inspecting.reading():
        run = find_run(parsed.run)
        path = parsed.output or f"{run.folder.job_id}.html"
        _check_target(path)
        page = render_report(run, lambda *words: f"{PROGRAM} {shlex.join(words)}").encode()
        try:
            os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
            # As private as the run that it quotes, even if it replaces a file that was not.
            if os.path.isfile(path) and not os.path.islink(path):
                os.remove(path)
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(page)
        except OSError as error:
            raise UsageError(f"Cannot write {path}. {describe_error(error)}") from None
        say(f"Wrote {path} ({format_size(len(page))}).")
        inspecting.check_log(run)
    return 0


def _check_target(path: str) -> None:
    if os.path.isdir(path):
        raise UsageError(f"{path} is a folder. Name a file, such as run.html.")
    is_page = path.lower().endswith((".html", ".htm"))
    if not is_page and os.path.isfile(path) and os.path.getsize(path):
        raise UsageError(f"{path} exists and is not an .html file, so it is left alone.")
