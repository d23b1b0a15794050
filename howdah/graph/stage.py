"""A stage: one map, shuffle and reduce, described completely by itself. `None` lets Howdah choose.

Every front end compiles to a tuple of stages, in which a stage reads only files and earlier stages.
"""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from howdah.graph.expressions import Expression
from howdah.graph.operators import Aggregate, BatchFormat, Pipeline, ordering_columns

STAGES_MAX = 1000
REDUCERS_MAX = 100_000

Positive = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0)]

InputFormat = Literal[
    "text", "bytes", "key-value", "csv", "jsonl", "parquet", "path", "binary", "tar"
]
OutputFormat = Literal["text", "jsonl", "csv", "parquet"]
Compression = Literal["gzip", "zstd", "bz2", "xz", "deflate"]
Role = Literal["step", "write", "reconcile", "assemble"]

CSV_SETTINGS = ("skip_last_rows", "header", "quote", "escape")
TEXT_SETTINGS = ("encoding", "delimiter", "skip_rows", *CSV_SETTINGS)
COLUMN_SETTINGS = ("select", "types", "null", "decimal_mark", "optional")


class ReadOptions(Struct, frozen=True, kw_only=True):
    """How files become records."""

    format: InputFormat = "text"
    """`text`, `bytes`, `key-value`, `csv`, `jsonl`, `parquet`, `path`, `binary` or `tar`. A dataset
    and a named input go by the files' extension."""
    encoding: str = "utf-8"
    """Of text, CSV and JSON Lines."""
    delimiter: str | None = None
    """Found from the header for `csv`, and a tab for `key-value`."""
    # Where one of these is None, a CSV file that leaves it in doubt is refused.
    skip_rows: Count | None = None
    """Lines to pass over at the top of each file."""
    skip_last_rows: Count | None = None
    """CSV rows to pass over at the end of each file, not counting empty ones."""
    header: bool | tuple[str, ...] | None = None
    """`false` names the columns `f0`, `f1` and so on. A list names those of files with no
    header."""
    quote: bool | None = None
    """With `false`, `"` is an ordinary character in CSV."""
    escape: str | None = None
    """A backslash, if that makes the quote, delimiter, line end or backslash after it ordinary."""
    # For the formats whose records are rows.
    select: tuple[str, ...] | None = None
    """The columns to keep, in this order."""
    types: dict[str, str] | None = None
    """Columns' types, such as `{ delay = "int" }`. Other CSV columns are text."""
    null: tuple[str, ...] | None = None
    """Texts that become `None` in any column, such as `["NA"]`."""
    decimal_mark: Literal[".", ","] | None = None
    """`","` or `"."`, which settles numbers such as `1,234`. For CSV it is found from the first
    rows."""
    hive: bool = True
    """Whether folders named `key=value` add columns."""
    optional: tuple[str, ...] = ()
    """Columns that some or all files lack. They are `None` there."""
    allow_empty: bool = False
    """Whether a path or glob may lead to no files."""


class WriteOptions(Struct, frozen=True, kw_only=True):
    """How results become files."""

    output_format: OutputFormat = "text"
    """`text`, `jsonl`, `csv` or `parquet`."""
    compression: Compression | None = None
    """`gzip`, `zstd`, `bz2`, `xz` or `deflate`. Parquet takes the first two, and is otherwise
    Snappy."""
    columns: tuple[str, ...] | dict[str, str] | None = None
    """The columns' names in order, or a table of names and types."""
    escape_formulas: bool = True
    """Whether CSV cells that a spreadsheet would run get a `'` before them."""
    partition_by: tuple[str, ...] = ()
    """Columns whose values name folders, as in `year=2013/`."""
    rows_per_file: Positive | None = None
    """Files have exactly this many rows, in order, but for the last of each partition."""
    replace: Literal["partitions"] | dict[str, tuple[str, ...]] | None = None
    """`"partitions"` replaces only the partitions that the job has rows for. `{ day = [2024-01-31]
    }` also empties those."""
    takes_any: bool = False  # No setting: a dataset writes numbers, tuples and dataclasses too.


