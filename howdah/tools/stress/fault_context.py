"""What a fault has to work with inside the master: its log as it is written, and its processes."""

import threading
from collections.abc import Callable, Generator
from itertools import count
from typing import NamedTuple, TypeVar

from howdah.graph.ids import Kind, name_of
from howdah.runtime.messages import Facts
from howdah.tools.events import Event
from howdah.tools.stress.process_faults import Victim

T = TypeVar("T")
# A generator that is sent each log line, before the effects of that line's message go out.
Waiting = Generator[None, Facts, T]


class StressFault(NamedTuple):
    kind: str
    # The fault lets `skip` attempts of this step and phase pass, and strikes at the next.
    step: int
    phase: Kind
    skip: int
    delay_s: float  # From an attempt's launch.
    hold_s: float  # The longest that a process stays frozen.
    seed: int  # For the choices that the fault makes as it strikes.


class FaultContext:
    def __init__(
        self,
        see: Callable[[Facts], None],
        node_pids: list[int],
        scratch: str,
        announce: Callable[[StressFault, str], None],
    ) -> None:
        self.scratch = scratch
        self.announce = announce  # Says that a fault has landed, and what it did.
        self.nodes: dict[str, str] = {}  # By attempt.
        self._see, self._node_pids = see, node_pids
        self._alarms = count()
        self._claimed: set[object] = set()

    def alarm(self, seconds: float) -> Facts:
        """Returns a line that will be seen after this time."""
        line = {"event": "Alarm", "number": next(self._alarms)}
        timer = threading.Timer(seconds, self._see, [line])
        timer.daemon = True
        timer.start()
        return line

    def claim(self, target: object) -> bool:
        """True once for each target, so that one fault does not undo or pass for another."""
        is_free = target not in self._claimed
        self._claimed.add(target)
        return is_free

    def node_process(self, node: str) -> Victim | None:
        return Victim.find(self._node_pids[int(node.removeprefix("node"))])


def until(*patterns: Facts) -> Waiting[Facts]:
    """The next line that has all the fields of any one pattern."""
    while True:
        line = yield
        if any(pattern.items() <= line.items() for pattern in patterns):
            return line


def moment(fault: StressFault, event: str) -> Waiting[Facts]:
    """The line of this event that the fault is aimed at."""
    skip = fault.skip
    while True:
        line = yield from until({"event": event})
        if name_of(line["attempt"])[:2] == (fault.step, fault.phase):
            if not skip:
                return line
            skip -= 1


def end_of(attempt: str) -> Facts:
    return {"event": Event.CONTAINER_COMPLETED, "attempt": attempt}
