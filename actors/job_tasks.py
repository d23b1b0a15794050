"""A job's tasks: which to start next, and how each one's result changes the job's totals."""

import os
import pickle
from math import ceil

from msgspec.structs import replace

from howdah.actors.job_state import Job, TaskCounts, add_counters, without_calls
from howdah.actors.messages import (
    CodeLoaded,
    FindFinished,
    FinishedFound,
    KillTask,
    MapCompleted,
    MapsProgressed,
    Omission,
    RecoveredStage,
    RecoverTask,
    ScheduleTask,
    StepPlanned,
    StepStarted,
    TaskCompleted,
    TaskFinished,
    TaskPolicy,
    TaskSpec,
)
from howdah.cluster import gpus
from howdah.formats.partitioned.folders import check_count, check_spellings, merge_type_names
from howdah.graph.allowance import STORING_GRACE_S, allowance_of
from howdah.graph.broadcast import is_broadcast
from howdah.graph.errors import DataError
from howdah.graph.ids import KIND_NAMES, Kind, attempt_id, name_of, task_id
from howdah.graph.late_checks import merged_columns, merged_kinds
from howdah.graph.operators import calls_functions
from howdah.graph.plan import StagePlan, display_path
from howdah.graph.protocol import (
    NO_ROWS,
    BadRecord,
    Counters,
    Done,
    MapOutput,
    MapWork,
    ReduceWork,
    SetupWork,
    encode_context,
)
from howdah.graph.records import CodeRecord, Finished, PlanRecord, TaskRecord
from howdah.graph.stage import split_off_next_step
from howdah.runtime import terms
from howdah.runtime.messages import Effect
from howdah.runtime.units import counted
from howdah.worker.dependencies import reads_data

_CLAIMED_FILES_MAX = 1000
_SAMPLED_KEYS_MAX = 4096
_UBER_MAPS_MAX, _UBER_REDUCES_MAX, _UBER_BYTES_MAX = 9, 1, 128 << 20
# Enough maps are kept waiting to fill every slot with a local one; the rest need no actor yet.
_WINDOW_PER_SLOT, _WINDOW_MIN = 4, 256

Change = tuple[Job, list[Effect]]


def has_no_tasks(job: Job, work: SetupWork) -> bool:
    """Whether it is a join that a later stage does without a shuffle, and so needs no planning."""
    if job.incremental or (job.recovered and job.recovered.plan.splits):
        return False  # The cache, or the earlier run, decides.
    return is_broadcast(job.stage, work.inputs, job.settings.job.limits)


def start_setup_task(job: Job, work: SetupWork) -> Change:
    work = replace(
        work,
        slots=_slots(job),
        earlier=job.recovered.plan if job.recovered else None,
        later_stages=b"" if job.later_stages is None else pickle.dumps(job.later_stages, 5),
    )
    policy = replace(_policy(job), speculation=False, reuse_processes=False)
    spec = TaskSpec(work, _context(job, None), policy)
    return replace(job, unanswered=1), [ScheduleTask(_task(job, "s", 0), spec)]


def ask_for_finished(job: Job, setup: Done) -> Change:
    assert setup.plan
    stage, plan = job.stage, setup.plan
    folder = None if plan.continues else stage.folder
    loaded = CodeRecord(stage.number, job.code, setup.stage_depends)
    question = FindFinished(job.id, stage.number, stage.role, folder, plan, loaded)
    return replace(job, plan=plan), [question]


def adopt_finished(job: Job, found: FinishedFound) -> Change:
    assert job.plan
    tasks = {name_of(each.attempt)[1:]: each for each in found.tasks}
    recovered, code = RecoveredStage(job.plan, {}, tasks), found.loaded.code | job.code
    loaded = CodeLoaded(replace(found.loaded, code=code))
    return replace(job, recovered=recovered, code=code), [loaded]


def adopt_plan(job: Job, plan: StagePlan) -> Change:
    if plan.continues:
        stage, following = split_off_next_step(job.stage)
        job = replace(job, stage=stage, following=following)
    maps, size = len(plan.splits), sum(split.size for split in plan.splits)
    small = (
        maps <= _UBER_MAPS_MAX and plan.reducers <= _UBER_REDUCES_MAX and size <= _UBER_BYTES_MAX
    )
    stage, uber = job.stage, job.settings.job.scheduler.uber and small
    is_journalled = job.recovered and not job.incremental
    effects: list[Effect] = [] if is_journalled else [StepPlanned(PlanRecord(stage.number, plan))]
    shape = maps, plan.reducers, plan.split_size, size
    effects.append(
        StepStarted(
            stage.number + 1, *shape, uber, plan.notes, stage.name, stage.role, job.has_setup
        )
    )
    policy = replace(_policy(job), cores=stage.cores)
    if stage.limits_calls:
        done = sum(kind == "m" for kind, _ in job.recovered.tasks) if job.recovered else 0
        allowance = allowance_of(stage, 1 if uber else min(_slots(job), maps - done))
        policy = replace(policy, allowance=allowance, speculation=False)
    if stage.cache:  # A second attempt would pay again for the first one's calls in flight.
        policy = replace(policy, grace_s=STORING_GRACE_S, speculation=False)
    if uber:
        policy = replace(policy, uber=True, reuse_processes=not policy.pool, speculation=False)
    job = replace(job, plan=plan, context=_context(job, plan), policy=policy)
    return replace(job, maps=TaskCounts(maps), reduces=TaskCounts(plan.reducers)), effects