class Input(Struct, frozen=True, kw_only=True):
    """Files with their format, or what an earlier stage yielded."""

    name: str = ""  # `task.input_name`. The job's own input and an unnamed step have none.
    paths: tuple[str, ...] = ()  # Files, folders and globs.
    reading: ReadOptions = ReadOptions()
    has_unknown_format: bool = False  # It had no files to tell by, so it can read none.
    stage: int | None = None
    rejects: int = 0  # Not that stage's results, but what its verb with this tag set aside.
    limit: Positive | None = None  # Only its first records are read, by path and position.
    where: Expression | None = None  # Files and row groups that cannot meet it are not read.
    is_stored: bool = False  # `paths` hold a dataset's stored results, and `reading` is unused.
    stored_digest: str = ""  # Of those, if they are few. A resume knows them by it.
    stored_types: bytes = b""  # The Arrow schema that the columns of those results came with.
    untyped: tuple[str, ...] = ()  # The CSV columns behind those results that `types` did not name.

    # A join's side is broadcast if it is small, which is known only once it has been made. So the
    # graph holds both ways to join, and these say which inputs are read.
    is_side: bool = False  # It gets no maps of its own.
    sides: tuple[str, ...] = ()  # The side inputs that its maps load.
    is_held: bool = False  # If it is small enough to broadcast, its stage has no tasks.
    unless: tuple[
        str, ...
    ] = ()  # It is not read if the stage behind one of these inputs had tasks.

    @property
    def is_file(self) -> bool:
        """Whether it is files of the user's, and not results."""
        return self.stage is None and not self.is_stored


class Checkpoint(Struct, frozen=True, kw_only=True):
    """What a later program needs to read the results that `persist` has put in a folder."""

    version: int = 1  # Of this, and of the frames in its parts.
    classes: tuple[str, ...] = ()  # Those that its records may have, and that no module holds.
    types: bytes = b""  # As `Input.stored_types`.
    untyped: tuple[str, ...] = ()
    draws: tuple[str, ...] = ()  # As `Source.draws`.


class Output(Struct, frozen=True, kw_only=True):
    folder: str = ""  # Relative to the job's output.
    writing: WriteOptions = WriteOptions()
    # The files that the results come from, through any number of stages. Columns keep their types.
    sources: tuple[Input, ...] = ()
    is_stored: bool = False  # Results are kept as they are between stages, and `writing` is unused.
    checkpoint: Checkpoint | None = None  # If they are stored for later programs.
    lineage: str = ""  # With `replace`: a digest of a dataset's verbs, however they were planned.

    @property
    def replaces(self) -> bool:
        """Whether it keeps the partitions that it has no rows for."""
        return bool(self.writing.replace and self.writing.partition_by)


class Step(Struct, frozen=True, kw_only=True):
    """A config's code and what it asks of it. The master never loads that, so cannot plan it."""

    # A script, or commands, or (from Python) a packed dict of functions.
    script: str | None = None
    """A file of Python functions, or an MRJob."""
    script_step: int = 0  # Which of an MRJob's steps this is.
    earlier_scripts: tuple[str, ...] = ()  # They may define the classes of the records it reads.
    mapper: str | None = None
    """A command, in place of a script."""
    combiner: str | None = None
    """A command."""
    reducer: str | None = None
    """A command."""
    functions: bytes | None = None
    skips_combiner: bool = False  # `stress` sets this, to see what a combiner changes.
    args: tuple[str, ...] = ()
    """An MRJob's own options."""
    hadoop: dict[str, str] = {}
    """Hadoop's properties, for commands."""
    archives: tuple[str, ...] = ()
    """Archives to unpack in the working folder of each command."""

    sort: Literal["partition", "total"] = "partition"
    """With `"total"`, the parts in order are one sorted whole. The mapper is also run on a sample,
    to choose the ranges."""
    sort_values: bool = False
    """Whether each key's values arrive sorted, as keys would be."""
    batch_format: BatchFormat = "list"
    """What `map_batch` gets: `list`, `arrow`, `pandas` or `numpy`."""
    batch_size: Positive | None = None
    """The most records in a batch. By default 1,024 for lists, and about 4 MB otherwise."""
    group_by: tuple[str, ...] | None = None
    """The map gives rows, which are shuffled by these columns."""
    retry_on: tuple[str, ...] = ()
    """Exception classes, or a function of the exception. Other errors are not retried. A config
    gives their names in the script."""
    aggregate: str | dict[str, str] | None = None
    """Totals in place of a combiner and reducer: `"sum"` for pairs, or `{ top = "max(cents)" }` for
    rows."""

    @property
    def has_commands(self) -> bool:
        return (self.mapper, self.combiner, self.reducer) != (None, None, None)


