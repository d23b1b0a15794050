"""Which rows of the transition tables have been taken."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from howdah.actors.allocator import Allocator
from howdah.actors.attempt import ATTEMPT
from howdah.actors.committer import Committer
from howdah.actors.history import History
from howdah.actors.job import JOB
from howdah.actors.launcher import Launcher
from howdah.actors.shuffle import Shuffle
from howdah.actors.speculator import Speculator
from howdah.actors.task import TASK
from howdah.actors.workflow import WORKFLOW
from howdah.cluster.node_manager import NodeManager
from howdah.cluster.resource_manager import ResourceManager
from howdah.runtime.machine import Machine, TableCore

_MACHINES: list[Machine[Any]] = [WORKFLOW, JOB, TASK, ATTEMPT]
_CORES: list[type[TableCore]] = [
    Allocator,
    Committer,
    History,
    Launcher,
    NodeManager,
    ResourceManager,
    Shuffle,
    Speculator,
]


def _rows() -> Iterator[tuple[str, Any, Any]]:
    """The name, table and key of each row, except those that ignore their event."""
    for machine in _MACHINES:
        for (state, event), row in machine.rows.items():
            if row.handler:
                yield f"{machine.name}: {event.__name__} in {state}", machine.rows, (state, event)
    for core in _CORES:
        for event in core.handlers:
            yield f"{core.__name__}: {event.__name__}", core.handlers, event


def all_rows() -> set[str]:
    return {name for name, _, _ in _rows()}


@contextmanager
def covering() -> Iterator[set[str]]:
    """Wraps each row's handler until its first call, so that later calls cost nothing."""
    covered: set[str] = set()
    originals = [(name, table, key, table[key]) for name, table, key in _rows()]

    def instrument(name: str, table: Any, key: Any, original: Any) -> None:
        is_handler = callable(original)

        def note_first_use(subject: Any, event: Any) -> Any:
            covered.add(name)
            table[key] = original
            return (original if is_handler else original.handler)(subject, event)

        table[key] = note_first_use if is_handler else original._replace(handler=note_first_use)

    for row in originals:
        instrument(*row)
    try:
        yield covered
    finally:
        for _, table, key, original in originals:
            table[key] = original
