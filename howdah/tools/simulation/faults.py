"""Which faults a run gets, and when. The plan is a plain list, so that a failure can be shrunk."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from howdah.storage.memory_bucket import COPY_DROPPED, COPY_PENDING
from howdah.tools.simulation.shape import JobShape

# Moments outside any actor: while a master prepares its run, and once it has its verdict.
STARTING, ENDING = "Starting", "Ending"

_LAUNCH = ("StartContainer",)
_ON_DISK = ("SetupStep", "FlushCommits", "CommitJob", "CommitJob", "TaskFinished", "StepPlanned")
_ANY_TIME = (
    *_ON_DISK,
    *_LAUNCH,
    "RequestContainer",
    "Allocated",
    "ContainerAssigned",
    "ContainerLaunched",
    "ProcessEnded",
    "ContainerCompleted",
    "CommitTask",
    "TaskCompleted",
    "MapCompleted",
    "SendMapOutputs",
    "StatusUpdate",
    "AddSpeculativeAttempt",
    "RerunMap",
)
_ANY_STEP = (*_ANY_TIME, *_ON_DISK, STARTING, STARTING, ENDING, ENDING)
_RARE = {"SetupStep", "StepPlanned", "CommitJob", "AddSpeculativeAttempt", "RerunMap"}
_RARE |= {STARTING, ENDING, "StoreFile"}


class Kind(NamedTuple):
    moments: tuple[str, ...]
    weight: float = 1.0
    times: tuple[int, ...] = (1,)  # How often it strikes in a row: one of these is drawn.


KINDS = {
    "attempt_fails": Kind(_LAUNCH, 2, (1, 1, 2, 4)),
    "attempt_crashes": Kind(_LAUNCH, 1, (1, 1, 2, 4)),
    "attempt_hangs": Kind(_LAUNCH),
    "attempt_straggles": Kind(_LAUNCH, 2),
    "attempt_hogs": Kind(_LAUNCH, 1, (1, 2)),
    "attempt_unkillable": Kind(_LAUNCH, 0.05),
    "retry_after": Kind(_LAUNCH, 1, (1, 2)),
    "shuffle_damaged": Kind(_LAUNCH, 1.5, (1,) * 9 + (2, 2, 11)),
    "locations_damaged": Kind(("StoreFile",)),
    "bad_node": Kind(_LAUNCH, 0.5, (4,)),
    "disk_full": Kind(_LAUNCH, 0.7),
    "link_cut": Kind(_LAUNCH, 1, (1, 1, 2)),
    "node_lost": Kind(_ANY_TIME, 2, (1,) * 9 + (2, 2, 6)),
    "node_frozen": Kind(_ANY_TIME),
    "node_joins": Kind(_ANY_TIME, 0.7),
    "cluster_lost": Kind(_ANY_TIME, 0.1),
    "actor_delayed": Kind(_ANY_TIME, 2),
    "disk_stalls": Kind(_ANY_TIME),
    "disk_fails": Kind((*_ON_DISK, "FlushCommits", "FlushCommits", STARTING, ENDING), 2, (1, 1, 2)),
    "log_fails": Kind(_ANY_TIME, 0.5),
    "user_kills": Kind(_ANY_TIME, 2),
    "master_dies": Kind(_ANY_STEP, 1, (1, 1, 2)),
    "power_cut": Kind(_ANY_STEP, 2, (1, 1, 2)),
}
# Few jobs write to a bucket, so these are drawn for each that does, beside its other faults.
_IN_BUCKETS = dict.fromkeys([COPY_DROPPED, COPY_PENDING], Kind(("FlushCommits", "CommitJob")))
KINDS |= _IN_BUCKETS

# Faults that cause a race when they land together, which chance alone rarely arranges.
_RACES = (
    {"disk_stalls": "CommitJob", "user_kills": "CommitJob"},
    {"disk_stalls": "SetupStep", "log_fails": "SetupStep"},
    {"disk_stalls": "CommitTask", "user_kills": "CommitTask"},
    {"disk_stalls": "CommitTask", "log_fails": "CommitTask"},
    {"actor_delayed": "FlushCommits", "user_kills": "CommitTask", "disk_fails": "FlushCommits"},
    {"attempt_straggles": "StartContainer", "disk_stalls": "AddSpeculativeAttempt"},
    {"attempt_straggles": "StartContainer", "disk_stalls": "AddSpeculativeAttempt"},
    {"attempt_straggles": "StartContainer", "node_lost": "AddSpeculativeAttempt"},
    {"disk_stalls": "CommitJob", "power_cut": "CommitJob"},
    {"attempt_fails": "StartContainer", "attempt_unkillable": "StartContainer"},
    {"attempt_fails": "StartContainer", "master_dies": "CommitJob"},
    {"attempt_fails": "StartContainer", "power_cut": "CommitJob"},
)
# Faults for the moment when an incremental run looks up its cached tasks.
_WHILE_MATCHING = ((), (), ("disk_fails",), ("master_dies",), ("power_cut",), ("user_kills",))


class Fault(NamedTuple):
    kind: str
    moment: str  # The name of an event.
    nth: int  # Which such event of the run, from 1.
    times: int  # How often it strikes in a row.
    draw: float  # In [0, 1): decides how long, which node, or after how many calls to the disk.

    def __str__(self) -> str:
        times = f", {self.times} times" if self.times > 1 else ""
        return f"{self.kind} at {self.moment} number {self.nth}{times}"


def plan_faults(random: Random, shape: JobShape, kinds: Sequence[str]) -> tuple[Fault, ...]:
    faults = _mixed_faults(random, shape, [name for name in kinds if name not in _IN_BUCKETS])
    return faults + tuple(
        Fault(name, random.choice(kind.moments), 1, random.choice([1, 2]), random.random())
        for name, kind in _IN_BUCKETS.items()
        if name in kinds and shape.in_bucket and random.random() < 0.6
    )


def _mixed_faults(random: Random, shape: JobShape, kinds: Sequence[str]) -> tuple[Fault, ...]:
    """Each run gets only a few kinds. With all of them, the deadliest would hide the others."""
    if not kinds:
        return ()
    active = random.choices(kinds, [KINDS[kind].weight for kind in kinds], k=random.randint(1, 4))
    faults: list[Fault] = []
    race = random.choice(_RACES)
    if random.random() < 0.4 and all(name in kinds for name in race):
        fails_a_map = "attempt_fails" in race  # The first map, which gets the second container.
        for place, (name, moment) in enumerate(race.items()):
            nth = 1
            if moment in _LAUNCH:
                nth = 2 + place if fails_a_map else random.randint(3, max(3, shape.tasks))
            times = max(KINDS[name].times) if name == "attempt_fails" else 1
            faults.append(Fault(name, moment, nth, times, random.random()))
        active = active[: random.randint(0, 1)]
    for name in active + random.choices(active, k=random.randint(0, len(active) // 2)):
        kind = KINDS[name]
        moment = random.choice(kind.moments)
        nth = random.choice([1, 1, 1, 2])
        if moment not in _RARE:
            nth = 1 + int(shape.tasks * random.random() ** 1.5)
        if faults and faults[-1].moment in kind.moments and random.random() < 0.3:
            _, moment, nth, _, _ = faults[-1]  # Races need things to happen at once.
        faults.append(Fault(name, moment, nth, random.choice(kind.times), random.random()))
    return tuple(_spread_over_runs(random, shape, kinds, faults) if shape.changes else faults)


def _spread_over_runs(
    random: Random, shape: JobShape, kinds: Sequence[str], faults: list[Fault]
) -> list[Fault]:
    """Aims faults at an incremental job's later runs, and at its look-ups in the cache."""
    if random.random() < 0.5:
        faults = [f._replace(nth=f.nth + (1 if f.moment in _RARE else shape.tasks)) for f in faults]
    nth = random.randint(1, len(shape.stages) * (1 + len(shape.changes)))
    names = [name for name in random.choice(_WHILE_MATCHING) if name in kinds]
    return [*faults, *(Fault(name, "FindFinished", nth, 1, random.random()) for name in names)]
