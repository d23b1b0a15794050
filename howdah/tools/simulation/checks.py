"""The invariants of one master, from its start to its end, checked against its log."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from howdah.actors.allocator import Allocator
from howdah.actors.history import SYNC_S
from howdah.actors.messages import RecoveredStage, Summary
from howdah.actors.task import DAMAGED_OUTPUTS_MAX
from howdah.cluster import gpus
from howdah.cluster.resource_manager import REPLACEMENTS_MAX, ResourceManager
from howdah.graph.ids import TaskName, name_of, task_of
from howdah.graph.protocol import NO_ROWS
from howdah.runtime.messages import Facts
from howdah.tools.simulation.injector import Injector
from howdah.tools.simulation.processes import SLOWDOWN, SharedState
from howdah.tools.simulation.program import NARROW
from howdah.tools.simulation.runtime import Violation

_SLOWEST_TIMERS_S = 150  # The wait for a process that will not die, plus that for a new node.
_ATTEMPTS_MAX = 60  # Of one task: far more than a plan's faults can cause.
_QUICK_TO_KILL = 1000  # With more tasks than this, stopping them all can outlast the timer.
_LATE_S = 1.5  # How long injected delays can postpone the journal's sync.


class Checks:
    def __init__(self, shared: SharedState, injector: Injector) -> None:
        self._shared, self._injector, self._shape = shared, injector, shared.shape
        self._faults_before = len(injector.landed)
        self._committing: dict[str, str] = {}  # The attempt, by task.
        self._failures: Counter[str] = Counter()  # By task.
        self._nodes: dict[str, str] = {}  # By attempt.
        self._failed_on: defaultdict[str, set[str]] = defaultdict(set)  # By task.
        self._backed_up: set[str] = set()
        self._has_blacklisted = False
        self._journaled: dict[TaskName, float] = {}  # When each entered the journal.
        self._a_task_failed = self._gave_up_waiting = self._began_commit = False
        self.localities: Counter[str] = Counter()
        spec = self._shape.spec
        timers_s = (spec.limits.timeout or 600) + 3 * spec.cluster.node_timeout
        self._stall_limit_s = (
            _SLOWEST_TIMERS_S + timers_s + 2 * SLOWDOWN * self._shape.longest_task_s
        )
        self.readers: dict[str, Callable[[Facts], None]] = {
            "CommitTask": self._commit_begins,
            "TaskCommitFailed": self._commit_failed,
            "RerunMap": lambda line: self._end_commit(line["id"]),
            "AddSpeculativeAttempt": lambda line: self._backed_up.add(line["id"]),
            "ReleaseContainer": self._released,
            "ContainerAssigned": self._assigned,
            "ContainerCompleted": self._attempt_ended,
            "TaskCompleted": self._task_ended,
            "TaskFinished": self._journal,
            "StageCompleted": self._stage_ended,
            "TasksTimedOut": self._timed_out,
            "WaitTimedOut": self._timed_out,
            "CheckNodes": self._keeps_moving,
        }

    @property
    def faults(self) -> list[str]:
        """The faults that have landed since this master started."""
        return self._injector.landed[self._faults_before :]

    def ended(self, summary: Summary) -> None:
        if summary.state == "KILLED" and "user_kills" not in self.faults:
            raise Violation("no failure without a cause", "it was killed, but not by the user")
        excused = self._shape.may_fail or (self._a_task_failed and self.faults)
        if summary.state == "FAILED" and not (excused or self._has_fatal_fault()):
            raise Violation("no failure without a cause", summary.error)
        if not self._gave_up_waiting:
            self._nothing_leaks()

    def resumed_with(self, stages: Mapping[int, RecoveredStage], cut_at: float | None) -> None:
        """The next master must keep each part that this one's journal has called finished."""
        if self._a_task_failed or "disk_fails" in self._injector.landed:
            return  # A resume retries a failed task, and so redoes all that depends on it.
        shape = self._shape
        for task, written in self._journaled.items():
            is_part = task.kind == "r" or not shape.reducers(task.step)
            is_durable = cut_at is None or written + SYNC_S + _LATE_S < cut_at
            kept = task.step in stages and task[1:] in stages[task.step].tasks
            if is_part and is_durable and not kept and not self._is_provisional(task):
                raise Violation("a resume keeps finished tasks", f"{task} is to run again")

    def _is_provisional(self, task: TaskName) -> bool:
        """An added stage may be redone, and a commit replaces narrow parts and drops empty ones."""
        shape = self._shape
        if shape.is_added(task.step):
            return True
        is_changed = shape.schema_of(task) in (NARROW, NO_ROWS)
        return is_changed and self._began_commit

    def _has_fatal_fault(self) -> bool:
        faults = Counter(self.faults)
        return bool(
            faults["disk_fails"]
            or faults["log_fails"]
            or faults["cluster_lost"]
            or faults["shuffle_damaged"] >= DAMAGED_OUTPUTS_MAX
            or self._injector.nodes.losses > REPLACEMENTS_MAX
            # The node that joined may be the only one left, and have too little memory.
            or (
                faults["node_joins"]
                and self._injector.nodes.losses
                and self._shape.spec.limits.memory
            )
        )

    def _commit_begins(self, line: Facts) -> None:
        attempt = line["attempt"]
        if (other := self._committing.setdefault(task_of(attempt), attempt)) != attempt:
            raise Violation("one commit per task", f"both {other} and {attempt} commit")

    def _commit_failed(self, line: Facts) -> None:
        if "disk_fails" not in self.faults:
            raise Violation("no failure without a cause", line.get("reason", "a commit failed"))
        if line.get("attempt_to") == "FAILED":
            self._failed_on[line["id"]].add(self._nodes[line["attempt"]])
        self._end_commit(line["id"])

    def _end_commit(self, task: str) -> None:
        self._committing.pop(task, None)

    def _assigned(self, line: Facts) -> None:
        task = name_of(line["id"])
        if task.kind == "m" and line["attempt_to"] == "ASSIGNED":
            self.localities[line["locality"]] += 1
        if self._shared.started[task] > _ATTEMPTS_MAX:
            raise Violation("the job ends", f"{task} has had {_ATTEMPTS_MAX} attempts")
        node = self._nodes[line["attempt"]] = line["node"]
        failed_on, nodes = self._failed_on.get(line["id"], ()), self._injector.nodes
        # A backup may have asked before the failure, and a changing cluster may have had no other.
        is_excused = line["id"] in self._backed_up or self._has_blacklisted or nodes.losses
        if node in failed_on and not is_excused and any(n.id not in failed_on for n in nodes.specs):
            raise Violation("a retry goes elsewhere", f"{task} has already failed on {node}")

    def _released(self, line: Facts) -> None:
        self._has_blacklisted |= line.get("blacklisted", False)

    def _attempt_ended(self, line: Facts) -> None:
        if line["attempt_to"] == "FAILED":
            if line["attempt"] not in self._shared.at_fault:
                raise Violation("killed is not failed", f"{line['attempt']} did nothing wrong")
            self._failures[line["id"]] += 1
            self._failed_on[line["id"]].add(self._nodes[line["attempt"]])

    def _task_ended(self, line: Facts) -> None:
        if line["verdict"] == "FAILED":
            self._a_task_failed = True
            failures, shape = self._failures[line["task"]], self._shape
            excused = shape.may_fail or self._has_fatal_fault()
            has_tried_all = len(self._failed_on[line["task"]]) >= len(shape.nodes)
            excused |= has_tried_all and "disk_full" in self.faults
            if failures < shape.spec.limits.max_attempts and not excused:
                detail = f"{line['task']} was given up after {failures} failures"
                raise Violation("no failure without a cause", detail)

    def _stage_ended(self, line: Facts) -> None:
        self._began_commit = line["to"] == "COMMITTING"

    def _journal(self, line: Facts) -> None:
        self._journaled[name_of(line["attempt"])] = line["time"]

    def _timed_out(self, line: Facts) -> None:
        if line["from"] != line["to"]:
            self._gave_up_waiting = True
            slow = {"disk_stalls", "node_frozen", "attempt_unkillable", "actor_delayed"}
            if slow.isdisjoint(self.faults) and self._shape.tasks < _QUICK_TO_KILL:
                raise Violation("the job ends", f"only a timer ended its wait in {line['from']}")

    def _keeps_moving(self, line: Facts) -> None:
        if line["time"] - self._shared.last_move > self._stall_limit_s:
            detail = f"no process has started or ended for {self._stall_limit_s:.0f} s"
            raise Violation("the job ends", detail)

    def _nothing_leaks(self) -> None:
        runtime = self._shared.runtime
        runtime.drain("Allocator", "ResourceManager")
        allocator, manager = (runtime.actors[k, ""].core for k in ("Allocator", "ResourceManager"))
        assert isinstance(allocator, Allocator) and isinstance(manager, ResourceManager)
        left = {
            "containers": len(manager.containers),
            "nodes with room taken": sum(
                manager.free[n] != s.size for n, s in manager.specs.items()
            ),
            "GPUs taken": sum(
                free != gpus.WHOLE for devices in manager.free_gpus.values() for free in devices
            ),
            "requests": len(allocator.table),
            "stages with attempts waiting or running": len(allocator.stages),
        }
        if leaks := [f"{what}: {n}" for what, n in left.items() if n]:
            raise Violation("no leaked container or ask", ", ".join(leaks))
