"""Random jobs. They are small, since a race needs few tasks and its trace stays short."""

from functools import cache
from random import Random
from typing import Any

from msgspec.structs import replace

from howdah.cluster.messages import Resource
from howdah.config.compiling import compile_stages
from howdah.graph.ids import TaskName
from howdah.graph.protocol import NO_ROWS
from howdah.graph.spec import Cluster, JobSpec, Limits, Scheduler
from howdah.graph.stage import Stage, WriteOptions, file_inputs
from howdah.tools.simulation.changes import CHANGES, with_content
from howdah.tools.simulation.output_checks import OUTPUT
from howdah.tools.simulation.program import NARROW, WIDE
from howdah.tools.simulation.shape import GIB, JobShape, StageShape, whole_file

# Each as a config's [[step]] tables. `x` and `y` are named inputs.
_GRAPHS: dict[str, list[dict[str, Any]]] = {
    "one step": [{"input": "x"}],
    "two inputs": [{"input": ["x", "y"]}],
    "chain": [{"input": "x"}, {}],
    "long chain": [{"input": "x"}, {}, {}],
    "diamond": [
        {"name": "top", "input": "x"},
        {"name": "left", "input": "top"},
        {"name": "right", "input": "top"},
        {"input": ["left", "right"]},
    ],
    "join": [{"name": "left", "input": "x"}, {"input": ["left", "y"]}],
    "side by side": [{"input": "x", "output": "left"}, {"input": "y", "output": "right/deep"}],
    "two outputs": [
        {"name": "top", "input": "x"},
        {"input": "top", "output": "left"},
        {"input": "top", "output": "right"},
    ],
    "read and published": [{"input": "x", "output": "clean"}, {"output": "totals"}],
}
_WEIGHTS = {"one step": 14, "chain": 2, "long chain": 0.5, "side by side": 4}
_SCHEMAS = [(NARROW, WIDE), (NARROW, NO_ROWS, WIDE), (NO_ROWS, WIDE), (NO_ROWS,)]


@cache
def stages_of(graph: str) -> tuple[Stage, ...]:
    tables = [table | {"mapper": "cat"} for table in _GRAPHS[graph]]
    wanted = [table.get("input", []) for table in tables]
    read = {name for each in wanted for name in ([each] if isinstance(each, str) else each)}
    inputs = {name: {"path": (f"/{name}",), "format": "text"} for name in "xy" if name in read}
    return compile_stages({}, inputs, tables, OUTPUT)


def random_shape(random: Random) -> JobShape:
    pick = random.choice

    def chance(probability: float) -> bool:
        return random.random() < probability

    (graph,) = random.choices(list(_GRAPHS), [_WEIGHTS.get(name, 1) for name in _GRAPHS])
    stages = _random_stages(random, stages_of(graph))
    first_maps = [
        TaskName(each.stage.number, "m", random.randrange(len(each.splits)))
        for each in stages
        if each.splits
    ]
    crashing = tuple(first_maps[-1:]) if chance(0.06) else ()
    bad = tuple(first_maps) if chance(0.08 * len(first_maps)) else ()
    steps = sum(each.stage.role == "step" for each in stages)
    failing_task = TaskName(random.randrange(steps), pick(["m", "m", "r", "s"]), 0)
    limits = Limits(
        max_attempts=pick([2, 4] if crashing else [1, 2, 4]),
        timeout=pick([2.0, 4.0]),
        memory=8 * GIB if chance(0.01) else pick([None, None, GIB, 3 * GIB]),
        bad_records=pick([1, 2, 2]) if bad or crashing else pick([0, 0, 1]),
        failed_tasks_percent=pick([0, 0, 50, 100]),
    )
    scheduler = Scheduler(
        speculation=chance(0.6),
        slow_start=pick([0.0, 0.05, 0.5, 1.0]),
        uber=chance(0.08),
        reuse_processes=chance(0.2),
    )
    cluster = Cluster(nodes=pick([1, 1, 1, 2, 2, 2, 3, 4]), racks=pick([1, 2]), node_timeout=4.0)
    shape = JobShape(
        spec=JobSpec(
            name="simulated",
            output=OUTPUT,
            stages=(),
            limits=limits,
            scheduler=scheduler,
            cluster=cluster,
        ),
        machine=Resource(cluster.nodes * pick([1, 1, 2, 3]), 4 * GIB),
        stages=stages,
        jitter_s=pick([0.0002, 0.005, 0.1]),
        is_mrjob=graph.endswith("chain") and chance(0.5),
        side_files=chance(0.2),
        part_schemas=pick(_SCHEMAS) if chance(0.25) else (b"",),
        bad_record_in=bad,
        crashing_record_in=crashing,
        failing_task=failing_task if chance(0.06) else None,
        earlier_result=chance(0.3),
        is_mount=chance(0.15),
        can_exchange=chance(0.5),
        can_rename=chance(0.88),
    )
    if shape.in_bucket:
        shape = replace(shape, is_hierarchical=chance(0.4))
    if not chance(0.15):
        return shape
    stages = tuple(replace(s, splits=tuple(with_content(x, 0) for x in s.splits)) for s in stages)
    return replace(shape, stages=stages, changes=tuple(random.choices(CHANGES, k=pick([1, 2, 3]))))


