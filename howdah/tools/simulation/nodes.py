"""The simulated cluster: real node managers that can be lost, frozen and added."""

from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from howdah.cluster.messages import NodeDisconnected, NodeJoined, NodeSpec, Resource
from howdah.cluster.node_manager import NodeManager, NodeManagerActor, NodeStarted
from howdah.runtime.actor import Actor
from howdah.tools.simulation.processes import SharedState, VirtualProcesses


class _Node(NamedTuple):
    actor: Actor
    processes: VirtualProcesses


class VirtualNodes:
    def __init__(self, shared: SharedState) -> None:
        self._shared, self._runtime = shared, shared.runtime
        self.specs = shared.shape.nodes
        self.alive: dict[str, _Node] = {}
        self.has_spares = True
        self.full_disks, self.cut_links = shared.full_disks, shared.cut_links
        self.losses = 0
        self._dropped: set[str] = set()
        self._numbers = count(len(self.specs))
        for spec in self.specs:
            self._start(spec)

    def drop(self, node: str) -> None:
        self.losses += 1
        self._dropped.add(node)
        # A frozen node cannot be told to end. It wakes, and runs on until its next heartbeat.
        if node in self.alive and not self._runtime.is_held(self.alive[node].actor):
            self._end(node)

    def bar(self, node: str) -> None:
        """Nothing to do: a virtual node that is dropped never returns."""

    def replace(self) -> None:
        if self.has_spares:
            self.join(self.specs[0].size)

    def join(self, size: Resource) -> None:
        spec = replace(self.specs[0], id=f"node{next(self._numbers)}", size=size)
        self._start(spec)
        self._runtime.send_from_loop(NodeJoined(spec))

    def kill(self, node: str, with_its_disk: bool) -> None:
        self._end(node)
        if with_its_disk:
            self._shared.disk.unlink(f"{self._shared.scratch}/{node}")
            self._shared.program.forget_reads()
        self._runtime.send_from_loop(NodeDisconnected(node, "its process ended"))

    def _start(self, spec: NodeSpec) -> None:
        runtime, processes = self._runtime, VirtualProcesses(spec, self._shared)
        NodeManagerActor.start(runtime, NodeManager(spec, processes), spec.id)
        self.alive[spec.id] = _Node(runtime.actors["NodeManager", spec.id], processes)
        runtime.send(NodeStarted(spec.id, len(self.alive)))
        phase = 0.5 + self._shared.random.random() / 2
        runtime.call_after(phase * self._shared.shape.heartbeat_s, self._beat, spec.id)

    def _beat(self, name: str) -> None:
        node, interval_s = self.alive.get(name), self._shared.shape.heartbeat_s
        if node is None:
            return
        self._runtime.call_after(interval_s, self._beat, name)
        if self._runtime.is_held(node.actor):
            return
        if name in self._dropped:
            self._end(name)
        else:
            self._runtime.send(node.processes.sample(interval_s))

    def _end(self, name: str) -> None:
        node = self.alive.pop(name)
        node.processes.end_all()
        self._runtime.hold(node.actor, None)
