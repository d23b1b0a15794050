"""The cluster and the job of a simulated run."""

from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from howdah.actors.locations import DIRECT_BYTES
from howdah.cluster.messages import NodeSpec, Resource
from howdah.graph.ids import TaskName
from howdah.graph.plan import InputFile, Piece, Split
from howdah.graph.protocol import Code
from howdah.graph.records import InputFiles
from howdah.graph.spec import JobSpec
from howdah.graph.stage import Stage, WriteOptions, file_inputs
from howdah.master.settings import node_specs
from howdah.runtime.units import counted

BYTES_PER_S = 20_000_000  # Through one core.
GIB = 1 << 30


class StageShape(Struct, frozen=True):
    stage: Stage
    splits: tuple[Split, ...]  # Of the files that it reads. Each of its other maps reads one part.
    split_size: int
    reducers: int


class JobShape(Struct, frozen=True, kw_only=True, dict=True):
    spec: JobSpec  # Its settings. The graph is in `stages`.
    machine: Resource  # Fills in the size of a node, where the settings do not give it.
    stages: tuple[StageShape, ...]
    bytes_per_s: float = BYTES_PER_S
    heartbeat_s: float = 1.0
    jitter_s: float = 0.0002  # The longest that a message is on its way.
    direct_bytes: int = DIRECT_BYTES  # At 0, even a small job's nodes keep its map locations.

    # What the job's own code does, with or without faults.
    is_mrjob: bool = False  # The stages are a chain, and each plan reveals only the next one.
    side_files: bool = False
    part_schemas: tuple[bytes, ...] = (b"",)  # An output's parts have each in turn.
    bad_record_in: tuple[TaskName, ...] = ()
    crashing_record_in: tuple[TaskName, ...] = ()  # Maps with a record that kills the process.
    failing_task: TaskName | None = None  # Every attempt at it raises.
    is_spooled: bool = False  # An added stage makes each output's files, one of each spool.
    day: int = 0  # With `replace`, the job of another day writes other partitions.

    # With changes the job is incremental, and runs once more after each.
    changes: tuple[str, ...] = ()
    edits: tuple[int, ...] = ()  # The stages whose code has been edited so far.

    # Where its output goes.
    earlier_result: bool = False
    is_mount: bool = False
    can_exchange: bool = True
    can_rename: bool = True  # False for a folder in the lower layer of an overlay file system.
    is_hierarchical: bool = False  # If it is a bucket: whether it has real folders, as Azure's may.

    @property
    def in_bucket(self) -> bool:
        """A bucket is a store with no rename at all."""
        return not (self.can_rename or self.can_exchange)

    @property
    def writing(self) -> WriteOptions:
        """How the job writes. All of its outputs have the same options."""
        return next(each.stage.output.writing for each in self.stages if each.stage.output)

    def with_writing(self, writing: WriteOptions) -> "JobShape":
        def changed(stage: Stage) -> Stage:
            return replace(stage, output=stage.output and replace(stage.output, writing=writing))

        return replace(self, stages=tuple(replace(s, stage=changed(s.stage)) for s in self.stages))

    @property
    def job(self) -> JobSpec:
        """The job as the master is given it."""
        stages = tuple(each.stage for each in self.stages)
        if self.is_mrjob:
            stages = (replace(stages[0], output=stages[-1].output),)
        return replace(self.spec, stages=stages)

    @property
    def inputs(self) -> InputFiles:
        names = file_inputs(tuple(each.stage for each in self.stages))
        files: dict[str, dict[InputFile, None]] = {name: {} for name in names}
        for each in self.stages:
            for split in each.splits:
                name = each.stage.inputs[split.input].name
                files[name].update((piece.file, None) for piece in split.pieces)
        return {name: tuple(found) for name, found in files.items()}

    @property
    def nodes(self) -> list[NodeSpec]:
        return node_specs(self.spec.cluster, self.machine)

    @cached_property
    def sizes(self) -> list[int]:
        """The bytes that each stage reads: each passes on as much as it got."""
        sizes: list[int] = []
        for each in self.stages:
            upstream = sum(sizes[number] for number in each.stage.upstream)
            sizes.append(upstream + sum(split.size for split in each.splits))
        return sizes

    @cached_property
    def maps(self) -> list[int]:
        """How many maps each stage has, if no task is given up."""
        maps: list[int] = []
        for each in self.stages:
            parts = sum(self.reducers(number) or maps[number] for number in each.stage.upstream)
            maps.append(parts + len(each.splits))
        return maps

    def code_of(self, step: int) -> Code:
        script = 0 if self.is_mrjob else step
        return {b"/step%d.py" % script: str(self.edits.count(script))}

    @property
    def uses_task_numbers(self) -> bool:
        """Whether a map's result depends on its number, and not only on what it reads."""
        by_number = self.side_files or self.bad_record_in or self.crashing_record_in
        return bool(by_number or len(self.part_schemas) > 1 or not self.changes)

    def is_added(self, step: int) -> bool:
        """Whether the workflow added this stage at run time, to reconcile or assemble parts."""
        return step >= len(self.stages)

    def reducers(self, step: int) -> int:
        return 0 if self.is_added(step) else self.stages[step].reducers

    def schema_of(self, task: TaskName) -> bytes:
        """The schema of the task's part."""
        schemas = self.part_schemas if self.stages[task.step].stage.output else (b"",)
        return schemas[task.number % len(schemas)]

    @property
    def longest_task_s(self) -> float:
        sizes = [split.size for each in self.stages for split in each.splits]
        for each, size, maps in zip(self.stages, self.sizes, self.maps, strict=True):
            sizes += [size // tasks for tasks in (maps, each.reducers) if tasks]
        return max(sizes, default=0) / self.bytes_per_s

    @property
    def tasks(self) -> int:
        """How many tasks the job has, counting setup tasks but not those of added stages."""
        return sum(self.maps) + sum(1 + each.reducers for each in self.stages)

    @property
    def may_fail(self) -> bool:
        """Whether the job can fail although no fault strikes."""
        limits, bad = self.spec.limits, len(self.bad_record_in) + len(self.crashing_record_in)
        failing_task = self.failing_task and (
            self.failing_task.kind == "s" or limits.failed_tasks_percent < 100
        )
        too_large = (limits.memory or 0) > (self.spec.cluster.memory or self.machine.memory)
        too_large |= self.job.most_gpus > (self.spec.cluster.gpus or 0)
        return bool(failing_task) or too_large or bad > limits.bad_records

    def describe(self) -> str:
        def tasks_of(number: int, each: StageShape) -> str:
            upstream = each.stage.upstream
            is_chained = upstream == ([number - 1] if number else [])
            reads = " and ".join(str(other + 1) for other in upstream) or "the input"
            tasks = f"{counted(self.maps[number], 'map')}, reducers = {each.reducers}"
            return tasks if is_chained else f"{tasks} (stage {number + 1}, after {reads})"

        return "; ".join(tasks_of(*each) for each in enumerate(self.stages))


def whole_file(path: bytes, size: int, source: int = 0) -> Split:
    return Split((Piece(InputFile(path, size, 0, 0), 0, size),), source)