def start_tasks(job: Job) -> Change:
    """Tops up the window of maps, and starts the reduces once enough maps are done."""
    maps, reduces = job.maps, job.reduces
    window = max(_WINDOW_MIN, _WINDOW_PER_SLOT * job.settings.slots)
    maps_due = min(maps.total, maps.completed + window)
    effects: list[Effect] = [_start(job, "m", n) for n in range(maps.started, maps_due)]
    # A reduce that waited for maps could keep a share of their allowance from being used.
    slow_start = 1.0 if job.policy.uber or job.policy.allowance else job.settings.slow_start
    if not reduces.started and maps.completed >= ceil(slow_start * maps.total):
        effects += [_start(job, "r", n) for n in range(reduces.total)]
        reduces = replace(reduces, started=reduces.total)
    if not effects:
        return job, effects
    maps, unanswered = replace(maps, started=maps_due), job.unanswered + len(effects)
    return replace(job, maps=maps, reduces=reduces, unanswered=unanswered), effects


def kill_tasks(job: Job, reason: str, first_map: int = 0) -> list[Effect]:
    if not job.unanswered:
        return []
    started: dict[Kind, range] = {
        "s": range(1),
        "m": range(first_map, job.maps.started),
        "r": range(job.reduces.started),
    }
    return [KillTask(_task(job, kind, n), reason) for kind in started for n in started[kind]]


def record_answer(job: Job, event: TaskCompleted) -> tuple[Job, list[Effect], str]:
    """Records a task's result. The returned text, if any, is why the job must now fail."""
    counters = add_counters(job.counters, {"job": event.counters})
    job = replace(job, unanswered=job.unanswered - 1, counters=counters)
    if event.finished:
        return _record_success(job, event, event.finished)
    if event.failure:
        return _record_failure(job, event)
    return job, [], ""


def _record_success(
    job: Job, event: TaskCompleted, finished: Finished
) -> tuple[Job, list[Effect], str]:
    done, known, (_, kind, number) = finished.done, job.code, name_of(event.task)
    effects: list[Effect] = []
    if new := {path: sha for path, sha in done.code.items() if known.get(path) != sha}:
        if edited := [display_path(path) for path in new if path in known]:
            return job, [], f"{', '.join(edited)} changed while the job was running."
        job = replace(job, code=known | new)
    if new or done.stage_depends:
        effects.append(CodeLoaded(CodeRecord(job.stage.number, new, done.stage_depends)))
    if not job.reads_data and any(map(reads_data, (done.depends, done.stage_depends))):
        job = replace(job, reads_data=True)
    if kind == "s":
        return job, effects, ""
    job, error = _compare_with_others(job, done)
    if done.truncated and not error:
        job, error = _claim_files(job, event.task, done.truncated)
    if error:
        return job, effects, error
    if job.incremental or not event.recovered:
        own = replace(done, code={}, stage_depends={})
        effects.append(TaskFinished(TaskRecord(replace(finished, done=own))))
    if kind == "m" and job.reduces.total:
        output = MapOutput(
            number, finished.attempt, finished.node, done.shuffle_file, done.shuffle_size
        )
        effects.append(MapCompleted(output, job.maps.total))
    if event.rerun:
        # Its records were counted the first time, but a passing error may have cost others now.
        earlier = (each for each in job.omissions if each.task == event.task)
        listed = {bad.position.shortened() for each in earlier for bad in each.records}
        if more := tuple(bad for bad in done.skipped if bad.position.shortened() not in listed):
            counted_too = {"task": {"MAP_SKIPPED_RECORDS": len(more)}}
            job = replace(job, counters=add_counters(job.counters, counted_too))
        return _record_skipped(job, event.task, more, effects)
    counters = _own_counters(job, done)
    job = replace(
        _count_task(job, kind, effects),
        counters=add_counters(
            job.counters, without_calls(counters) if event.recovered else counters
        ),
        kept_folders=job.kept_folders + bool(done.kept_folder),
    )
    if event.recovered:
        recovered = {"job": {f"RECOVERED_{KIND_NAMES[kind].upper()}S": 1}}
        job = replace(job, counters=add_counters(job.counters, recovered))
    return _record_skipped(job, event.task, done.skipped, effects)