def with_extras(shape: JobShape, random: Random) -> JobShape:
    """Adds the features that have no bearing on which faults a job gets."""
    if random.random() < 0.2:
        shape = _with_gpus(shape, random)
    shape = _with_layout(shape, random)
    if random.random() < 0.3:
        shape = replace(shape, direct_bytes=0)
    return _with_call_caches(shape) if random.random() < 0.1 else shape


def _with_gpus(shape: JobShape, random: Random) -> JobShape:
    """Now and then a stage asks for more than a node has."""
    cluster = replace(shape.spec.cluster, gpus=random.choice([1, 2, 2, 2, 3]))
    shares = random.choices([0, 1 / 3, 0.5, 0.6, 1, 2], [2, 1, 2, 2, 4, 1], k=len(shape.stages))
    stages = (
        replace(each, stage=replace(each.stage, gpus=share)) if each.stage.role == "step" else each
        for each, share in zip(shape.stages, shares, strict=True)
    )
    return replace(shape, spec=replace(shape.spec, cluster=cluster), stages=tuple(stages))


def _with_call_caches(shape: JobShape) -> JobShape:
    """When such a job fails, its maps get time to store the results of their calls."""
    stages = (
        replace(each, stage=replace(each.stage, cache="/calls"))
        if each.stage.role == "step"
        else each
        for each in shape.stages
    )
    return replace(shape, stages=tuple(stages))


def _with_layout(shape: JobShape, random: Random) -> JobShape:
    """Some jobs write partitions, replace those of a table, or have their files assembled."""
    if random.random() < 0.15:
        shape = replace(shape, is_spooled=True, part_schemas=(b"",))
    if random.random() > (0.4 if shape.changes else 0.2):
        return shape
    writing = WriteOptions(partition_by=("k",))
    if not shape.changes:
        writing = replace(writing, replace=random.choice(["partitions", {"k": ("8",)}]))
        shape = replace(shape, earlier_result=random.random() < 0.8)
    schemas = tuple(schema for schema in shape.part_schemas if schema != NO_ROWS)
    return replace(shape.with_writing(writing), part_schemas=schemas or (b"",))


def _random_stages(random: Random, stages: tuple[Stage, ...]) -> tuple[StageShape, ...]:
    sizes = {}  # Of each input's files.
    for name in file_inputs(stages):
        (count,) = random.choices([0, 1, 2, 3, 4, 9], [2, 16, 32, 32, 15, 3])
        sizes[name] = [random.choice([2, 2, 3, 8]) << 20 for _ in range(count)]
    return tuple(
        StageShape(
            stage,
            splits=tuple(
                whole_file(f"/{source.name}/{n}".encode(), size, index)
                for index, source in enumerate(stage.inputs)
                if source.stage is None
                for n, size in enumerate(sizes[source.name])
            ),
            split_size=8 << 20,
            reducers=random.choice([0, 1, 1, 2]) if stage.role == "step" else 0,
        )
        for stage in stages
    )
