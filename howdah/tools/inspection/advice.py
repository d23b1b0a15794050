"""The settings worth changing. Each rule names its evidence, and is silent without any."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from statistics import median, median_low

from howdah.graph.operators import Function, Group, Join, has_one_reduce
from howdah.graph.spec import JobSpec
from howdah.runtime.terms import Caller, setting
from howdah.runtime.units import counted, format_size
from howdah.tools.inspection.findings import Cohort
from howdah.tools.inspection.history import AttemptHistory, RunHistory
from howdah.tools.inspection.prose import Text, Verbatim, phrase, span

# Lost time gets advice only if it is at least this long, and this share of the job's time.
_WORTH_S, _WORTH_SHARE = 1.0, 0.1
_STRAGGLER_FACTOR = 3
_TINY_S, _TINY_TASKS_PER_SLOT = 0.1, 50
_TINY_REUSED_S = 0.02  # A task starts in about a fifth of the time if it needs no new process.
_IDLE_CPU_SHARE = 0.25
_HEAVY_LOAD_S, _LOAD_SHARE = 0.25, 0.3
_BUSY_CORES_FACTOR = 1.25  # Times the cores that an attempt holds.
_RAISED = "The job's code failed at"
_AT_A_RECORD = re.compile(
    rf"^(?:{_RAISED}|It was at|Cannot read) .*?, (?:line|row|record) \d+", re.M
)

Spell = Callable[..., str]  # `terms.setting`, for the run's caller.


def advise(
    history: RunHistory, cohorts: list[Cohort], spec: JobSpec | None, caller: Caller = "config"
) -> list[Text]:
    spell = partial(setting, caller=caller)
    advice: list[Text] = [*_on_limits(history, spec, spell), *_on_bad_records(history, spec, spell)]
    worth_s = max(_WORTH_S, _WORTH_SHARE * history.end)
    for cohort in cohorts:
        if cohort.stage.role == "step" and cohort.done and len(cohort.done) == len(cohort.tasks):
            found = (text for rule in _RULES for text in rule(history, cohort, worth_s))
            advice += [cohort.about(text) for text in [next(found, "")] if text]
    return [*advice, *_on_preemption(history, spell)]


def _on_limits(history: RunHistory, spec: JobSpec | None, spell: Spell) -> Iterator[str]:
    ends = Counter(attempt.why for attempt in history.attempts.values())
    timeout, memory = (spec.limits.timeout, spec.limits.memory) if spec else (None, None)
    if count := ends["timeout"]:
        now = f" (now {timeout:g} s)" if timeout else ""
        yield (
            f"{spell('limits', 'timeout')}{now} ended {counted(count, 'attempt')}. Unless the code "
            "is stuck for good, raise it, or call task.status() during long work."
        )
    if count := ends["memory"]:
        now = f" (now {format_size(memory)})" if memory else ""
        yield (
            f"{spell('limits', 'memory')}{now} ended {counted(count, 'attempt')}. "
            "Raise it, or hold less."
        )
    if count := ends["too_large"]:
        yield (
            f"{counted(count, 'attempt')} outgrew a whole node. Raise {spell('cluster', 'memory')} "
            "if the machine has more, or hold less at a time."
        )
    if count := ends["crowded"]:
        peak = max(a.memory for a in history.attempts.values() if a.why == "crowded")
        yield (
            f"A node ran short of memory and killed {counted(count, 'attempt')}. Set "
            f"{spell('limits', 'memory')} above the {format_size(peak)} seen, and fewer will "
            "share a node."
        )
    if any("node_timeout" in incident.text for incident in history.incidents):
        yield (
            "A node fell silent. If it was only slow or paused, raise "
            f"{spell('cluster', 'node_timeout')}."
        )


def _on_bad_records(history: RunHistory, spec: JobSpec | None, spell: Spell) -> Iterator[str]:
    task = history.tasks.get(history.failed_task)
    if not task or task.name.kind != "m":
        return
    last = [attempt for attempt in task.attempts if attempt.outcome == "FAILED"][-2:]
    found = [_AT_A_RECORD.search(attempt.reason) for attempt in last if attempt.why == "exited"]
    places = {match[0] if match else "" for match in found}
    if len(places) == 1 and "" not in places:
        has_verbs = spec and any(stage.pipeline for stage in spec.stages)
        can_reject = has_verbs and places.pop().startswith(_RAISED)
        yield (
            f"{task.name} failed at one record, so more attempts would not help. Fix the code or "
            f"the record, or raise {spell('limits', 'bad_records')} to skip such records and list "
            f"them.{' `reject=` on the verb sets them aside instead.' if can_reject else ''}"
        )


def _on_skew(_history: RunHistory, cohort: Cohort, worth_s: float) -> Iterator[Text]:
    task, fullest = max(cohort.done, key=lambda pair: pair[1].records_in)
    key, values = next(iter(fullest.heavy_keys), ("", 0))
    skewed, slow = cohort.skew() is not None, fullest.working_s > worth_s
    if 2 * values > fullest.records_in and (skewed or (slow and 2 * values > cohort.records)):
        yield phrase(
            "The key ",
            Verbatim(key),
            f" has {values / cohort.records:.0%} of the records, and more reducers "
            f"cannot share a key. {_remedy_for_a_heavy_key(cohort)}",
        )
    elif skewed and slow:
        yield _remedy_for_skew(cohort, str(task.name), knows_keys=bool(fullest.heavy_keys))


def _remedy_for_a_heavy_key(cohort: Cohort) -> str:
    if not (pipeline := cohort.settings.pipeline):
        return "Add a combiner, or split that key in the mapper."
    match pipeline.exchange:
        case Group(reducer=Function(), combiner=None, takes_tables=False):
            return "Use `aggregate`, give `reduce` a `combiner=`, or split that key before it."
    return "Filter that key out, or split it into several."


def _remedy_for_skew(cohort: Cohort, task: str, knows_keys: bool) -> str:
    """Only a reduce that calls a reducer counts its keys' records. A join or a sort does not."""
    pipeline, reducers = cohort.settings.pipeline, cohort.setting("job", "reducers")
    if knows_keys:
        other = "" if pipeline else ", or partition evenly"
        return f"No one key overloads {task}: raise {reducers}{other}."
    text = (
        f"{task} got far more records than the others. Unless most share a key, raise {reducers}."
    )
    match pipeline and pipeline.exchange:
        case Join(rule) if rule.can_broadcast:
            size = cohort.setting("limits", "broadcast_size")
            text += f" If the {rule.held} side fits in memory, a larger {size} spares the shuffle."
    return text


