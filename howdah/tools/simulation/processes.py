"""A node's processes in virtual time. They speak the real protocol to the real node manager."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from random import Random
from signal import SIGKILL, SIGSEGV

import msgspec
from msgspec import Struct

from howdah.cluster import gpus
from howdah.cluster.messages import ContainerSent, Ending, NodeSpec, StartContainer, Usage
from howdah.cluster.node_manager import ProcessEnded, ProcessStarted, Sampled
from howdah.graph.ids import TaskName, name_of
from howdah.graph.protocol import (
    Assignment,
    CallOrder,
    Failed,
    FetchFailed,
    Outcome,
    Pause,
    SetupWork,
    StageContext,
    Status,
)
from howdah.storage.memory import MemoryStorage
from howdah.tools.simulation.program import CRASHING_LINE, Fetched, SimulatedProgram
from howdah.tools.simulation.runtime import Violation, VirtualRuntime
from howdah.tools.simulation.shape import GIB, JobShape

SLOWDOWN = 20  # Of a straggler.
_FORK_S, _KILL_S, _FIXED_S = 0.002, 0.001, 0.01
_READ_TIMEOUTS = 3  # A read from another node gives up after this many times `node_timeout`.
_LONGEST_PAUSE_S = 2.0
_MEMORY = 60 << 20
_HANGS = {"attempt_hangs", "attempt_unkillable"}
_CRASHES = {"attempt_crashes", "crashing_record"}
_FATAL_FAULTS = {"attempt_fails", "bad_node", "disk_full", *_CRASHES, *_HANGS}
_CHARGED_FAULTS = {"attempt_hogs", *_FATAL_FAULTS}  # A hog may end before it is caught.

_encode = msgspec.msgpack.Encoder().encode
_decode_assignment = msgspec.msgpack.Decoder(Assignment).decode
_decode_context = lru_cache(16)(msgspec.msgpack.Decoder(StageContext).decode)


class SharedState(Struct, kw_only=True):
    """What the processes of all nodes share while one master runs."""

    shape: JobShape
    runtime: VirtualRuntime
    disk: MemoryStorage
    program: SimulatedProgram
    random: Random
    scratch: str
    fault_for: Callable[[TaskName, str], str]  # An attempt's fault, by its task and node.
    at_fault: set[str] = set()  # Attempts that may be charged with a failure.
    full_disks: set[str] = set()  # Nodes. These two faults last until the master ends.
    cut_links: set[tuple[str, str]] = set()
    location_bytes: int = 0  # What the master has sent to tell reduces where maps are.
    started: Counter[TaskName] = msgspec.field(default_factory=Counter)
    busy_s: float = 0.0  # Not counting the time that reduces wait for maps.
    last_move: float = 0.0  # When a process last started or ended.


class _VirtualProcess(Struct):
    order: StartContainer
    assignment: Assignment
    task: TaskName
    fault: str
    began: float
    work_s: float
    memory: int
    lacking: int  # How many maps a reduce has yet to fetch.
    fetched: Fetched = Fetched()
    pid: int = 0
    working_since: float | None = None
    is_held: bool = False  # It is a map that may start no call, and so cannot finish.
    is_due: bool = False  # Its work is done, so it finishes as soon as it is not held.

    def usage(self, now: float) -> Usage:
        seconds = now - self.began
        if self.working_since is None:
            waiting = Status(int(seconds * 1e3), waiting=True)
            return Usage(seconds, 0.0, self.memory, _encode(waiting))
        worked_s = now - self.working_since
        if self.fault in _HANGS:
            worked_s = min(worked_s, self.work_s / 2)
        status = Status(int(worked_s * 1e3), min(1.0, worked_s / self.work_s))
        return Usage(seconds, worked_s, self.memory, _encode(status))


class VirtualProcesses:
    def __init__(self, node: NodeSpec, shared: SharedState) -> None:
        self._node, self._shared, self._runtime = node, shared, shared.runtime
        self._running: dict[str, _VirtualProcess] = {}
        self._pids = count(1000)
        self.damages_next_file = False

    def start(self, order: StartContainer) -> None:
        shared, shape, size = self._shared, self._shared.shape, self._node.size
        assignment, task = _decode_assignment(order.payload), name_of(order.container)
        maps = _decode_context(assignment.context).maps
        fault = shared.fault_for(task, self._node.id)
        if task == shape.failing_task:
            fault = "attempt_fails"
        elif fault not in _CHARGED_FAULTS and self._node.id in shared.full_disks:
            fault = "disk_full"
        elif fault not in _FATAL_FAULTS and shared.program.crashes(task, assignment):
            fault = "crashing_record"
        if fault in _CHARGED_FAULTS:
            shared.at_fault.add(order.container)
        work_s = _FIXED_S + shared.program.size(task, maps) / shape.bytes_per_s
        work_s *= 0.8 + 0.4 * shared.random.random()
        memory = min(_MEMORY, order.limits.memory or _MEMORY, size.memory // size.cores)
        if fault == "attempt_straggles":
            work_s = min(SLOWDOWN * max(work_s, 0.15), 3 * work_s + 60)
        elif fault == "attempt_hogs":
            work_s += 3 * shape.heartbeat_s  # Long enough for a heartbeat to see its memory.
            memory = 1 + (order.limits.memory or size.memory)
        began, lacking = self._runtime.clock + _FORK_S, maps if task.kind == "r" else 0
        process = _VirtualProcess(order, assignment, task, fault, began, work_s, memory, lacking)
        process.is_held = assignment.is_held and task.kind == "m"
        self._running[order.container] = process
        self._check_room()
        shared.started[task] += 1
        self._runtime.call_after(_FORK_S, self._forked, process)

    def tell(self, container: str, data: bytes) -> None:
        shared, process = self._shared, self._running.get(container)
        if process and process.task.kind == "m":
            # A map that is told to stop acts as if a call never returned, until it is killed.
            process.is_held = CallOrder(data) is not CallOrder.GO
            if process.is_due:
                self._finish(process)
            return
        shared.location_bytes += len(data)
        if process is None or not process.lacking:
            return
        cut_off = {other for one, other in shared.cut_links if one == self._node.id}
        fetched = shared.program.fetch(process.fetched, data, cut_off)
        if isinstance(fetched, FetchFailed):
            process.lacking = 0
            silence_s = _READ_TIMEOUTS * shared.shape.spec.cluster.node_timeout
            seconds = silence_s if fetched.is_unreachable else _KILL_S
            self._runtime.call_after(seconds, self._end, process, fetched)
            return
        process.lacking -= (fetched.maps ^ process.fetched.maps).bit_count()
        process.fetched = fetched if process.lacking else Fetched(0, fetched.total)
        if not process.lacking:
            self._work(process)

    def store(self, name: str, data: bytes) -> bytes:
        shared = self._shared
        shared.location_bytes += len(data)
        if self._node.id in shared.full_disks:
            return b""
        data, self.damages_next_file = b"" if self.damages_next_file else data, False
        shared.disk.put(path := f"{shared.scratch}/{self._node.id}/{name}", data)
        return path.encode()

    def dump_stack(self, container: str) -> None:
        """There is no stack to show."""

    def kill(self, container: str) -> None:
        process = self._running.get(container)
        if process and process.fault != "attempt_unkillable":
            self._runtime.call_after(_FORK_S + _KILL_S, self._end, process, None, -SIGKILL)

    def weigh(self, container: str) -> int:
        return process.memory if (process := self._running.get(container)) else 0

    def sample(self, interval_s: float) -> Sampled:
        now = self._runtime.clock
        usage = {name: each.usage(now) for name, each in self._running.items() if each.pid}
        return Sampled(self._node.id, usage, GIB, interval_s)

    def end_all(self) -> None:
        for process in list(self._running.values()):
            self._forget(process)

    def _check_room(self) -> None:
        size, orders = self._node.size, [each.order for each in self._running.values()]
        cores, memory = sum(o.cores for o in orders), sum(o.limits.memory for o in orders)
        if cores > size.cores or memory > size.memory:
            detail = f"{self._node.id} is to run {cores} cores and {memory} bytes, and has {size}"
            raise Violation("no node over capacity", detail)
        held: Counter[int] = Counter()  # By device.
        for each in self._running.values():
            share, devices = self._share_of(each.task), each.order.gpus
            if len(set(devices)) != -(-share // gpus.WHOLE):
                raise Violation("no GPU over capacity", f"{each.task} has the devices {devices}")
            held.update(dict.fromkeys(devices, min(share, gpus.WHOLE)))
        for device, share in held.items():
            if share > gpus.WHOLE or device >= len(self._node.gpus):
                detail = f"attempts hold {share / gpus.WHOLE:g} of GPU {device} on {self._node.id}"
                raise Violation("no GPU over capacity", detail)

    def _share_of(self, task: TaskName) -> int:
        shape = self._shared.shape
        if shape.is_added(task.step):
            return 0
        return gpus.share_of(shape.stages[0 if shape.is_mrjob else task.step].stage.gpus)

    def _is_running(self, process: _VirtualProcess) -> bool:
        return process.order.container in self._running

    def _forked(self, process: _VirtualProcess) -> None:
        if self._is_running(process):
            process.pid, self._shared.last_move = next(self._pids), self._runtime.clock
            self._runtime.send(ProcessStarted(self._node.id, process.order.container, process.pid))
            if not process.lacking:
                self._work(process)

    def _work(self, process: _VirtualProcess) -> None:
        process.working_since = self._runtime.clock
        if process.fault == "retry_after":
            pause = Pause(_LONGEST_PAUSE_S * self._shared.random.random())
            self._runtime.send(ContainerSent(process.order.container, _encode(pause)))
        if process.fault not in _HANGS:
            self._runtime.call_after(process.work_s, self._finish, process)

    def _finish(self, process: _VirtualProcess) -> None:
        process.is_due = True
        if process.is_held or not self._is_running(process):
            return
        shared, assignment, fault = self._shared, process.assignment, process.fault
        context = _decode_context(assignment.context)
        if fault in ("attempt_fails", "bad_node"):
            self._end(process, Failed(message="RuntimeError: a simulated failure"))
        elif fault == "disk_full":
            self._end(process, Failed(message="The disk is full.", blame="node"))
        elif fault in _CRASHES:
            self._end(process, None, -SIGSEGV)
        elif isinstance(assignment.work, SetupWork):
            self._end(process, shared.program.plan(assignment.work, context))
        else:
            scratch = f"{shared.scratch}/{self._node.id}"
            read = process.fetched.total
            done = shared.program.finish(process.task, assignment, context, read, scratch)
            if fault == "shuffle_damaged":
                shared.disk.put(done.shuffle_file.decode(), bytes(done.shuffle_size))
            self._end(process, done)

    def _end(self, process: _VirtualProcess, outcome: Outcome | None, status: int = 0) -> None:
        if not self._is_running(process):
            return
        self._forget(process)
        assignment, mark = process.assignment, b""
        if outcome is None and assignment.mark_each_record:
            # A crash that no record caused happens at a different record in each attempt.
            offset = 0 if process.fault == "crashing_record" else 1 + assignment.number
            mark = _encode(self._shared.program.position(process.task, CRASHING_LINE + offset))
        result = _encode(outcome) if outcome else b""
        ending = Ending(process.usage(self._runtime.clock), result, status, mark)
        self._runtime.send_from_loop(ProcessEnded(self._node.id, process.order.container, ending))

    def _forget(self, process: _VirtualProcess) -> None:
        del self._running[process.order.container]
        now = self._shared.last_move = self._runtime.clock
        if process.working_since is not None:
            self._shared.busy_s += now - process.working_since
