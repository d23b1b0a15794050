"""`howdah logs`: prints a run's actor log, or what its attempts printed."""

import codecs
import glob
import json
import os
import sys
import time
from collections.abc import Callable
from datetime import datetime

from howdah.cli import inspecting
from howdah.cli.inspecting import BLUE, BOLD, CYAN, DIM, RED, YELLOW, paint
from howdah.cli.options import Parser
from howdah.graph.errors import UsageError
from howdah.graph.ids import number_of
from howdah.tools.events import Event
from howdah.tools.inspection.catalog import StoredRun
from howdah.tools.inspection.listing import Selection, columns, parse_moment
from howdah.tools.inspection.names import Reference, short
from howdah.tools.terminal import as_text, say

_POLL_S = 0.05
_CHANGE_COLOURS = {"FAIL": RED, "KILL": YELLOW, "SUCCEEDED": BLUE}


def main(arguments: list[str]) -> int:
    parser = Parser(
        "logs",
        "Prints every message that a run's actors handled, in causal order.\n"
        "Given a task or an attempt, prints what it wrote to stdout and stderr instead.",
        "--actor m3",
        "--event ContainerCompleted --since 30s --json",
        "--follow --actor Workflow,Job",
        "m3_1",
    )
    inspecting.add_run(parser)
    inspecting.add_task(parser, "print the output of this task (m3) or attempt (m3_1)")
    for flag, text in [
        ("--actor", "a kind (Workflow), step, node (node0), task (m3) or attempt; repeatable"),
        ("--event", "a kind of message, such as NodeLost; repeatable"),
    ]:
        parser.add_argument(flag, action="extend", type=_words, default=[], help=text)
    for flag in ("--since", "--until"):
        text = "how far into the job (90s), or a time of day (14:05)"
        parser.add_argument(flag, type=parse_moment, metavar="TIME", help=text)
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    parser.add_argument("--json", action="store_true", help="one object a line, with every fact")
    parsed = parser.parse_intermixed_args(arguments)
    with inspecting.reading():
        run, reference = inspecting.run_and_task(parsed.run, parsed.task)
        wait = _while_live(run) if parsed.follow else lambda: False
        if not reference:
            selection = Selection(parsed.actor, parsed.event, parsed.since, parsed.until)
            _print_lines(run, selection, wait, parsed.json)
        elif parsed.actor or parsed.event or parsed.since or parsed.until or parsed.json:
            raise UsageError(
                f"`logs {reference}` prints that task's own output, which takes only --follow. "
                f"For its lines of the actor log, write --actor {reference}."
            )
        else:
            _print_output(run, reference, wait)
        inspecting.check_log(run)
    return 0


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _while_live(run: StoredRun) -> Callable[[], bool]:
    """The `wait` for `--follow`. It allows one more read after the master ends."""
    live = True

    def wait() -> bool:
        nonlocal live
        sys.stdout.flush()
        was_live, live = live, live and run.is_live
        if live:
            time.sleep(_POLL_S)
        return was_live

    return wait


def _print_lines(
    run: StoredRun, selection: Selection, wait: Callable[[], bool], as_json: bool
) -> None:
    coloured, write, count = inspecting.has_colour(), sys.stdout.write, 0
    for line in selection.lines(run.log, wait):
        if as_json:
            raw = run.log.raw.decode(errors="replace")
            # JSON lets through characters that some terminals obey.
            write((raw if raw.isascii() and raw.isprintable() else json.dumps(line)) + "\n")
        else:
            if line["event"] == Event.JOB_INIT:
                line["at"] = f"{datetime.fromtimestamp(line['time']):%Y-%m-%dT%H:%M:%S}"
            when = f"{line['time'] - run.log.origin:.3f}"
            write(_row(when, *map(as_text, columns(line)), coloured=coloured))
        if not count:
            sys.stdout.flush()  # The next match may be a long way off.
        count += 1
    if not count:
        selection.check(run.log)
        say("No line of the log matches.")


def _row(when: str, actor: str, event: str, change: str, details: str, *, coloured: bool) -> str:
    cells = [f"{when:>9}", f"{actor:<17}", f"{event:<21}", change, details]
    if coloured:
        outcome = next((c for word, c in _CHANGE_COLOURS.items() if f"→ {word}" in change), "")
        cells = list(map(paint, cells, [DIM, CYAN, BOLD, outcome, DIM]))
    return "  ".join(filter(None, cells)).rstrip() + "\n"


def _print_output(run: StoredRun, reference: Reference, wait: Callable[[], bool]) -> None:
    pattern = f"attempt_*{reference.id_fragment}_*.log"
    offsets: dict[str, int] = {}
    decoders: dict[str, codecs.IncrementalDecoder] = {}
    current = ""
    while True:
        found = (name.removesuffix(".log") for name in glob.glob(pattern, root_dir=run.folder.logs))
        for attempt in sorted(filter(reference.covers, found), key=number_of):
            decoder = decoders.setdefault(attempt, _Decoder(errors="backslashreplace"))
            try:
                file = open(os.path.join(run.folder.logs, f"{attempt}.log"), "rb")  # noqa: SIM115
            except FileNotFoundError:
                continue  # An empty log is removed when its attempt ends.
            with file:
                file.seek(offsets.get(attempt, 0))
                while data := file.read(1 << 16):
                    if attempt != current and reference.attempt is None:
                        sys.stdout.flush()
                        say(f"==> {short(attempt)} <==")
                    current = attempt
                    sys.stdout.write(as_text(decoder.decode(data).replace("\r\n", "\n")))
                offsets[attempt] = file.tell()
        if not wait():
            break
    if not current:
        selection = Selection([str(reference)])
        if next(selection.lines(run.log, lambda: False), None):
            say(f"{reference} printed nothing.")
        else:
            selection.check(run.log)
            raise UsageError(f"This run has no attempt {reference}.")


_Decoder = codecs.getincrementaldecoder("utf-8")