def _record_skipped(
    job: Job, task: str, skipped: tuple[BadRecord, ...], effects: list[Effect]
) -> tuple[Job, list[Effect], str]:
    if not skipped:
        return job, effects, ""
    omissions = (*job.omissions, Omission(task, skipped))
    job = replace(job, omissions=omissions, skipped=job.skipped + len(skipped))
    allowed = job.settings.policy.bad_records
    if job.skipped <= allowed:
        return job, effects, ""
    return job, effects, too_many_bad_records(job.skipped, allowed, skipped[-1])


def too_many_bad_records(count: int, allowed: int, example: BadRecord) -> str:
    setting = terms.setting("limits", "bad_records")
    return (
        f"{counted(count, 'record')} were bad, and {setting} allows {allowed}. "
        f"One of them is at {example.position.describe()}\n{example.error}"
    )


def _own_counters(job: Job, done: Done) -> Counters:
    """A helper stage copies records that its step has already counted."""
    if job.stage.role == "step":
        return done.counters
    task = done.counters.get("task", {})
    return {"task": {k: n for k, n in task.items() if not k.endswith(("_RECORDS", "_READ"))}}


def _add_partitions(job: Job, done: Done) -> Job:
    folders = {os.path.dirname(file.name) for file in done.files if file.is_part}
    if not folders <= job.partitions:
        job = replace(job, partitions=job.partitions | folders)
        check_count(len(job.partitions))
        if done.ignores_case:
            check_spellings({}, (folder.decode() for folder in sorted(job.partitions)))
    types = dict(job.partition_types)
    for column, name in done.partition_types.items():
        types[column] = merge_type_names(column, types.get(column, name), name)
    return replace(job, partition_types=types)


def _compare_with_others(job: Job, done: Done) -> tuple[Job, str]:
    """Compares a task's schemas, partitions and partitioner sample with earlier tasks'."""
    for file in done.files if job.stage.folder is not None else ():
        if file.schema not in (b"", NO_ROWS, job.schema):
            # They may also differ from the parts of the table that they join.
            differ = bool(job.schema or (job.stage.output and job.stage.output.replaces))
            job = replace(job, schema=job.schema or file.schema, parts_differ=differ)
    if job.stage.folder is not None and job.stage.output and job.stage.output.writing.partition_by:
        try:
            job = _add_partitions(job, done)
        except DataError as error:
            return job, str(error)
    if done.key_kinds:
        job = replace(job, key_kinds=merged_kinds(job.key_kinds, done.key_kinds))
    if done.columns:
        job = replace(job, columns=merged_columns(job.columns, done.columns))
    if not done.partition_sample:
        return job, ""
    sample = dict(job.partition_sample)
    for digest, key, part in done.partition_sample:
        if sample.setdefault(digest, part) != part:
            return job, (
                f"The partitioner sent the key {key} to part {sample[digest]} in one map and to "
                f"part {part} in another, which would split its group. It must depend on the key "
                "alone, and `hash()` differs between processes: "
                "use `zlib.crc32(repr(key).encode())`."
            )
    if len(sample) > 2 * _SAMPLED_KEYS_MAX:  # Maps sample the keys with the least digests.
        sample = dict(sorted(sample.items())[:_SAMPLED_KEYS_MAX])
    return replace(job, partition_sample=sample), ""


def _claim_files(job: Job, task: str, paths: tuple[str, ...]) -> tuple[Job, str]:
    """Tasks that use one scratch file may each have read what another wrote."""
    for path in paths:
        if job.truncated.get(path, task) != task:
            return job, (
                f"Two tasks of `{job.stage.name}` each overwrote {path} in the working folder, "
                "which they share. For a scratch file, use `tempfile`, or give the action "
                "`files=[]` so that each task has a folder of its own."
            )
    if len(job.truncated) < _CLAIMED_FILES_MAX:
        job = replace(job, truncated=job.truncated | dict.fromkeys(paths, task))
    return job, ""