class Stage(Struct, frozen=True, kw_only=True):
    number: int = 0  # From 0. Task ids hold it.
    name: str = ""  # Its step's, for the user.
    # A step is one stage, and may be followed by helper stages that run no code of the user's:
    # `write` publishes a result that other steps read too, `reconcile` makes parts agree, and
    # `assemble` makes files of spools.
    role: Role = "step"
    inputs: tuple[Input, ...] = (Input(),)
    output: Output | None = None  # None if later stages read its results.
    # These two stand in for parts of `output`, in a stage that has none.
    sources: tuple[Input, ...] = ()  # As `Output.sources`, if it `compares_values`.
    published_as: WriteOptions | None = None  # How a `write` stage publishes its results.

    # A dataset's operators. Without them, the stage's come from `step`, once its code is loaded.
    pipeline: Pipeline | None = None
    step: Step = Step()
    values_file: str = ""  # Holds the large values that the job's functions captured.

    params: dict[str, Any] = {}
    """Values for `task.params`."""
    files: tuple[str, ...] = ()
    """Files or folders that are copied into each attempt's own working folder."""
    working_folder: str | None = None  # Shared by its attempts. Otherwise each has its own.
    is_temporary: bool = False  # No later run can reuse its results, so its reads are not recorded.
    depends_on: tuple[str, ...] | None = None
    """Files, folders or URLs that the code reads unseen. A change to one redoes the step."""
    env: dict[str, str] = {}
    """Environment variables, set before the code is imported."""

    split_size: Positive | None = None
    """The input of one map. By default it follows the input's size and the cores, up to 64 MiB, or
    128 MiB with a combiner."""
    files_per_task: Positive | None = None
    """The most files in one map. With it, a file within `split_size` stays whole."""
    records_per_task: Positive | None = None
    """The most records in one map."""
    reducers: Annotated[int, Meta(ge=0, le=REDUCERS_MAX)] | None = None
    """The number of reduces, up to 100,000; 0 is map-only. By default one for each 32 MiB of input,
    or 128 MiB with a combiner, rounded up to fill every core."""

    cores: Positive = 1
    """Cores that each attempt holds, and that OpenMP, BLAS, Arrow and Rayon are told to use."""
    gpus: Annotated[float, Meta(ge=0, le=1024)] = 0.0
    """Devices that each attempt holds: a whole number, or a share of one such as 0.5."""
    concurrency: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    """Calls in flight in the whole step, up to 10,000. By default one for each attempt."""
    rate: Annotated[float, Meta(gt=0)] | None = None
    """Calls started in the whole step, retries included: `"100/s"`, `"500/min"` or `"5/10s"`."""
    retries: Annotated[int, Meta(ge=0, le=100)] | None = None
    """How many more times, up to 100, a call that raises is tried. If this is given, even as 0, a
    call that has used them up fails its task with no further attempt."""
    cache: str | None = None
    """A folder that stores the result of each call, under its arguments."""
    on_change: Literal["keep", "redo"] | None = None
    """Once a cached function has changed: `"keep"` its stored results, or `"redo"` the calls."""
    borrows_cache: bool = False  # For tools that try edited code, whose results are not stored.

    @property
    def is_added(self) -> bool:
        """Whether the workflow added it, on seeing what another stage had written."""
        return self.role in ("reconcile", "assemble")

    @property
    def limits_calls(self) -> bool:
        return bool(self.concurrency or self.rate)

    @property
    def paces_calls(self) -> bool:
        """Whether its settings need a scheduler to start each of the mapper's calls."""
        return bool(
            self.limits_calls or self.retries is not None or self.step.retry_on or self.cache
        )

    @property
    def environment(self) -> object:
        """All that a package may have learnt from the stage as it was imported."""
        return self.env, self.cores, self.gpus

    @property
    def aggregates(self) -> bool:
        exchange = self.pipeline and self.pipeline.exchange
        return self.step.aggregate is not None or isinstance(exchange, Aggregate)

    @property
    def compares_values(self) -> bool:
        """Then it must know which columns began as untyped CSV, in which 9 is greater than 10."""
        return self.aggregates or bool(self.pipeline and ordering_columns(self.pipeline.exchange))

    @property
    def upstream(self) -> list[int]:
        """The stages whose results it reads."""
        return [source.stage for source in self.inputs if source.stage is not None]

    @property
    def inspected_sources(self) -> tuple[Input, ...]:
        """The files whose columns its setup looks up, for Parquet output or to compare values."""
        if self.output is None or self.is_added:
            return self.sources
        is_typed = self.output.writing.output_format == "parquet"
        return self.output.sources if is_typed or self.compares_values else ()

    @property
    def partitioning(self) -> WriteOptions | None:
        """How its results are published, if that is with `partition_by`."""
        writing = self.output.writing if self.output else self.published_as
        return writing if writing and writing.partition_by else None

    @property
    def folder(self) -> str | None:
        """Where its parts are published, or None if they are not."""
        return self.output.folder if self.output and self.role != "reconcile" else None


