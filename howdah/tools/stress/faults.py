"""Every kind of fault, as a script: a generator that is sent each line of the master's log.

A script announces its fault only on proof that it landed. One that misses, because an attempt of a
few milliseconds was already over, tries again at the next chance.
"""

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP

from howdah.graph.ids import name_of, task_of
from howdah.runtime.messages import Facts
from howdah.tools.events import Event
from howdah.tools.stress.fault_context import (
    FaultContext,
    StressFault,
    Waiting,
    end_of,
    moment,
    until,
)
from howdah.tools.stress.process_faults import Victim

FaultScript = Callable[[FaultContext, StressFault], Waiting[None]]
# Given a running attempt and its process. Says what it did, or None if it missed.
AttemptAction = Callable[[FaultContext, StressFault, str, Victim], Waiting[str | None]]

_LAUNCH = Event.CONTAINER_LAUNCHED
_COMMIT_S = 0.005  # About as long as a job's commit takes.
_SHORT_FREEZE_S = 0.3  # Shorter than any `node_timeout`.


def _at_an_attempt(
    action: AttemptAction, context: FaultContext, fault: StressFault
) -> Waiting[None]:
    launch = yield from moment(fault, _LAUNCH)
    delay_s = fault.delay_s
    while True:
        attempt, victim = launch["attempt"], Victim.find(launch["pid"])
        if delay_s and (yield from until(context.alarm(delay_s), end_of(attempt))).get("attempt"):
            victim = None
        # Hit each task only once: `bad_records` would skip a record at which two attempts died.
        if victim and context.claim(task_of(attempt)):
            description = yield from action(context, fault, attempt, victim)
            if description:
                context.announce(fault, description)
                return
        launch, delay_s = (yield from until({"event": _LAUNCH})), 0


def _kill(
    _context: FaultContext, _fault: StressFault, attempt: str, victim: Victim
) -> Waiting[str | None]:
    if not victim.signal(SIGKILL):
        return None
    end = yield from until(end_of(attempt))
    return f"killed {name_of(attempt)}" if "SIGKILL" in end.get("reason", "") else None


def _stop(
    context: FaultContext, fault: StressFault, attempt: str, victim: Victim
) -> Waiting[str | None]:
    if not victim.signal(SIGSTOP):
        return None
    end = yield from until(end_of(attempt), context.alarm(fault.hold_s))
    victim.signal(SIGCONT)
    if end.get("why") == "exited":
        return None
    return f"froze {name_of(attempt)}{' until it timed out' * (end.get('why') == 'timeout')}"


def _await_backup(
    context: FaultContext, fault: StressFault, attempt: str, victim: Victim
) -> Waiting[Facts | None]:
    """Freezes the attempt until a second is launched, and leaves it frozen if one is."""
    if not victim.signal(SIGSTOP):
        return None
    backup = {"event": _LAUNCH, "id": task_of(attempt)}
    line = yield from until(backup, end_of(attempt), context.alarm(fault.hold_s))
    if line["event"] == _LAUNCH:
        return line
    victim.signal(SIGCONT)
    return None


def _overtake(
    context: FaultContext, fault: StressFault, attempt: str, victim: Victim
) -> Waiting[str | None]:
    backup = yield from _await_backup(context, fault, attempt, victim)
    if not backup:
        return None
    end = yield from until(end_of(attempt), context.alarm(fault.hold_s))
    victim.signal(SIGCONT)
    outcome = "overtook it" if end.get("why") == "stopped" else "started"
    return f"held {name_of(attempt)} back until a backup {outcome}"


def _race(
    context: FaultContext, fault: StressFault, attempt: str, victim: Victim
) -> Waiting[str | None]:
    backup = yield from _await_backup(context, fault, attempt, victim)
    if not backup:
        return None
    rivals = {attempt: victim, backup["attempt"]: Victim.find(backup["pid"])}
    victim.signal(SIGCONT)
    first = yield from until(*map(end_of, rivals))
    del rivals[first["attempt"]]
    [(loser, process)] = rivals.items()
    if first["attempt_to"] in ("FAILED", "KILLED"):
        return None
    # Waiting here blocks the master, so the loser finishes before it can be told to stop.
    if process and not process.await_end(fault.hold_s):
        return None
    end = yield from until(end_of(loser))
    lost = end["attempt_to"] == "KILLED" and end["why"] != "node_lost"
    return f"made two attempts at {name_of(attempt)} finish together" if lost else None


def _pick_node(
    context: FaultContext, fault: StressFault, random: Random
) -> Waiting[tuple[str, str, Victim]]:
    """A node that is about to run an attempt, is running one, or holds what one has made."""
    moments = {
        Event.CONTAINER_ASSIGNED: "was placed",
        _LAUNCH: "ran",
        Event.CONTAINER_COMPLETED: "ended",
    }
    event = random.choice(list(moments))
    line = yield from moment(fault, event)
    while True:
        node = context.nodes.get(line["attempt"])
        if node and context.claim(node) and (victim := context.node_process(node)):
            return node, f"as {name_of(line['attempt'])} {moments[event]}", victim
        line = yield from until({"event": event})


