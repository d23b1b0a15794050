"""What happened in a run, as tasks and attempts. Times are seconds on the job's clock."""

from math import inf
from typing import Literal, NamedTuple

from msgspec import Struct, field

from howdah.graph.ids import Kind, TaskName
from howdah.graph.protocol import Counters
from howdah.tools.inspection.figures import stage_label

# CUT_OFF: the master died while it ran.
Outcome = Literal["RUNNING", "SUCCEEDED", "FAILED", "KILLED", "CUT_OFF"]


class Sample(Struct, gc=False):
    time: float
    cpu_s: float  # So far.
    memory: int


class LastStatus(NamedTuple):
    fraction: float
    at: str
    text: str
    quiet_s: float
    waiting: bool


class AttemptHistory(Struct, gc=False):
    id: str
    asked: float
    urgency: str = "first"
    backup_for: str = ""  # The straggling attempt.
    node: str = ""
    locality: str = ""
    cores: int = 1
    placed: float | None = None
    launched: float | None = None
    fed: float | None = None  # When a reduce was last seen waiting for maps.
    exited: float | None = None
    ended: float = 0.0  # For one still running, the end of the log.
    outcome: Outcome = "RUNNING"
    why: str = ""  # How its container ended.
    reason: str = ""  # Why it failed or was killed; if it succeeded, why its result was lost.
    preempted: bool = False
    lagging: str = ""  # Why the speculator took it for a straggler.
    committed: bool = False
    cpu_s: float = 0.0
    memory: int = 0
    records_in: int = 0
    records_out: int = 0
    heavy_keys: tuple[tuple[str, int], ...] = ()
    status: LastStatus | None = None
    samples: list[Sample] | None = None

    @property
    def left(self) -> float:
        """When it gave up its slot."""
        return self.ended if self.exited is None else self.exited

    @property
    def seconds(self) -> float:
        return 0.0 if self.launched is None else self.left - self.launched

    @property
    def working_s(self) -> float:
        """Its running time, less a reduce's wait for maps."""
        return self.seconds if self.fed is None else self.left - self.fed


class TaskHistory(Struct, gc=False):
    id: str
    name: TaskName
    state: str = "SCHEDULED"
    input: str = ""
    bytes: int = 0
    attempts: list[AttemptHistory] = field(default_factory=list)
    notes: tuple[tuple[float, str], ...] = ()  # Events of the task as a whole, with their times.
    winner: AttemptHistory | None = None

    @property
    def working_s(self) -> float:
        """For how long any of its attempts was working, until the winner had finished."""
        end = self.winner.left if self.winner else inf
        total = reached = 0.0
        for start, stop in sorted((a.left - a.working_s, min(a.left, end)) for a in self.attempts):
            total += max(0.0, stop - max(start, reached))
            reached = max(reached, stop)
        return total


class StageHistory(Struct):
    maps: int = 0
    reduces: int = 0
    split_size: int = 0
    bytes: int = 0
    name: str = ""  # The name of its step.
    role: str = "step"
    upstream: tuple[int, ...] = ()  # The stages that it reads.
    inputs: tuple[str, ...] = ()  # The named inputs that it reads.
    # The rest is since the last resume. `phases` has its Job's states, and when it entered each.
    phases: list[tuple[float, str]] = field(default_factory=list)
    ended: float = 0.0  # For one still running, the end of the log.
    outcome: Outcome = "RUNNING"
    counters: Counters = field(default_factory=dict)

    @property
    def began(self) -> float:
        return self.phases[0][0]

    @property
    def label(self) -> str:
        return stage_label(self.name, self.role)


class Incident(NamedTuple):
    time: float
    kind: Literal["resume", "node_lost", "blacklist"]
    node: str
    text: str


class RunHistory(Struct):
    job_id: str
    # Besides the job's verdicts: RUNNING, and CRASHED if the log stops with no master alive.
    state: str = "RUNNING"
    began: float = 0.0  # Since the epoch.
    resumed: float = 0.0  # When the latest master began.
    end: float = 0.0
    error: str = ""
    failed_task: str = ""
    counters: Counters = field(default_factory=dict)
    tasks: dict[str, TaskHistory] = field(default_factory=dict)
    attempts: dict[str, AttemptHistory] = field(default_factory=dict)
    stages: dict[int, StageHistory] = field(default_factory=dict)
    # The Workflow's states since it last resumed, and when it entered each.
    phases: list[tuple[float, str]] = field(default_factory=list)
    cores: dict[str, int] = field(default_factory=dict)  # By node, including nodes that were lost.
    slots: int = 0  # The most cores that it had at once.
    incidents: list[Incident] = field(default_factory=list)

    @property
    def has_many_stages(self) -> bool:
        return len(self.stages) > 1

    def stage(self, number: int) -> StageHistory:
        """A blank one, if the log lacks the line that starts it."""
        return self.stages.get(number) or StageHistory(name=f"step {number + 1}")

    def started(self) -> dict[int, StageHistory]:
        """The stages that have started since the last resume, in order."""
        return {number: stage for number, stage in sorted(self.stages.items()) if stage.phases}

    def peers(self) -> dict[tuple[int, Kind], list[TaskHistory]]:
        """Each stage's maps and reduces, less those of a plan that a resume has replaced."""
        groups: dict[tuple[int, Kind], list[TaskHistory]] = {}
        for task in self.tasks.values():
            number, kind, index = task.name
            stage = self.stages.get(number)
            if stage and kind != "s" and index < (stage.maps if kind == "m" else stage.reduces):
                groups.setdefault((number, kind), []).append(task)
        return groups
