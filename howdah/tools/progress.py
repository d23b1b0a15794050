"""Shows a running job: live bars on a terminal, and plain lines elsewhere."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from howdah.graph.ids import KIND_NAMES, Kind, name_of
from howdah.runtime.messages import Facts
from howdah.runtime.units import format_duration
from howdah.tools.events import Event
from howdah.tools.inspection.figures import STUCK_S, describe_plan, stage_label
from howdah.tools.terminal import as_text, say

if TYPE_CHECKING:
    from rich.live import Live

FIRST_BARS_S = 0.6  # A job that is done by then need not wait for rich to load.
_FIRST_LINE_S, _LINE_MAX_S = 2.0, 60.0
_RETRIES_SHOWN, _STAGES_SHOWN = 10, 8


class Phase(NamedTuple):
    name: str
    done: int
    total: int
    fraction: float


class _Writer:
    """Writes from a thread of its own: a full pipe or Ctrl-S must not hold up the job's actors."""

    def __init__(self) -> None:
        self._writes: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def is_behind(self) -> bool:
        return not self._writes.empty()

    def add(self, write: Callable[[], None]) -> None:
        self._writes.put(write)
        if not self._thread.ident:
            self._thread.start()

    def close(self) -> None:
        if self._thread.ident:
            self._writes.put(None)
            self._thread.join()

    def _serve(self) -> None:
        while write := self._writes.get():
            with suppress(OSError):  # A job must outlive its terminal.
                write()