# No config sets these. The other fields of a stage and its step are settings, under their names.
PLACE_FIELDS = (
    *("number", "name", "role", "inputs", "output", "sources", "published_as", "working_folder"),
    *("pipeline", "step", "script_step", "earlier_scripts", "skips_combiner", "is_temporary"),
    *("values_file", "borrows_cache"),
)
# These say how a stage runs, and have no bearing on its result.
TUNING_FIELDS = (
    *("cores", "gpus", "concurrency", "rate"),
    *("retries", "retry_on", "cache", "on_change"),
)


def with_step(stage: Stage, **changes: Any) -> Stage:
    return replace(stage, step=replace(stage.step, **changes))


def with_values_file(stages: tuple[Stage, ...], path: str) -> tuple[Stage, ...]:
    return tuple(replace(each, values_file=path) for each in stages)


def borrowing_caches(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    return tuple(replace(each, borrows_cache=True) for each in stages)


def for_attempts(stage: Stage) -> Stage:
    """To an attempt, stored results are just what passes between stages."""
    inputs = tuple(replace(each, stage=-1) if each.is_stored else each for each in stage.inputs)
    if stage.output and stage.output.is_stored:
        return replace(stage, inputs=inputs, output=None, sources=stage.inspected_sources)
    return replace(stage, inputs=inputs)


def file_inputs(stages: tuple[Stage, ...]) -> dict[str, Input]:
    """The inputs that are files, by name."""
    return {each.name: each for stage in stages for each in stage.inputs if each.stage is None}


def sources_of(stage: Stage, earlier: Sequence[Stage]) -> tuple[Input, ...]:
    """The files that its records come from, through any number of stages."""
    reached, wanted = [stage], set(stage.upstream)
    for other in reversed(earlier):
        if other.number in wanted:
            reached.append(other)
            wanted.update(other.upstream)
    files = file_inputs(tuple(reversed(reached))).values()
    return tuple(each for each in files if each.stored_types or each.untyped or not each.is_stored)


def with_sources(stage: Stage, earlier: Sequence[Stage]) -> Stage:
    is_needed = stage.compares_values and stage.output is None
    return replace(stage, sources=sources_of(stage, earlier)) if is_needed else stage


def split_off_next_step(stage: Stage) -> tuple[Stage, Stage]:
    """An MRJob's stage, and the stage for its next step, which takes over the output.

    Only the script knows how many steps it has, so the graph grows as each one is planned.
    """
    done = stage.step.script_step + 1
    following = replace(
        stage,
        number=stage.number + 1,
        name=f"{stage.name.removesuffix(f' {done}')} {done + 1}",
        step=replace(stage.step, script_step=done),
        inputs=(Input(stage=stage.number),),
    )
    return replace(stage, output=None), following


def added_stage(role: Role, stage: Stage, graph: Sequence[Stage]) -> Stage:
    """The one that finishes a stage's output. Its number is the same in every run of the graph."""
    earlier = sum(bool(each.output) for each in graph[: stage.number])
    number, source = max(len(graph) + earlier, stage.number + 1), Input(stage=stage.number)
    return Stage(number=number, name=stage.name, role=role, inputs=(source,), output=stage.output)


def source_and_name(path: str) -> tuple[str, str]:
    """One of `files` or `archives`, which may end in `#name`, and its name in a working folder."""
    source, mark, name = path.rpartition("#")
    if mark and not os.path.lexists(path):
        return source, name or os.path.basename(source.rstrip("/"))
    return path, os.path.basename(path.rstrip("/"))