def _kill_node(context: FaultContext, fault: StressFault) -> Waiting[None]:
    random = Random(fault.seed)
    node, when, victim = yield from _pick_node(context, fault, random)
    everything = [victim, *victim.descendants()]
    # The node's own process, the one that it forks attempts from, or all as in a power cut.
    victims = random.choice([everything[:1], everything[:2][-1:], everything])
    if sum(each.signal(SIGKILL) for each in victims):
        context.announce(fault, f"killed {node} {when}")


def _stop_node(context: FaultContext, fault: StressFault) -> Waiting[None]:
    random = Random(fault.seed)
    node, when, victim = yield from _pick_node(context, fault, random)
    victims = random.choice([[victim], [victim, *victim.descendants()]])
    if sum(each.signal(SIGSTOP) for each in victims):
        context.announce(fault, f"froze {node} {when}")
    thaw = context.alarm(random.choice([_SHORT_FREEZE_S, fault.hold_s, fault.hold_s]))
    # If the node is declared lost, Howdah itself must end the frozen processes.
    if (yield from until(thaw, {"event": Event.NODE_LOST, "node": node})) is thaw:
        for each in victims:
            each.signal(SIGCONT)


def _flip_a_bit(path: str, random: Random) -> None:
    with open(path, "r+b") as file:
        at = random.randrange(os.path.getsize(path))
        [byte] = os.pread(file.fileno(), 1, at)
        os.pwrite(file.fileno(), bytes([byte ^ 1 << random.randrange(8)]), at)


def _blank(path: str, _random: Random) -> None:
    size = os.path.getsize(path)
    os.truncate(path, 0)
    os.truncate(path, size)


_DAMAGE: dict[str, Callable[[str, Random], None]] = {
    "flipped a bit in": _flip_a_bit,
    "zeroed": _blank,
    "cut short": lambda path, random: os.truncate(path, random.randrange(os.path.getsize(path))),
    "deleted": lambda path, _random: os.unlink(path),
}


def _damage_shuffle(context: FaultContext, fault: StressFault) -> Waiting[None]:
    random = Random(fault.seed)
    attempt = (yield from moment(fault, Event.MAP_COMPLETED))["attempt"]
    description = random.choice(list(_DAMAGE))
    for path in glob.glob(
        f"**/{attempt}.shuffle", root_dir=context.scratch, recursive=True, include_hidden=True
    ):
        with suppress(FileNotFoundError):
            _DAMAGE[description](f"{context.scratch}/{path}", random)
        yield from until({"event": Event.FETCH_FAILURE, "map_attempt": attempt})
        context.announce(fault, f"{description} the shuffle file of {name_of(attempt)}")


def _moment_for_master(context: FaultContext, fault: StressFault, commit_too: bool) -> Waiting[str]:
    random = Random(fault.seed)
    committing = {"actor": "Workflow", "to": "COMMITTING"}
    if commit_too and random.random() < 1 / 3:
        yield from until(committing)
        yield from until(context.alarm(random.uniform(0, _COMMIT_S)), {"event": Event.COMMIT_JOB})
        return "during the job's commit"
    moments = {_LAUNCH: "ran", Event.CONTAINER_COMPLETED: "ended"}
    if commit_too and fault.phase != "s":
        moments[Event.TASK_FINISHED] = "entered the journal"
    event = random.choice(list(moments))
    line = yield from moment(fault, event)
    return f"as {name_of(line['attempt'])} {moments[event]}"


def _kill_master(context: FaultContext, fault: StressFault) -> Waiting[None]:
    when = yield from _moment_for_master(context, fault, commit_too=True)
    context.announce(fault, f"killed the master {when}")
    os.kill(os.getpid(), SIGKILL)


def _interrupt_master(context: FaultContext, fault: StressFault) -> Waiting[None]:
    when = yield from _moment_for_master(context, fault, commit_too=False)
    context.announce(fault, f"pressed Ctrl-C {when}")
    os.kill(os.getpid(), SIGINT)


FAULT_SCRIPTS: dict[str, FaultScript] = {
    "kill_attempt": partial(_at_an_attempt, _kill),
    "kill_master": _kill_master,
    "kill_node": _kill_node,
    "damage_shuffle": _damage_shuffle,
    "stop_attempt": partial(_at_an_attempt, _stop),
    "commit_race": partial(_at_an_attempt, _race),
    "stop_node": _stop_node,
    "interrupt_master": _interrupt_master,
    "speculation": partial(_at_an_attempt, _overtake),
}
END_THE_MASTER = {"kill_master", "interrupt_master"}
NEED_A_BACKUP = {"commit_race", "speculation"}