class Bars:
    """Live bars on stderr, which are erased when they are closed."""

    def __init__(self) -> None:
        self._live: Live | None = None

    def say(self, text: str) -> None:
        if self._live:
            self._live.console.print(as_text(text), markup=False, emoji=False, soft_wrap=True)
        else:
            say(text)

    def close(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()
            self._live = None

    def draw(self, phases: list[Phase], lines: list[str]) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if not self._live:
            console = Console(stderr=True, highlight=False)
            self._live = Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            console.show_cursor()  # Ctrl-Z or a kill would leave it hidden.
        bars = Table.grid(padding=(0, 1))
        for phase in phases:
            bar = ProgressBar(total=1, completed=phase.fraction, width=40)
            name = Text(as_text(phase.name))
            bars.add_row(name, bar, f"{phase.fraction:4.0%}", f"{phase.done}/{phase.total}")
        self._live.update(Group(bars, *(Text(as_text(line)) for line in lines)), refresh=True)


class ProgressDisplay:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.steps: list[Facts] = []  # Their StepStarted lines.
        self.beside: dict[str, list[str]] = {}  # For each step, those that ran at the same time.
        self._active: dict[int, Facts] = {}  # The latest line about each running stage.
        self._done: Counter[tuple[int, Kind]] = Counter()
        self._inputs: dict[str, str] = {}  # By unfinished task.
        self._running: dict[str, Facts] = {}  # The last StatusUpdate of each attempt.
        self._retries = 0
        self._began = time.monotonic()
        self._next_line_s = _FIRST_LINE_S
        self._writer = _Writer()
        self._bars = Bars()
        self._readers: dict[str, Callable[[Facts], None]] = {
            Event.START_STAGE: self._stage_began,
            Event.STEP_STARTED: self._stage_planned,
            Event.STAGE_COMPLETED: self._stage_ended,
            Event.SCHEDULE_TASK: lambda line: self._inputs.update(
                {line["id"]: line.get("input", "")}
            ),
            Event.STATUS_UPDATE: lambda line: self._running.update({line["attempt"]: line}),
            Event.CONTAINER_COMPLETED: self._attempt_ended,
            Event.TASK_COMPLETED: self._task_ended,
            Event.NODE_LOST: lambda line: self.note(f"Lost {line['node']}: {line['reason']}."),
        }

    def note(self, text: str) -> None:
        if not self.quiet:
            self._writer.add(partial(self._bars.say, text))

    def see(self, line: Facts) -> None:
        if reader := self._readers.get(line["event"]):
            reader(line)

    def tick(self) -> None:
        elapsed_s = time.monotonic() - self._began
        if self.quiet or self._writer.is_behind():
            return
        if sys.stderr.isatty():
            if elapsed_s > FIRST_BARS_S:
                self._writer.add(partial(self._bars.draw, *self.snapshot()))
        elif elapsed_s > self._next_line_s:
            # Ever more rarely, so that a long job does not flood a log file.
            self._next_line_s = elapsed_s + min(_LINE_MAX_S, max(_FIRST_LINE_S, elapsed_s / 4))
            parts = [f"{p.name} {p.fraction:.0%} ({p.done}/{p.total})" for p in self._phases()]
            self.note(f"{format_duration(elapsed_s)}: {', '.join(parts) or 'starting'}")
            for remark in self._remarks():
                self.note(f"  {remark}")

    def close(self) -> None:
        self._writer.close()
        self._bars.close()

    def snapshot(self) -> tuple[list[Phase], list[str]]:
        """The arguments for `Bars.draw`."""
        elapsed = format_duration(time.monotonic() - self._began)
        return self._phases(), [f"{len(self._running)} running, {elapsed}", *self._remarks()]

    def _stage_began(self, line: Facts) -> None:
        if line["role"] == "step":
            others = [other["name"] for other in self._active.values() if other["role"] == "step"]
            self.beside[line["name"]] = others
            for other in others:
                self.beside[other].append(line["name"])
        self._active[line["step"]] = line

    def _stage_planned(self, line: Facts) -> None:
        self.steps.append(line)
        self._active[line["step"]] = line
        plan = describe_plan(line["maps"], line["reduces"], line["bytes"])
        if line["maps"] or line["role"] == "step":  # An added stage may find nothing to do.
            self.note(f"Running {stage_label(line['name'], line['role'])}: {plan}.")

    def _stage_ended(self, line: Facts) -> None:
        self._active.pop(line["step"], None)

    def _attempt_ended(self, line: Facts) -> None:
        self._running.pop(line["attempt"], None)
        name = name_of(line["attempt"])
        troubled = line["attempt_to"] == "FAILED" or line["why"] == "crowded"
        # The cause is printed once, at the end, if the retries do not help.
        if troubled and line["to"] == "RUNNING" and name.kind != "s":
            self._retries += 1
            what = "ran short of memory" if line["why"] == "crowded" else "failed"
            if self._retries <= _RETRIES_SHOWN:
                self.note(f"An attempt at {KIND_NAMES[name.kind]} task {name} {what}; retrying.")

    def _task_ended(self, line: Facts) -> None:
        self._inputs.pop(line["task"], None)
        if line["verdict"] != "KILLED" and not line["rerun"]:
            self._done[name_of(line["task"])[:2]] += 1

    def _phases(self) -> list[Phase]:
        furthest: dict[str, float] = {}
        for line in self._running.values():
            furthest[line["id"]] = max(furthest.get(line["id"], 0), line["fraction"])
        phases = []
        for number, stage in sorted(self._active.items())[:_STAGES_SHOWN]:
            label = " ".join(stage_label(stage["name"], stage["role"]).split())
            totals: dict[Kind, int] = {"m": stage.get("maps", 0), "r": stage.get("reduces", 0)}
            for kind, total in totals.items():
                key = number - 1, kind
                done = self._done[key]
                begun = sum(share for task, share in furthest.items() if name_of(task)[:2] == key)
                if total:
                    fraction = min(1.0, (done + begun) / total)
                    phases.append(Phase(f"{label} {KIND_NAMES[kind]}", done, total, fraction))
        return phases

    def _remarks(self) -> list[str]:
        """The status texts of running attempts, and the records at which stuck ones stopped."""
        remarks = []
        for line in sorted(self._running.values(), key=lambda line: -line["quiet_s"]):
            name = name_of(line["id"])
            if line["quiet_s"] >= STUCK_S:
                where = line["at"] or self._inputs.get(line["id"])
                at = f" at {where}" if where else ""
                remarks.append(f"{name} has not moved for {format_duration(line['quiet_s'])}{at}")
            elif line["status"]:
                remarks.append(f"{name}: {' '.join(line['status'].split())}")
        return remarks[:3]
