"""What happens between two incremental runs of a simulated job."""

from collections.abc import Callable
from random import Random

from msgspec.structs import replace

from howdah.commit.cache_files import CacheFiles
from howdah.commit.destination import Destination
from howdah.graph.plan import Split
from howdah.storage.memory import MemoryStorage
from howdah.tools.simulation.shape import JobShape, whole_file

NOTHING = "nothing"


def with_content(split: Split, edition: int) -> Split:
    """A simulated file has no bytes, so its digest stands for them."""
    return replace(split, pieces=(replace(split.pieces[0], digest=f" {edition}"),))


def change_job(shape: JobShape, change: str, random: Random) -> JobShape:
    if change == "edit_code":
        edited = 0 if shape.is_mrjob else random.randrange(len(shape.stages))
        return replace(shape, edits=(*shape.edits, edited))
    readers = [each for each in shape.stages if each.splits]
    if change not in _INPUT_CHANGES or not readers:
        return shape
    reader = random.choice(readers)
    at, edition = random.randrange(len(reader.splits)), random.getrandbits(32)
    instead = _INPUT_CHANGES[change](reader.splits[at], edition)
    changed = replace(reader, splits=(*reader.splits[:at], *instead, *reader.splits[at + 1 :]))
    return replace(shape, stages=tuple(changed if s is reader else s for s in shape.stages))


def damage(change: str, destination: Destination, disk: MemoryStorage, random: Random) -> None:
    """Damages one file in place, so that its hard links are damaged too."""
    folders = {"damage_cache": CacheFiles(destination).folder, "edit_output": destination.output}
    names = (
        [name for name, size in disk.tree(folders[change]) if size > 0] if change in folders else []
    )
    if change == "edit_output":
        names = [name for name in names if "part-" in name and not name.startswith(".")]
    if not names:
        return
    path = f"{folders[change]}/{random.choice(names)}"
    data = bytearray(disk.read(path) or b"")
    at = random.randrange(len(data))
    data[at] ^= 1
    if change == "damage_cache" and random.random() < 0.3:
        disk.unlink(path)
    else:
        disk.put(path, bytes(random.choice([data, data, data[:at]])))
        disk.sync([path])


def _renamed(split: Split, edition: int) -> Split:
    file = whole_file(b"/new/%d" % edition, split.size, split.input)
    return with_content(file, edition)


_INPUT_CHANGES: dict[str, Callable[[Split, int], tuple[Split, ...]]] = {
    "add_input": lambda split, edition: (_renamed(split, edition), split),
    "rewrite_input": lambda split, edition: (with_content(split, edition),),
    "rename_input": lambda split, edition: (_renamed(split, edition),),
    "remove_input": lambda split, edition: (),
}
CHANGES = (*_INPUT_CHANGES, "edit_code", "damage_cache", "edit_output", NOTHING)
