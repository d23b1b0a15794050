"""Carries out a plan of faults, and keeps count of those that land."""

import errno
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations, islice
from typing import ClassVar

from howdah.actors.messages import FailJob, KillJob
from howdah.cluster.messages import Resource, StartContainer
from howdah.commit import runs
from howdah.graph.ids import TaskName, name_of
from howdah.runtime.actor import Actor
from howdah.runtime.messages import Message
from howdah.storage.memory_bucket import COPY_DROPPED, COPY_PENDING
from howdah.tools.simulation.faults import ENDING, STARTING, Fault
from howdah.tools.simulation.nodes import VirtualNodes
from howdah.tools.simulation.runtime import VirtualRuntime
from howdah.tools.simulation.shape import JobShape

LONGEST_STALL_S = 8.0
_LINKS_DRAWN_FROM = 1000
# About how many calls to the disk follow each moment.
DISK_CALLS = {STARTING: 14, "SetupStep": 3, "FlushCommits": 7, "CommitJob": 22, ENDING: 12}
DISK_CALLS["FindFinished"] = 14


class MasterDied(BaseException):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Injector:
    runtime: VirtualRuntime
    nodes: VirtualNodes

    def __init__(
        self, shape: JobShape, faults: Sequence[Fault], tell: Callable[[str], None]
    ) -> None:
        self.landed: list[str] = []
        self._shape, self._tell = shape, tell
        self._plan: defaultdict[str, list[Fault]] = defaultdict(list)
        for fault in faults:
            self._plan[fault.moment].append(fault)
        self._seen: Counter[str] = Counter()
        # By task or node: the faults that its next attempts get.
        self._attempt_faults: defaultdict[TaskName | str, list[str]] = defaultdict(list)
        self._disk_faults: list[tuple[int, Fault]] = []  # Each with the disk call it is due at.
        self._disk_calls = 0
        self._copy_faults: list[str] = []  # For a bucket's next copies; "" means no fault.

    def attach(self, runtime: VirtualRuntime, nodes: VirtualNodes) -> None:
        self.runtime, self.nodes = runtime, nodes
        runtime.hooks |= dict.fromkeys(self._plan, self._before_event)

    def reach(self, moment: str) -> None:
        """Arms the faults for a moment outside any actor. They strike at a call to the disk."""
        for fault in self._due(moment):
            self._arm_disk_fault(fault)

    def fault_for(self, task: TaskName, node: str) -> str:
        for victim in (task, node):
            if pending := self._attempt_faults.get(victim):
                self._land(kind := pending.pop(), f"{task} on {node}")
                return kind
        return ""

    def fault_for_copy(self, target: str) -> str:
        if kind := self._copy_faults.pop(0) if self._copy_faults else "":
            self._land(kind, f"to {target}")
        return kind

    def before_disk_change(self, path: str) -> None:
        self._disk_calls += 1
        if self._disk_faults and self._disk_faults[-1][0] <= self._disk_calls:
            _, fault = self._disk_faults.pop()
            self._land(fault.kind, f"at {path.replace(runs.home(), '')}")
            if fault.kind != "disk_fails":
                raise MasterDied(fault)
            number = errno.ENOSPC if int(fault.draw * 1000) % 4 == 0 else errno.EIO
            raise OSError(number, os.strerror(number), path)

    def after_master_exit(self) -> None:
        """A power cut that was still waiting for a call to the disk strikes now."""
        cuts = [fault for _, fault in self._disk_faults if fault.kind == "power_cut"]
        self._disk_faults.clear()
        if cuts:
            self._land("power_cut", "after the master has ended")
            raise MasterDied(cuts[0])

    def _due(self, moment: str) -> list[Fault]:
        seen = self._seen[moment] = self._seen[moment] + 1
        return [
            fault
            for fault in self._plan.get(moment, ())
            # An attempt's fault is armed once, and then lasts for `times` attempts.
            if 0 <= seen - fault.nth < (fault.times if fault.kind in self._handlers else 1)
        ]

    def _before_event(self, actor: Actor, message: Message) -> None:
        for fault in self._due(type(message).__name__):
            if fault.kind in self._handlers:
                self._handlers[fault.kind](self, fault, actor)
            else:
                assert isinstance(message, StartContainer)
                self._arm_attempt_fault(fault, message)

    def _land(self, kind: str, detail: str) -> None:
        self.landed.append(kind)
        self._tell(f"{kind}: {detail}")

    def _arm_attempt_fault(self, fault: Fault, order: StartContainer) -> None:
        task = name_of(order.container)
        if fault.kind == "shuffle_damaged" and not (
            task.kind == "m" and self._shape.reducers(task.step)
        ):
            return
        if fault.kind == "retry_after" and task.kind != "m":
            return
        if fault.kind in ("attempt_hangs", "attempt_unkillable") and not order.limits.quiet_s:
            return  # Without a timeout, waiting for ever is what the user asked for.
        victim = order.node if fault.kind == "bad_node" else task
        self._attempt_faults[victim] += [fault.kind] * fault.times

    def _arm_disk_fault(self, fault: Fault, _actor: Actor | None = None) -> None:
        usual = DISK_CALLS.get(fault.moment, 1)
        if fault.moment == "CommitJob" and self._shape.writing.partition_by:
            usual *= 2  # Each partition is a folder to make and to sync.
        calls = 1 + int(fault.draw * usual)
        self._disk_faults = sorted(
            [*self._disk_faults, (self._disk_calls + calls, fault)], reverse=True
        )

    def _arm_copy_fault(self, fault: Fault, _actor: Actor) -> None:
        self._copy_faults += [""] * int(3 * fault.draw**2) + [fault.kind]

    def _kill_master(self, fault: Fault, actor: Actor) -> None:
        if actor.blocks:
            self._arm_disk_fault(fault)
        else:
            self._land(fault.kind, f"before {fault.moment}")
            raise MasterDied(fault)

    def _pick_node(self, fault: Fault) -> str | None:
        alive = list(self.nodes.alive)
        return alive[int(fault.draw * 997) % len(alive)] if alive else None

    def _lose_node(self, fault: Fault, _actor: Actor) -> None:
        if node := self._pick_node(fault):
            self._land(fault.kind, node)
            self.nodes.kill(node, with_its_disk=fault.draw < 0.5)

    def _lose_cluster(self, fault: Fault, _actor: Actor) -> None:
        self._land(fault.kind, "every node, and none replaces them")
        self.nodes.has_spares = False
        for node in list(self.nodes.alive):
            self.nodes.kill(node, with_its_disk=False)

    def _freeze_node(self, fault: Fault, _actor: Actor) -> None:
        if node := self._pick_node(fault):
            seconds = 2 * fault.draw * self._shape.spec.cluster.node_timeout
            self._hold(fault, self.nodes.alive[node].actor, seconds)

    def _damage_locations(self, fault: Fault, actor: Actor) -> None:
        if node := self.nodes.alive.get(actor.address[1]):
            self._land(fault.kind, actor.address[1])
            node.processes.damages_next_file = True

    def _fill_disk(self, fault: Fault, _actor: Actor) -> None:
        if node := self._pick_node(fault):
            self._land(fault.kind, node)
            self.nodes.full_disks.add(node)

    def _cut_link(self, fault: Fault, _actor: Actor) -> None:
        pairs = combinations(self.nodes.alive, 2)
        cut = self.nodes.cut_links
        if whole := [pair for pair in islice(pairs, _LINKS_DRAWN_FROM) if pair not in cut]:
            one, other = whole[int(fault.draw * 997) % len(whole)]
            self._land(fault.kind, f"between {one} and {other}")
            cut.update([(one, other), (other, one)])

    def _add_node(self, fault: Fault, _actor: Actor) -> None:
        usual, roll = self.nodes.specs[0].size, int(fault.draw * 9)
        size = Resource(1 + roll % 3, usual.memory * 2 ** (roll // 3) // 2)
        self._land(fault.kind, f"with {size}")
        self.nodes.join(size)

    def _delay_actor(self, fault: Fault, actor: Actor) -> None:
        self._hold(fault, actor, fault.draw / 2)

    def _stall_disk(self, fault: Fault, _actor: Actor) -> None:
        self._hold(fault, self.runtime.actors["Committer", ""], fault.draw * LONGEST_STALL_S)

    def _hold(self, fault: Fault, actor: Actor, seconds: float) -> None:
        if not self.runtime.is_held(actor):
            self._land(fault.kind, f"{' '.join(actor.address).strip()} for {seconds:.2f} s")
            self.runtime.hold(actor, seconds)

    def _interrupt(self, fault: Fault, _actor: Actor) -> None:
        self._land(fault.kind, "Ctrl-C")
        self.runtime.send(KillJob("Interrupted by SIGINT."))

    def _fail_log(self, fault: Fault, _actor: Actor) -> None:
        self._land(fault.kind, "its disk is full")
        self.runtime.send(FailJob("Cannot write the actor log: No space left on device"))

    _handlers: ClassVar[dict[str, Callable[["Injector", Fault, Actor], None]]] = {
        "node_lost": _lose_node,
        "node_frozen": _freeze_node,
        "locations_damaged": _damage_locations,
        "disk_full": _fill_disk,
        "link_cut": _cut_link,
        "node_joins": _add_node,
        "cluster_lost": _lose_cluster,
        "actor_delayed": _delay_actor,
        "disk_stalls": _stall_disk,
        "disk_fails": _arm_disk_fault,
        "log_fails": _fail_log,
        "user_kills": _interrupt,
        "master_dies": _kill_master,
        "power_cut": _kill_master,
        COPY_DROPPED: _arm_copy_fault,
        COPY_PENDING: _arm_copy_fault,
    }
