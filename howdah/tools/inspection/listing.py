"""Chooses log lines, and lays each out on one row."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, time
from typing import Any

from howdah.graph.errors import UsageError
from howdah.graph.ids import TaskName
from howdah.runtime.messages import Facts
from howdah.runtime.units import parse_duration
from howdah.tools.events import Event
from howdah.tools.inspection.log import Log
from howdah.tools.inspection.names import Reference, no_such_task, parse_reference, shorten_ids

# These fields have a column of their own, or are of use only to programs.
_NOT_DETAILS = {"time", "actor", "id", "event", "from", "to", "attempt_from", "attempt_to"}
_NOT_DETAILS |= {"seq", "cause", "wait_us", "depth"}
_STAGE_JOB = re.compile(r"^Job job_\d+_0*(\d+)$")
_BARE = re.compile(r"[^\s\"=]+")
_SEPARATORS = re.compile("[-_ ]")
_DETAIL_CHARACTERS = 200

Moment = Callable[[Log, float], float]  # How many seconds a line's time is past the moment.


def parse_moment(text: str) -> Moment:
    """A time on the job's clock, such as `90s`; or a local time of day, with or without a date."""
    try:
        if ":" not in text and "-" not in text:
            seconds = parse_duration(text)
            return lambda log, when: when - log.origin - seconds
        if "-" in text[:8]:
            epoch = datetime.fromisoformat(text).timestamp()
            return lambda _, when: when - epoch
        clock = time.fromisoformat(text if text[1] != ":" else f"0{text}")
        return lambda _, when: (
            when - datetime.combine(datetime.fromtimestamp(when), clock).timestamp()
        )
    except (ValueError, IndexError):
        raise UsageError(
            f"{text!r} is not a time. Write how far into the job, such as 90s or 5m, "
            "or a time such as 14:05 or '2025-03-01 14:05:30'."
        ) from None


class _Names:
    """Matches names whatever their case and separators."""

    def __init__(self, typed: Iterable[str]) -> None:
        self.typed = {_plain(name) or name: name for name in typed}
        self.seen: dict[str, bool] = {}

    def __contains__(self, name: Any) -> bool:
        if name not in self.seen:
            self.seen[name] = _plain(name) in self.typed
        return self.seen[name]

    def unknown(self) -> list[str]:
        seen = set(map(_plain, self.seen))
        return [name for plain, name in self.typed.items() if plain not in seen]


class Selection:
    """Lines of any of the actors, and of any of the events, within the times."""

    def __init__(
        self,
        actors: Sequence[str] = (),
        events: Sequence[str] = (),
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> None:
        self.references = [found for found in map(parse_reference, actors) if found]
        self._actors = _Names(actor for actor in actors if not parse_reference(actor))
        self._events = _Names(events)
        self._since, self._until = since, until
        self._step_names: dict[str, str] = {}  # By the id of a stage's Job.

    def lines(self, log: Log, wait: Callable[[], bool]) -> Iterator[Facts]:
        only_one = len(self.references) == 1 and not self._actors.typed
        needle = self.references[0].id_fragment.encode() if only_one else b""
        # Only the line that starts a stage ties its step's name to its Job.
        events = self._events if self._events.typed and not self._actors.typed else None
        for line in log.read(dict, events, needle, wait):
            if line["event"] == Event.START_STAGE:
                self._step_names[str(line.get("id"))] = line.get("name", "")
            if self._events.typed and line["event"] not in self._events:
                continue
            if self._since and self._since(log, line["time"]) < 0:
                continue
            if self._until and self._until(log, line["time"]) > 0:
                continue
            if not (self.references or self._actors.typed) or self._is_theirs(line):
                yield line

    def check(self, log: Log) -> None:
        """When nothing was chosen, raises UsageError if that is because of a mistyped name."""
        from howdah.actors import messages  # noqa: F401 (defines the events)
        from howdah.cluster import node_manager  # noqa: F401
        from howdah.runtime.messages import Message

        sent = (each for kind in Message.__subclasses__() for each in kind.__subclasses__())
        events = {*Event, *(each.__name__ for each in sent)}  # A few log lines are not messages.
        for name in self._events.unknown():
            if _plain(name) not in map(_plain, events):
                raise UsageError(f"There is no event {name}. {_nearest(name, events)}")
        if not (self.references or self._actors.typed):
            return
        actors: set[str] = {"Attempt"}
        for line in log.read(dict):
            actors.update(str(line.get(key) or "") for key in ("actor", "id"))
            if line.get("event") == Event.START_STAGE:
                actors.update([str(line.get("name", "")), _actor_of(line)])
        tasks: set[TaskName] = {r.task for r in map(parse_reference, actors) if r}
        for reference in self.references:
            if reference.task not in tasks:
                raise no_such_task(reference.task, tasks)
        kinds = {actor for actor in actors if actor and not parse_reference(actor)}
        for plain, name in self._actors.typed.items():
            if plain not in map(_plain, kinds):
                raise UsageError(f"This run has no actor {name}. {_nearest(name, kinds)}")

    def _is_theirs(self, line: Facts) -> bool:
        if self._actors.typed:
            # An attempt's machine lives in its task's actor.
            names = [line.get("actor"), line.get("id"), "attempt_to" in line and "Attempt"]
            if step := self._step_names.get(str(line.get("id"))):
                names += [step, _actor_of(line)]
            if any(type(name) is str and name in self._actors for name in names):
                return True
        return any(_mentions(line, reference) for reference in self.references)


def columns(line: Facts) -> tuple[str, str, str, str]:
    """The actor, the event, the changes of state, and the other facts."""
    changes = (
        [f"{line.get('from')} → {line.get('to')}"] if line.get("from") != line.get("to") else []
    )
    if line.get("attempt_from") != line.get("attempt_to"):
        changes.append(f"attempt {line.get('attempt_from')} → {line.get('attempt_to')}")
    details = [
        f"{_show(key)}={_show(value)}"
        for key, value in line.items()
        if key not in _NOT_DETAILS and value != "" and value is not False
    ]
    return _actor_of(line), line["event"], ", ".join(changes), " ".join(details)


def _actor_of(line: Facts) -> str:
    """Such as `Allocator`, `Task 2.m3`, or `Job 2` for the second stage's."""
    actor = shorten_ids(f"{line.get('actor', '')} {line.get('id', '')}").strip()
    return _STAGE_JOB.sub(r"Job \1", actor)


def _show(value: object) -> str:
    if type(value) is not str:
        return json.dumps(value)
    text = shorten_ids(value)
    if len(text) > _DETAIL_CHARACTERS:  # The end of a traceback says the most.
        text = f"{text[: _DETAIL_CHARACTERS // 2]} … {text[-_DETAIL_CHARACTERS // 2 :]}"
    return text if _BARE.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def _mentions(line: Facts, reference: Reference) -> bool:
    keys = "id", "task", "attempt", "container", "map_attempt", "straggler", "preempted"
    return any(reference.covers(str(line[key])) for key in keys if key in line)


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", name).lower()


def _nearest(name: str, known: Iterable[str]) -> str:
    by_plain = {_plain(each): each for each in sorted(known)}
    close = difflib.get_close_matches(_plain(name)[:100], by_plain, 4, cutoff=0)
    return f"The nearest are {', '.join(by_plain[each] for each in close)}."
