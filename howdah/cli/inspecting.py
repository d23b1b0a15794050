"""What the commands that read a run share."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper

from howdah.cli.options import Parser
from howdah.graph.errors import HowdahError, UsageError, describe_error
from howdah.tools.inspection.catalog import StoredRun, find_run
from howdah.tools.inspection.names import Reference, parse_reference
from howdah.tools.inspection.prose import Block, Section, lay_out
from howdah.tools.terminal import as_text

# No green, so that colour-blind readers can tell these apart.
BOLD, DIM, BLUE, CYAN, YELLOW, RED = "1", "2", "94", "36", "33", "1;31"
_WIDTH_MAX = 100


def add_run(parser: Parser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="a job id, run folder or output; default: the latest"
    )


def add_task(parser: Parser, text: str) -> None:
    parser.add_argument("task", nargs="?", metavar="TASK", help=text)


def run_and_task(run: str | None, task: str | None) -> tuple[StoredRun, Reference | None]:
    """A lone word is the task, if it looks like one."""
    if run and not task and parse_reference(run):
        run, task = None, run
    reference = parse_reference(task) if task else None
    if task and not reference:
        raise UsageError(f"{task} is not a task. Write m3, r0, 2.m3 for step 2, or a full id.")
    return find_run(run or (reference.job if reference else None)), reference


@contextmanager
def reading() -> Iterator[None]:
    """Escapes what stdout cannot encode, and turns an OSError into a message with its path."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise HowdahError(describe_error(error)) from None


def check_log(run: StoredRun) -> None:
    """Damage is reported last, once all that could be read has been shown."""
    if damage := run.log.describe_damage():
        sys.stdout.flush()
        raise HowdahError(damage)


def has_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    on_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return on_terminal or bool(os.environ.get("FORCE_COLOR"))


def paint(text: str, colour: str) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and text else text


def print_block(block: Block, indent: str = "") -> None:
    width = min(_WIDTH_MAX, shutil.get_terminal_size().columns) if sys.stdout.isatty() else None
    for line in lay_out(block, width and max(20, width - len(indent))):
        print(as_text(indent + line))


def print_sections(sections: Iterable[Section]) -> None:
    for number, section in enumerate(sections):
        print("\n" * bool(number) + paint(as_text(section.title), BOLD if has_colour() else ""))
        for block in section.blocks:
            print_block(block, indent="  ")
