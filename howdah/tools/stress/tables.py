"""The table that each run of a job with `replace` starts from. The user's own is only read."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from howdah.formats.columns.hive import HIVE_NULL
from howdah.graph.spec import JobSpec, with_inputs
from howdah.graph.stage import Input
from howdah.master.preparation import open_destination, reads_table
from howdah.storage.hidden import MANIFEST
from howdah.storage.local import LocalStorage
from howdah.storage.locations import is_url
from howdah.storage.manifest import SUCCESS, Manifest, as_tree, is_part, read_manifest
from howdah.tools.stress.answers import Files


def copy_table(spec: JobSpec, folder: Path) -> bool:
    """Returns whether the table exists. Raises UsageError if the job could not write to it."""
    destination = open_destination(spec.output)
    if not (manifest := destination.check_replaceable(overwrite=False, replaces=True)):
        return False
    for name in manifest.sizes().keys() & set(destination.contents()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        opened = destination.disk.open(destination.disk.describe(f"{spec.output}/{name}"))
        with open(folder / name, "wb") as copy:
            shutil.copyfileobj(opened.stream(), copy)
        opened.close()
    _seal(folder, manifest)
    return True


def invent_table(spec: JobSpec, result: Path, folder: Path) -> None:
    """Copies the job's own result, and renames one partition so that the job has one to keep."""
    shutil.copytree(result, folder)
    manifest = read_manifest(LocalStorage(), str(folder))
    assert manifest
    for output in (each for each in spec.outputs if each.replaces):
        column, top = output.writing.partition_by[0], folder / output.folder
        found, bystander = sorted(top.glob(f"{column}=*")), top / f"{column}={HIVE_NULL}"
        if found and not bystander.exists():
            found[0].rename(bystander)
    files = {n: size for n, size in LocalStorage().tree(str(folder)) if size >= 0}
    del files[MANIFEST], files[SUCCESS]
    _seal(folder, replace(manifest, files=as_tree(files, manifest.outputs)))


def _seal(folder: Path, manifest: Manifest) -> None:
    """Writes the manifest without its applied jobs, so that no trial is taken for a repeat."""
    folder.mkdir(exist_ok=True)
    (folder / MANIFEST).write_bytes(replace(manifest, applied=()).encode())
    (folder / SUCCESS).touch()


def reading_copy(spec: JobSpec, copy: Path) -> JobSpec:
    """The job, reading this copy wherever it reads its table."""

    def moved(source: Input) -> Input:
        if not reads_table(spec, source):
            return source
        real = (path if is_url(path) else os.path.realpath(path) for path in source.paths)
        inside = os.path.join(spec.output, "")
        paths = (
            f"{copy}{p.removeprefix(spec.output)}" if f"{p}/".startswith(inside) else p
            for p in real
        )
        return replace(source, paths=tuple(paths))

    return with_inputs(spec, moved)


def lost_partitions(spec: JobSpec, before: Files, after: Files) -> Iterator[str]:
    """The partitions with no parts left, except in outputs whose `replace` may empty some."""
    listing = tuple(
        os.path.join(each.folder, "")
        for each in spec.outputs
        if isinstance(each.writing.replace, dict)
    )
    had, has = (
        {os.path.dirname(name) for name in each if is_part(name)} for each in (before, after)
    )
    return (name for name in sorted(had - has) if "=" in name and not name.startswith(listing))
