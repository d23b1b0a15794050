"""What one step runs, whether a config, a command line or an MRJob asked for it."""

import json
import os
import shutil
from typing import Self

import msgspec
from msgspec import Struct

from howdah.graph.errors import UsageError
from howdah.graph.plan import COMMANDS_MARK
from howdah.graph.stage import REDUCERS_MAX, ReadOptions, Stage, Step
from howdah.hadoop import properties as names
from howdah.hadoop.command_line import head_of, named_scripts, neighbours, split_words
from howdah.hadoop.properties import Properties

IDENTITY_MAPPER = "org.apache.hadoop.mapred.lib.IdentityMapper"
_IDENTITY_REDUCER = "org.apache.hadoop.mapred.lib.IdentityReducer"


class Command(Struct, frozen=True):
    words: list[str]
    pre_filter: str = ""  # A shell command that the input passes through first.


class CommandStep(Struct, frozen=True, kw_only=True):
    """The journal stores this in a plan, so a change needs a migration."""

    mapper: Command | None  # None passes records on as they are.
    combiner: Command | None
    reducer: Command | None
    aggregates: bool = False
    keyed_by_offset: bool = False  # Hadoop's identity mapper, whose keys are byte offsets.
    reducers: int | None  # None if Howdah chooses.
    properties: Properties
    environment: dict[str, str]
    code: list[str]  # Files that run from outside the working folder.
    # The rest is for an MRJob.
    verbatim: bool = False  # Lines end at LF only, and one without a separator gains none.
    whole_files: bool = False  # The mapper is given a file's path, not its lines.
    files: list[str] = []
    archives: list[str] = []

    def commands(self) -> dict[str, Command]:
        commands = {"mapper": self.mapper, "combiner": self.combiner, "reducer": self.reducer}
        return {role: each for role, each in commands.items() if each}

    def encode(self) -> bytes:
        # Unlike msgspec's, this JSON holds paths that are not valid text.
        return COMMANDS_MARK + json.dumps(msgspec.to_builtins(self)).encode()

    @classmethod
    def decode(cls, program: bytes) -> Self:
        return msgspec.convert(json.loads(program.removeprefix(COMMANDS_MARK)), cls)


def command_step_of(stage: Stage) -> CommandStep:
    """The step of a stage that names commands. `mrjobs.py` makes those of an MRJob."""
    properties = properties_of(stage)
    if stage.step.script or stage.step.functions or stage.step.args:
        raise UsageError("A step has either commands or a script with its `args`, not both.")
    reducers = reducers_of(stage)
    aggregates = reducers != 0 and (stage.step.reducer or "").lower() == "aggregate"
    mapper = _command(stage.step.mapper)
    combiner = None if reducers == 0 or aggregates else _command(stage.step.combiner)
    reducer = None if reducers == 0 or aggregates else _command(stage.step.reducer)
    commands = [command for command in (mapper, combiner, reducer) if command]
    return CommandStep(
        mapper=mapper,
        combiner=combiner,
        reducer=reducer,
        aggregates=aggregates,
        keyed_by_offset=stage.step.mapper == IDENTITY_MAPPER and not (commands or aggregates),
        reducers=reducers,
        properties=properties,
        environment=stage.env,
        code=[path for each in commands for path in code_of(each.words)],
    )


def reducers_of(stage: Stage) -> int | None:
    reducers = wanted_reducers(stage, names.normalise(stage.step.hadoop))
    map_only = reducers is None and stage.step.mapper and stage.step.reducer is None
    return 0 if stage.step.reducer == "NONE" or map_only else reducers


def wanted_reducers(stage: Stage, properties: Properties) -> int | None:
    given = names.PropertyReader(properties).whole(names.REDUCES, 0, REDUCERS_MAX)
    return given if stage.reducers is None else stage.reducers


def properties_of(stage: Stage) -> Properties:
    """The stage's settings as properties. Refuses those that only Python functions can honour."""
    readings = [source.reading for source in stage.inputs if source.stage is None]
    unfit = _differing(stage.step, Step(), ("sort", "sort_values"))
    for reading in readings:
        plain = ReadOptions(format=reading.format, skip_rows=0 if reading.skip_rows == 0 else None)
        unfit += _differing(reading, plain, ReadOptions.__struct_fields__)
        if reading.format not in ("text", "bytes", "key-value"):
            unfit.append(f'`format = "{reading.format}"`')
    if (stage.files_per_task or 1) > 1:
        unfit.append("`files_per_task` above 1")
    keyed = {reading.format == "key-value" for reading in readings}
    if len(keyed) > 1:
        unfit.append('Mixing `format = "key-value"` with other formats')
    if unfit:
        raise UsageError(f"{unfit[0]} is for Python functions, not for commands or an MRJob.")
    implied = {names.INPUT_FORMAT: "KeyValueTextInputFormat"} if True in keyed else {}
    return names.normalise(implied, stage.step.hadoop)


def _differing(one: Struct, other: Struct, fields: tuple[str, ...]) -> list[str]:
    return [f"`{name}`" for name in fields if getattr(one, name) != getattr(other, name)]


def _command(command: str | None) -> Command | None:
    if command is None or command in (IDENTITY_MAPPER, _IDENTITY_REDUCER):
        return None
    return Command(split_words(command))


def code_of(words: list[str]) -> list[str]:
    """The scripts that a command runs in place. Shipped ones are digested as they are copied."""
    paths = [word for word in named_scripts(words, os.curdir) if os.path.isabs(word)]
    on_path = words and not os.path.isfile(words[0]) and shutil.which(words[0])
    if on_path and head_of(on_path).startswith(b"#!"):
        paths.append(on_path)
    return [file for path in dict.fromkeys(paths) for file in (path, *neighbours(path))]