def _on_stragglers(history: RunHistory, cohort: Cohort, worth_s: float) -> Iterator[str]:
    task, slowest = max(cohort.done, key=lambda pair: pair[1].working_s)
    usual_s = _usual_s(cohort, slowest)
    if slowest.working_s < max(_STRAGGLER_FACTOR * usual_s, usual_s + worth_s):
        return
    took = f"{task.name} took {span(slowest.working_s)}, against {span(cohort.typical_s)} for most"
    if task.bytes > 2 * median(each.bytes for each in cohort.tasks):
        if task.bytes > 2 * cohort.stage.split_size:
            yield f"{took}. Its {format_size(task.bytes)} cannot be split: cut that file up."
        else:
            size = cohort.setting("job", "split_size")
            yield f"{took}, and had more input. Lower {size} to even them out."
    elif _could_speculate(cohort) and not any(a.backup_for or a.lagging for a in task.attempts):
        yield (
            f"{took}, and had no backup. If its input is no harder than theirs, "
            f"{cohort.setting('scheduler', 'speculation', True)} would start one."
        )


def _usual_s(cohort: Cohort, attempt: AttemptHistory) -> float:
    """A worker's first task loads the code, so it is compared with other first tasks."""
    winners = [winner for _, winner in cohort.done]
    first_end = min(winner.left for winner in winners)
    firsts = [each for each in winners if (each.launched or 0.0) < first_end]
    keeps_workers = cohort.reuses_processes or 0 < cohort.count("LOADS") < len(cohort.tasks)
    if keeps_workers and attempt in firsts:
        return median_low(each.working_s for each in firsts)
    return cohort.typical_s


def _could_speculate(cohort: Cohort) -> bool:
    """Whether `speculation` would help. A step that limits or caches calls gets no backups."""
    settings = cohort.settings
    return not (cohort.scheduler.speculation or settings.limits_calls or settings.cache)


def _on_loading(history: RunHistory, cohort: Cohort, worth_s: float) -> Iterator[str]:
    loads, slots = cohort.count("LOADS"), max(1, history.slots)
    load_s = cohort.count("LOAD_MILLISECONDS") / 1000
    if loads <= slots or load_s < max(_HEAVY_LOAD_S * loads, _LOAD_SHARE * cohort.working_s):
        return
    # A warm worker imports a package for its first map only, and no setting would spare that.
    each_s = min(load_s / loads, *(winner.working_s for _, winner in cohort.done))
    if each_s * (loads - slots) / slots <= worth_s:
        return
    took = f"{loads:,} times, which took {span(load_s)} of the maps' {span(cohort.working_s)}"
    if cohort.settings.pipeline:
        yield (
            f"The functions, with their values and your own modules, were loaded {took}. Give the "
            "verb a class that has `__call__`, and load a model in its `__init__`, which runs once "
            "for each worker rather than for each map."
        )
    else:
        yield (
            f"The script was loaded {took}. Load a model in `def setup_worker():`, which runs once "
            "for each process rather than for each map."
        )


