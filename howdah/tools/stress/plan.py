"""Turns a seed into one run's faults, and into limits that let the job survive them."""

from random import Random
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from howdah.graph.spec import JobSpec
from howdah.tools.stress.baseline import Baseline, PhaseTimes
from howdah.tools.stress.fault_context import StressFault
from howdah.tools.stress.faults import FAULT_SCRIPTS, NEED_A_BACKUP

_MOST_EXTRA_FAULTS = 2
_SPARE_ATTEMPTS, _ATTEMPTS_MAX = 6, 100
_SHORTEST_TIMER_S = 1.5
_TIMEOUT_FACTOR = 4  # Times the longest clean attempt.
_LONGEST_TIMEOUT_S = 20  # Rather than wait for a longer one, a frozen attempt is woken.
_HOLD_S = 3.0
_THREADED_SHARE = 1 / 3  # Of the runs.


class Plan(NamedTuple):
    baseline: Baseline
    spec: JobSpec
    faults: list[StressFault]

    def with_own_timers(self) -> JobSpec:
        own = self.baseline.spec
        limits = replace(self.spec.limits, timeout=own.limits.timeout)
        return replace(self.spec, limits=limits, cluster=own.cluster)


def spread_out(spec: JobSpec) -> JobSpec:
    """The job on several nodes, where tasks have peers and a backup has somewhere to go."""
    # Nodes on one machine divide its GPUs, and each would get too few.
    cluster = (
        spec.cluster if spec.most_gpus else replace(spec.cluster, nodes=3, racks=2, cores=None)
    )
    scheduler = replace(spec.scheduler, uber=False, reuse_processes=False)
    return replace(spec, cluster=cluster, scheduler=scheduler)


def make_plan(seed: int, configured: Baseline, spread: Baseline) -> Plan:
    random = Random(seed)
    possible = [kind for kind in FAULT_SCRIPTS if _targets(kind, spread)]
    first = possible[seed % len(possible)]  # So that consecutive seeds take each kind in turn.
    kinds = [first, *random.choices(possible, k=random.randint(0, _MOST_EXTRA_FAULTS))]
    fits = all(kind not in NEED_A_BACKUP and _targets(kind, configured) for kind in kinds)
    baseline = configured if random.random() < 0.5 and fits else spread
    spec = _settings(baseline, kinds, random)
    faults = [_aim(kind, baseline, random, leads=not n) for n, kind in enumerate(kinds)]
    # With a thread for each actor, the kernel picks orders of events that one thread never has.
    scheduler = replace(spec.scheduler, actor_threads=random.random() < _THREADED_SHARE)
    return Plan(baseline, replace(spec, scheduler=scheduler), faults)


def _targets(kind: str, baseline: Baseline) -> list[PhaseTimes]:
    if kind == "damage_shuffle":
        return [p for p in baseline.phases if p.kind == "m" and baseline.shapes[p.step].reduces]
    if kind in NEED_A_BACKUP:  # The speculator finds a straggler by comparing it with other tasks.
        return [phase for phase in baseline.phases if len(phase.seconds) > 1]
    return baseline.phases


def _aim(kind: str, baseline: Baseline, random: Random, leads: bool) -> StressFault:
    targets = _targets(kind, baseline)
    # A run's first fault goes for the job's own work rather than its planning.
    phase = random.choice([each for each in targets if not leads or each.kind != "s"] or targets)
    hold_s = _HOLD_S
    if kind in NEED_A_BACKUP:
        hold_s += 2 * baseline.trial.seconds
    elif kind == "stop_attempt":
        hold_s += _short_timeout_s(baseline) or 0
    # Avoid the phase's last task, so that a miss leaves another chance.
    skip = int(random.random() * (len(phase.seconds) - 1))
    share = random.choice([0, random.random() * 0.7]) if kind not in NEED_A_BACKUP else 0
    delay_s = share * median(phase.seconds) if len(phase.seconds) > 1 else 0
    return StressFault(kind, phase.step, phase.kind, skip, delay_s, hold_s, random.getrandbits(32))


def _settings(baseline: Baseline, kinds: list[str], random: Random) -> JobSpec:
    spec = baseline.spec
    attempts = min(_ATTEMPTS_MAX, spec.limits.max_attempts + _SPARE_ATTEMPTS)
    limits, cluster = replace(spec.limits, max_attempts=attempts), spec.cluster
    scheduler = replace(spec.scheduler, slow_start=random.choice([0.0, 0.5, 1.0]))
    if NEED_A_BACKUP.intersection(kinds):
        # A reduce that waits for maps is no straggler, and would hold the backup's slot.
        scheduler = replace(scheduler, speculation=True, slow_start=1.0)
    elif "stop_attempt" in kinds:
        limits = replace(limits, timeout=_short_timeout_s(baseline) or limits.timeout)
    if "stop_node" in kinds:
        cluster = replace(cluster, node_timeout=_SHORTEST_TIMER_S)
    return replace(spec, limits=limits, scheduler=scheduler, cluster=cluster)


def _short_timeout_s(baseline: Baseline) -> float | None:
    longest_s = max(max(phase.seconds) for phase in baseline.phases)
    timeout_s = max(_SHORTEST_TIMER_S, _TIMEOUT_FACTOR * longest_s)
    return timeout_s if timeout_s <= _LONGEST_TIMEOUT_S else None
