"""The hidden file in an output that says which job wrote it, and which files are its own."""

import json
import os
import re
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import UNSET, Struct, UnsetType

from howdah.graph.errors import UsageError
from howdah.graph.protocol import Code, Counters
from howdah.graph.records import Settings
from howdah.graph.stage import Checkpoint
from howdah.storage.hidden import MANIFEST
from howdah.storage.interface import FOLDER, Storage
from howdah.storage.patterns import folders_of

VERSION = 3
PERSISTED = "persisted"  # The format of a checkpoint.
SUCCESS, SKIPPED = "_SUCCESS", "_skipped.jsonl"
_PART = re.compile(r"part-\d{5,}(\.\w+)*")


class WrittenOutput(Struct, frozen=True, kw_only=True):
    """What a reader needs to get one step's results back as they were."""

    format: str
    # CSV cells that a spreadsheet would run, or that start with ', gained a '.
    escaped: bool = False
    partitions: dict[str, str] = {}  # The type of each column that names its subfolders.
    # Format 2 had neither of these.
    partition_by: tuple[str, ...] = ()
    # `replace` may add columns, so each partition that it writes has a tag, by its folder.
    # Partitions with one tag have the same columns, and so do those with none.
    schemas: dict[str, str] = {}
    checkpoint: Checkpoint | UnsetType = UNSET


class Applied(Struct, frozen=True, array_like=True):
    """A job that has replaced some of a table's partitions."""

    job_id: str
    identity: str  # A digest of its settings, and of its inputs outside the table.
    code: Code
    run: str = ""  # The run's folder, if the job read files or variables that only it lists.


class Manifest(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    job_id: str
    inputs: str  # A digest of their paths, sizes and times.
    settings: tuple[Settings, ...]
    code: tuple[Code, ...]
    counters: Counters
    files: tuple[tuple[str, int], ...]  # Relative paths with their sizes; -1 for a folder.
    # Format 1 had none of these.
    outputs: dict[str, WrittenOutput] = {}  # By relative path.
    steps: dict[str, Counters] = {}
    run: str = ""  # The run's folder.
    # The job read files or variables of its own. Only its journal lists them, since it is private.
    reads_data: bool = False
    applied: tuple[Applied, ...] = ()  # A resume must not apply any of them again.

    @property
    def has_partitions(self) -> bool:
        return any(each.partition_by or each.partitions for each in self.outputs.values())

    def sizes(self) -> dict[str, int]:
        """Of the files, without the folders."""
        return {name: size for name, size in self.files if size != FOLDER}

    def parts(self) -> dict[str, int]:
        """As `sizes`, without the other files that tasks wrote."""
        return {name: size for name, size in self.sizes().items() if is_part(name)}

    def folder_of(self, name: str) -> str | None:
        """That of the output which a file is in."""
        while name:
            if (name := name.rpartition("/")[0]) in self.outputs:
                return name
        return None

    def parts_by_schema(self, folder: str) -> list[dict[str, int]]:
        """An output's parts with their sizes, in groups that have the same columns."""
        groups: dict[str | None, dict[str, int]] = {}
        for name, size in self.parts().items():
            if self.folder_of(name) == folder:
                tag = self.outputs[folder].schemas.get(os.path.dirname(name))
                groups.setdefault(tag, {})[name] = size
        return list(groups.values())

    def encode(self) -> bytes:
        # `json`, unlike msgspec, can write a file name that is not valid text.
        return json.dumps(msgspec.to_builtins(self)).encode() + b"\n"


def as_tree(sizes: Mapping[str, int], folders: Iterable[str]) -> tuple[tuple[str, int], ...]:
    """`Manifest.files` for these files, and for these folders even if they are empty."""
    above = folders_of([*sizes, *(f"{folder}/" for folder in folders if folder)])
    entries = dict.fromkeys(above, FOLDER) | dict(sizes)
    return tuple(sorted(entries.items(), key=lambda entry: entry[0].split("/")))


def part_name(number: int, extension: bytes) -> bytes:
    return b"part-%05d%s" % (number, extension)


def is_part(path: str) -> bool:
    """Whether it is named as Howdah names its parts, unlike the side files that tasks write."""
    return bool(_PART.fullmatch(path.rpartition("/")[2]))


def read_manifest(disk: Storage, folder: str) -> Manifest | None:
    """None if there is none, or none that can be trusted."""
    path = f"{folder}/{MANIFEST}"
    try:
        fields = json.loads(disk.read(path) or b"")
        require_version(fields["version"], VERSION, path)
        return msgspec.convert(fields, Manifest)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError):
        return None


def require_version(found: int, known: int, path: str) -> None:
    if found > known:
        raise UsageError(
            f"{path} is in format {found}, from a newer Howdah. This one reads {known}."
        )