def _on_waiting(history: RunHistory, cohort: Cohort, worth_s: float) -> Iterator[str]:
    if not cohort.is_python or cohort.settings.limits_calls:
        return
    # `concurrency` overlaps the mapper's calls, and not the time before the first of them.
    calls_s = cohort.working_s - cohort.count("LOAD_MILLISECONDS") / 1000
    at_once = max(1, min(history.slots, len(cohort.tasks)))
    if calls_s / at_once > worth_s and 0 < cohort.cpu_s < _IDLE_CPU_SHARE * calls_s:
        yield (
            f"The maps used the CPU for only {cohort.cpu_s / cohort.working_s:.0%} of their time. "
            f"If your code waits on a service, set {cohort.map_setting('concurrency', 16)} to "
            "make that many calls at once."
        )


def _on_threads(history: RunHistory, cohort: Cohort, worth_s: float) -> Iterator[str]:
    # Libraries keep idle threads too. Only CPU time beyond an attempt's cores shows busy ones.
    held = max(winner.cores for _, winner in cohort.done)
    used = max(winner.cpu_s / max(winner.seconds, _WORTH_S) for _, winner in cohort.done)
    threads, slots = cohort.count("THREADS_MAX"), history.slots
    competed = threads > held and len(cohort.tasks) > 1 and slots >= 2 * held
    if competed and used > _BUSY_CORES_FACTOR * held and cohort.working_s / slots > worth_s:
        yield (
            f"A map ran {threads:,} threads and kept {used:.1f} cores busy, but held {held}. "
            f"Set {cohort.map_setting('cores', min(threads, slots, ceil(used)))}, so that maps do "
            "not compete."
        )


def _on_idle_slots(history: RunHistory, cohort: Cohort, worth_s: float) -> Iterator[str]:
    settings, count = cohort.settings, len(cohort.tasks) * cohort.settings.cores
    if count >= history.slots or cohort.typical_s * (1 - count / history.slots) < worth_s:
        return
    used = f"The {cohort.label} used {count} of {history.slots} slots for {span(cohort.typical_s)}."
    if cohort.kind == "r":
        if not (settings.pipeline and has_one_reduce(settings.pipeline.exchange)):
            reducers = cohort.setting("job", "reducers", history.slots)
            yield f"{used} If there are keys enough to share, set {reducers}."
    elif settings.limits_calls:
        return  # More maps would only divide the same calls in flight.
    elif max(task.bytes for task in cohort.tasks) > 2 * cohort.stage.split_size:
        yield f"{used} Their input cannot be split: cut it into more files."
    else:
        size = format_size(max(1, cohort.stage.bytes // history.slots))
        other = "" if settings.pipeline else ", or set `files_per_task`"
        yield f"{used} Lower {cohort.setting('job', 'split_size')} to {size}{other}."


def _on_tiny_tasks(history: RunHistory, cohort: Cohort, worth_s: float) -> Iterator[str]:
    count, slots, settings = len(cohort.tasks), max(1, history.slots), cohort.settings
    tiny_s = _TINY_REUSED_S if cohort.reuses_processes else _TINY_S
    tiny = cohort.typical_s < tiny_s and count > _TINY_TASKS_PER_SLOT * slots
    if not tiny or cohort.working_s / slots <= worth_s:
        return
    if cohort.kind == "r":
        change = f"Lower {cohort.setting('job', 'reducers')}"
    elif settings.records_per_task:
        change = f"Raise {cohort.map_setting('records_per_task')}"
    else:
        key = "files_per_task" if settings.files_per_task else "split_size"
        change = f"Raise {cohort.setting('job', key)}"
    if not (cohort.reuses_processes or settings.pipeline):
        change += f", or set {cohort.setting('scheduler', 'reuse_processes', True)}"
    yield (
        f"The {count:,} {cohort.label} took about {span(cohort.typical_s)} each, so much of their "
        f"time went on starting them. {change}."
    )


def _on_idle_cores(history: RunHistory, cohort: Cohort, worth_s: float) -> Iterator[str]:
    slots = max(1, history.slots)
    if cohort.is_python or len(cohort.tasks) <= slots or cohort.working_s / slots < worth_s:
        return
    share = cohort.cpu_s / cohort.working_s
    if 0 < share < _IDLE_CPU_SHARE:
        yield (
            f"The {cohort.label} queued for {counted(slots, 'slot')} but used the CPU for only "
            f"{share:.0%} of their time. If they wait on something else, such as a network, "
            f"raise {cohort.setting('cluster', 'cores')} to run more at once."
        )


# Only the first that applies to a stage's maps, or to its reduces, is given.
_RULES = (
    _on_skew,
    _on_stragglers,
    _on_loading,
    _on_waiting,
    _on_threads,
    _on_idle_slots,
    _on_tiny_tasks,
    _on_idle_cores,
)


def _on_preemption(history: RunHistory, spell: Spell) -> Iterator[str]:
    preempted = [attempt for attempt in history.attempts.values() if attempt.preempted]
    held_s = sum(attempt.seconds for attempt in preempted)
    if held_s > max(_WORTH_S, _WORTH_SHARE * history.end * history.slots):
        yield (
            f"Reduces held slots for {span(held_s)}, only to be preempted for maps. "
            f"{spell('scheduler', 'slow_start', 1.0)} starts them after the maps."
        )
