"""How the progress display, the summary, `explain` and the page word a step's figures."""

from collections.abc import Iterator

from howdah.graph.protocol import Counters
from howdah.runtime.units import counted, format_size

STUCK_S = 5.0  # An attempt that makes no progress for this long is reported as stuck.
_HELPERS = {"write": " (writing)", "reconcile": " (reconciling)", "assemble": " (assembling)"}
_FLOW = {
    "MAP_INPUT": "read",
    "MAP_OUTPUT": "mapped",
    "REDUCE_INPUT": "shuffled",
    "REDUCE_OUTPUT": "reduced",
}


def stage_label(name: str, role: str) -> str:
    return name + _HELPERS.get(role, "")


def describe_plan(maps: int, reduces: int, size: int) -> str:
    return f"{counted(maps, 'map')} and {counted(reduces, 'reduce')} over {format_size(size)}"


def counter_rows(counters: Counters) -> Iterator[tuple[str, str]]:
    """The flow of records, rejects, cached calls, reused tasks, and the user's own groups."""
    task, job = counters.get("task", {}), counters.get("job", {})
    records = [
        f"{task[key]:,} {verb}"
        for name, verb in _FLOW.items()
        if (key := f"{name}_RECORDS") in task
    ]
    yield "records", ", ".join(records) or "none"
    if rejects := task.get("REJECTED_RECORDS"):
        yield "rejects", f"{counted(rejects, 'record')} set aside"
    hits, misses = task.get("CACHE_HITS", 0), task.get("CACHE_MISSES", 0)
    if hits or misses:
        yield "cache", f"{counted(hits, 'hit')}, {misses:,} {'miss' if misses == 1 else 'misses'}"
    reused = {"map": job.get("RECOVERED_MAPS"), "reduce": job.get("RECOVERED_REDUCES")}
    if any(reused.values()):
        yield "reused", " and ".join(counted(n, kind) for kind, n in reused.items() if n)
    for group in sorted(counters.keys() - {"job", "task"}):
        yield group, ", ".join(f"{name} = {n:,}" for name, n in sorted(counters[group].items()))