def _record_failure(job: Job, event: TaskCompleted) -> tuple[Job, list[Effect], str]:
    assert event.failure
    failure, name = event.failure, name_of(event.task)
    is_one_machine = job.settings.policy.nodes == 1 and not job.settings.job.cluster.is_on_dask
    where = "" if is_one_machine or not failure.nodes else f" on {', '.join(failure.nodes)}"
    if name.kind == "s":
        is_placed = where and failure.scope != "job"  # A mistake in the job is no node's doing.
        return job, [], f"The setup task failed{where}.\n" * bool(is_placed) + failure.reason
    kind = KIND_NAMES[name.kind]
    failures = event.counters.get(f"NUM_FAILED_{kind.upper()}S", 0)
    times = f" {failures} times" if failures > 1 else ""
    reason = f"The {kind} task {name} failed{times}{where}.\n{failure.reason}"
    # Reduces may already hold the earlier output of a map that is being rerun.
    if failure.scope == "job" or event.rerun or job.stage.role != "step":
        return job, [], reason
    effects: list[Effect] = []
    job = _count_task(job, name.kind, effects, failed=1)
    counts = job.maps if name.kind == "m" else job.reduces
    percent = job.settings.job.limits.failed_tasks_percent
    if counts.failed * 100 > percent * counts.total:
        setting = terms.setting("limits", "failed_tasks_percent")
        limit = f"{counts.failed} of {counts.total} {kind}s failed, over {setting}."
        return job, [], f"{limit}\n{reason}" if percent else reason
    what = f"partition {name.number}"
    if name.kind == "m" and job.plan:
        what = job.plan.splits[name.number].describe()
        if job.reduces.total:  # The reduces must not wait for this map.
            nothing = MapOutput(name.number, attempt_id(event.task, 0), "", b"", 0)
            effects.append(MapCompleted(nothing, job.maps.total))
    omissions = (*job.omissions, Omission(event.task, (), what, failure.reason))
    counters = add_counters(job.counters, {"job": {"TASKS_GIVEN_UP": 1}})
    return replace(job, omissions=omissions, counters=counters), effects, ""


def _count_task(job: Job, kind: Kind, effects: list[Effect], failed: int = 0) -> Job:
    old = job.maps if kind == "m" else job.reduces
    new = TaskCounts(old.total, old.started, old.completed + 1, old.failed + failed)
    if kind == "r":
        return replace(job, reduces=new)
    percent = 100 * new.completed // new.total
    if job.settings.slow_start < 1 and percent != 100 * old.completed // old.total:
        effects.append(MapsProgressed(job.stage.number, percent))
    return replace(job, maps=new)


def _start(job: Job, kind: Kind, number: int) -> Effect:
    assert job.plan
    settings, task = job.settings, _task(job, kind, number)
    work = MapWork(job.plan.splits[number]) if kind == "m" else ReduceWork()
    hosts = settings.replicas(work.split) if isinstance(work, MapWork) else ()
    hosts = settings.hosts[:1] if job.policy.uber else hosts
    policy = job.policy
    if kind == "m" and job.plan.keeps_workers:
        policy = replace(policy, reuse_processes=True)
    elif kind == "r" and (policy.allowance or policy.gpus or policy.grace_s):
        # A dataset's verbs that ask for GPUs run in maps, but a step's reducer may use them too.
        share = 0 if job.stage.pipeline else policy.gpus
        policy = replace(policy, allowance=None, gpus=share, grace_s=0.0)
    spec = TaskSpec(work, job.context, policy, hosts, job.stage.folder)
    finished = job.recovered.tasks.get((kind, number)) if job.recovered else None
    return RecoverTask(task, spec, finished) if finished else ScheduleTask(task, spec)


def _policy(job: Job) -> TaskPolicy:
    policy = replace(job.settings.policy, gpus=gpus.share_of(job.stage.gpus))
    pipeline = job.stage.pipeline
    has_code = pipeline and (pipeline.classes or calls_functions(pipeline))
    if job.settings.plain_pool and not has_code:
        policy = replace(policy, pool=job.settings.plain_pool, reuse_processes=False)
    elif policy.pool and job.settings.pool_per_stage:
        policy = replace(policy, pool=f"{policy.pool} {job.stage.number}")
    # A library may read variables as it is imported, so each `env` has a pool of its own.
    env = sorted(job.stage.env.items())
    if policy.pool and job.stage.cache:  # No package there may hold what it has read unwatched.
        policy = replace(policy, pool=f"{policy.pool} cached")
    return replace(policy, pool=f"{policy.pool} {env!a}") if policy.pool and env else policy


def _slots(job: Job) -> int:
    slots = job.settings.slots // job.stage.cores
    if share := gpus.share_of(job.stage.gpus):
        slots = min(slots, sum(gpus.how_many_fit(share, each) for each in job.settings.gpus))
    return max(1, slots)


def _task(job: Job, kind: Kind, number: int) -> str:
    return task_id(job.settings.job_id, job.stage.number, kind, number)


def _context(job: Job, plan: StagePlan | None) -> bytes:
    settings = job.settings
    return encode_context(settings.job_id, job.stage, settings.job, settings.staging, plan)
