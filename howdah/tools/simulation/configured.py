"""The shape of a user's own job, found without running any of its code."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from howdah.cluster import gpus
from howdah.cluster.machine_size import MachineSize
from howdah.formats.splits import cut_splits
from howdah.functions.kinds import PARAMETERS
from howdah.graph.errors import UsageError
from howdah.graph.operators import Exchange, Function
from howdah.graph.plan import InputFile, Piece, Split
from howdah.graph.records import InputFiles, JobRecord
from howdah.graph.spec import JobSpec
from howdah.graph.stage import Stage, WriteOptions, file_inputs
from howdah.hadoop.command_step import reducers_of
from howdah.master.preparation import list_job_inputs
from howdah.master.settings import check_gpus, heartbeat_s, node_specs, resolve_settings
from howdah.plan.steps import plan_step
from howdah.tools.simulation.shape import JobShape, StageShape
from howdah.worker.splits import sizing

NODES_MAX, TASKS_MAX = 100_000, 1_000_000
_NODES_AT_FULL_RATE = 100
_BEATS_MIN, _BEATS_OF_ALL_NODES = 50, 20_000


def has_input(spec: JobSpec) -> bool:
    with suppress(UsageError):
        return any(list_job_inputs(spec).values())
    return False


def shape_of(spec: JobSpec, input_size: int | None, bytes_per_s: float) -> JobShape:
    """With `input_size`, each input is taken to be one file, with an equal share of that size."""
    if spec.cluster.nodes > NODES_MAX:
        raise UsageError(f"[cluster] nodes is over {NODES_MAX:,}, the most that can be simulated.")
    if spec.most_gpus and spec.cluster.gpus is None:
        spec = replace(spec, cluster=replace(spec.cluster, gpus=len(gpus.offered(None))))
    machine = MachineSize().size
    nodes = node_specs(spec.cluster, machine)
    check_gpus(spec, nodes)
    slots = resolve_settings(spec, JobRecord("", 0, {}, ()), nodes, "").slots
    inputs = list_job_inputs(spec) if input_size is None else _assumed_inputs(spec, input_size)
    stages: list[StageShape] = []
    sizes: list[int] = []
    for stage in spec.stages:
        sources = {n: each for n, each in enumerate(stage.inputs) if each.stage is None}
        in_files = sum(sizing.input_size(inputs[each.name]) for each in sources.values())
        sizes.append(size := in_files + sum(sizes[number] for number in stage.upstream))
        reducers, combining = _reducers(stage, size, slots), _combines(stage)
        split_size = stage.split_size or sizing.choose_split_size(size, slots, reducers, combining)
        _check_tasks(in_files // split_size)  # Before they are cut, which takes time and memory.
        may_give_up, splits = bool(spec.limits.failed_tasks_percent), list[Split]()
        for index, source in sources.items():
            files = inputs[source.name]
            if input_size is None:
                cut = cut_splits(files, source, split_size, stage.files_per_task, may_give_up)
            else:
                cut = _cut(files[0], split_size)
            splits += (Split(split.pieces, index) for split in cut)
        stages.append(StageShape(stage, tuple(splits), split_size, reducers))
    shape = JobShape(spec=spec, machine=machine, stages=tuple(stages), bytes_per_s=bytes_per_s)
    _check_tasks(shape.tasks)
    # Simulated rows have none of the job's columns, so they cannot be partitioned by them.
    return _with_heartbeat(shape.with_writing(WriteOptions()), slots)


def _assumed_inputs(spec: JobSpec, size: int) -> InputFiles:
    names = file_inputs(spec.stages)
    share = -(-size // len(names))
    return {name: (InputFile(b"/input%d" % n, share, 0, 0),) for n, name in enumerate(names)}


def _check_tasks(tasks: int) -> None:
    if tasks > TASKS_MAX:
        raise UsageError(
            f"That is over {TASKS_MAX:,} tasks, the most that can be simulated. Raise split_size."
        )


def _with_heartbeat(shape: JobShape, slots: int) -> JobShape:
    """Spaces out heartbeats in a large or long run, where they would outnumber all else."""
    spec, nodes = shape.spec, shape.spec.cluster.nodes
    phase_s = max(max(shape.sizes) / shape.bytes_per_s / slots, shape.longest_task_s)
    beats = max(_BEATS_MIN, _BEATS_OF_ALL_NODES // nodes)
    interval_s = max(
        heartbeat_s(spec) * max(1.0, min(nodes / _NODES_AT_FULL_RATE, 10.0)),
        2 * len(shape.stages) * phase_s / beats,
    )
    cluster = replace(spec.cluster, node_timeout=max(spec.cluster.node_timeout, 4 * interval_s))
    return replace(shape, spec=replace(spec, cluster=cluster), heartbeat_s=interval_s)


def _cut(file: InputFile, split_size: int) -> tuple[Split, ...]:
    size = file.size
    starts = range(0, size, split_size)
    return tuple(Split((Piece(file, start, min(size, start + split_size)),)) for start in starts)


def _reducers(stage: Stage, size: int, slots: int) -> int:
    if stage.step.has_commands:
        wanted = reducers_of(stage)
    else:
        exchange = _exchange_of(stage)
        wanted = 0 if exchange is None else stage.reducers
        wanted = 1 if wanted is None and getattr(exchange, "by", None) == () else wanted
    return sizing.choose_reducers(size, slots, _combines(stage)) if wanted is None else wanted


def _combines(stage: Stage) -> bool:
    if stage.step.has_commands:
        return stage.step.combiner is not None
    return stage.aggregates or bool(getattr(_exchange_of(stage), "combiner", None))


def _exchange_of(stage: Stage) -> Exchange | None:
    """The script is never run, so its text is searched for the functions that it defines."""
    try:
        source = Path(stage.step.script).read_text(errors="replace") if stage.step.script else ""
    except OSError as error:
        raise UsageError(f"Cannot read the script {stage.step.script}: {error.strerror}.") from None
    names = (
        n for n in PARAMETERS if re.search(rf"(def|import) .*\b{n}\b *[(,\n]|\b{n} *=", source)
    )
    return plan_step(stage, {name: Function(name) for name in names}).exchange
