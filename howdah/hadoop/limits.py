"""The properties that stand for `[limits]` and `[scheduler]`, and so change no result."""

from typing import Any, NamedTuple

from howdah.graph.errors import UsageError
from howdah.hadoop.properties import Properties, PropertyReader, is_tuning
from howdah.runtime.units import physical_memory

_FILE_SYSTEMS = ("fs.defaultFS", "fs.default.name")


class ClassifiedProperties(NamedTuple):
    """A job's properties, by what they do."""

    shaping: Properties  # Those that can change the result.
    limits: dict[str, Any]
    scheduler: dict[str, Any]
    limiting: list[str]  # The names that `limits` and `scheduler` came from.
    tuning: list[str]
    notes: list[str]  # On limits that were given for only maps, or only reduces.


def classify(properties: Properties) -> ClassifiedProperties:
    for name in _FILE_SYSTEMS:
        if not (properties.get(name) or "local").strip().startswith(("file:", "local")):
            raise UsageError(f"{name} is {properties[name]!r}, but must be the local file system.")
    read, notes = PropertyReader(properties), []

    def for_both(suffix: str, values: list[Any]) -> Any:
        """Howdah has one setting where Hadoop has one for maps and one for reduces."""
        value = max((value for value in values if value is not None), default=None)
        if values[0] != values[1]:
            notes.append(
                f"Maps and reduces share one limit, so {' and '.join(_both(suffix))} "
                f"are both {str(value).lower()}."
            )
        return value

    def whole(suffix: str, least: int, most: int) -> Any:
        return for_both(suffix, [read.whole(name, least, most) for name in _both(suffix)])

    timeout_ms, memory_mb = read.whole("mapreduce.task.timeout"), whole("memory.mb", -1, 2**31)
    if memory_mb and memory_mb << 21 > physical_memory():
        notes.append(f"memory.mb={memory_mb} is over half of this machine, and so sets no limit.")
        memory_mb = None
    limits = {
        "timeout": None if timeout_ms is None else timeout_ms / 1000,
        "memory": memory_mb << 20 if memory_mb and memory_mb > 0 else None,
        "max_attempts": whole("maxattempts", 1, 100),
        "failed_tasks_percent": whole("failures.maxpercent", 0, 100),
    }
    scheduler = {
        "speculation": for_both("speculative", [read.flag(name) for name in _both("speculative")]),
        "slow_start": read.fraction("mapreduce.job.reduce.slowstart.completedmaps"),
        "uber": read.flag("mapreduce.job.ubertask.enable"),
    }
    tuning = [name for name in properties if is_tuning(name)]
    return ClassifiedProperties(
        {name: text for name, text in properties.items() if name not in {*read.asked, *tuning}},
        {key: value for key, value in limits.items() if value is not None},
        {key: value for key, value in scheduler.items() if value is not None},
        [name for name in properties if name in read.asked],
        tuning,
        notes,
    )


def _both(suffix: str) -> list[str]:
    return [f"mapreduce.{task}.{suffix}" for task in ("map", "reduce")]
