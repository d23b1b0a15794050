"""One task's story, in plain sentences."""

from collections.abc import Iterator

from howdah.graph.ids import KIND_NAMES
from howdah.runtime.units import counted, format_duration, format_size
from howdah.tools.inspection.figures import STUCK_S
from howdah.tools.inspection.history import AttemptHistory, LastStatus, RunHistory, TaskHistory
from howdah.tools.inspection.names import short, shorten_ids
from howdah.tools.inspection.prose import (
    Block,
    Phrase,
    Quote,
    Section,
    Text,
    Verbatim,
    phrase,
    span,
)

_PLACES = {
    "DATA_LOCAL": "which holds its input",
    "RACK_LOCAL": "in the same rack as its input, since no node that holds it had room",
}


def tell_task(history: RunHistory, task: TaskHistory) -> list[Section]:
    """An opening, and then a section for each attempt."""
    opening: list[Block] = [phrase(_job_of(history, task), " ", _fate(history, task))]
    if history.has_many_stages:
        label = Verbatim(history.stage(task.name.step).label)
        opening.insert(0, phrase("It belongs to ", label, "."))
    opening += [f"At {format_duration(time)}: {shorten_ids(note)}" for time, note in task.notes]
    sections = [Section(f"{KIND_NAMES[task.name.kind].capitalize()} task {task.name}", opening)]
    told: dict[str, str] = {}  # Which attempt each failure was quoted for.
    for attempt in task.attempts:
        name = short(attempt.id)
        course = Phrase(
            [part for each in _course(history, task, attempt) for part in (" ", each)][1:]
        )
        blocks: list[Block] = [course]
        if attempt.outcome == "FAILED":
            first = told.setdefault(attempt.reason, name)
            failed = phrase(course, f" It failed at {format_duration(attempt.ended)}")
            again = phrase(failed, f", just as {first} had.")
            blocks = [phrase(failed, ":"), Quote(attempt.reason)] if first == name else [again]
        sections.append(Section(f"Attempt {name}", blocks))
    return sections


def describe_status(status: LastStatus) -> Text:
    if status.waiting:
        return "waiting for maps"
    text = f"{status.fraction:.0%} done"
    if status.at:
        text += f", at {status.at}"
    if status.quiet_s >= STUCK_S:
        text += f", with no progress for {format_duration(status.quiet_s)}"
    return Verbatim(f'{text}, saying "{status.text}"' if status.text else text)


def _job_of(history: RunHistory, task: TaskHistory) -> Text:
    if task.name.kind == "s":
        return "It checks the job's code and plans the tasks."
    if task.name.kind == "m":
        return Verbatim(f"Its input is {task.input}, {format_size(task.bytes)}.")
    step = history.stages.get(task.name.step)
    maps = f"the output of {counted(step.maps, 'map')}" if step else "the maps' output"
    return f"Its input is partition {task.name.number} of {maps}."


def _fate(history: RunHistory, task: TaskHistory) -> str:
    tries = counted(len(task.attempts), "attempt")
    if task.state == "SUCCEEDED" and task.winner:
        if len(task.attempts) == 1:
            return "It succeeded at the first attempt."
        return f"It succeeded after {tries}, and the result is that of {short(task.winner.id)}."
    if task.state == "KILLED" and task.winner:
        return f"It succeeded with {short(task.winner.id)}, and a rerun was called off."
    if task.state == "FAILED":
        went_on = " The job went on without it." if history.state == "SUCCEEDED" else ""
        return f"It failed after {tries}.{went_on}"
    if task.state in ("SUCCEEDED", "KILLED"):
        return "It succeeded." if task.state == "SUCCEEDED" else "It was stopped unfinished."
    return "It has not finished yet." if history.state == "RUNNING" else "It never finished."


def _course(history: RunHistory, task: TaskHistory, attempt: AttemptHistory) -> Iterator[Text]:
    yield _origin(history, attempt)
    if attempt.placed is None:
        waited = span(attempt.ended - attempt.asked)
        yield {
            "RUNNING": f"It has waited {waited} for a slot.",
            "FAILED": "No node could take it.",
        }.get(attempt.outcome, f"It waited {waited}, and was withdrawn before it got a slot.")
        if attempt.outcome == "KILLED" and attempt.reason:
            yield shorten_ids(attempt.reason)
        return
    where = f"{attempt.node}, {_why_there(history, task, attempt)}"
    yield f"It waited {span(attempt.placed - attempt.asked)} for a slot, and got one on {where}."
    if attempt.cores > 1:
        earlier = task.attempts[: task.attempts.index(attempt)]
        why = ", to have fewer neighbours" if any(a.why == "crowded" for a in earlier) else ""
        yield f"It was given {attempt.cores} cores{why}."
    if attempt.launched is not None:
        yield _effort(attempt)
    yield from _ending(task, attempt)


def _origin(history: RunHistory, attempt: AttemptHistory) -> str:
    when = f"at {format_duration(attempt.asked)}"
    if straggler := history.attempts.get(attempt.backup_for):
        why = straggler.lagging.replace("It is", "was", 1) or "was slow."
        return f"It was scheduled {when} as a backup, because {short(straggler.id)} {why}"
    return f"It was scheduled {when}{' as a retry' if attempt.urgency == 'retry' else ''}."


def _why_there(history: RunHistory, task: TaskHistory, attempt: AttemptHistory) -> str:
    if len(history.cores) == 1:
        return "the only node"
    straggler = history.attempts.get(attempt.backup_for)
    if straggler and straggler.node != attempt.node:
        return f"away from the straggler on {straggler.node}"
    if task.name.kind == "m" and attempt.urgency == "first":
        return _PLACES.get(attempt.locality, "since no node near its input had room")
    return "the first node with room"


def _effort(attempt: AttemptHistory) -> str:
    text = f"It {'has run' if attempt.outcome == 'RUNNING' else 'ran'} for {span(attempt.seconds)}"
    if attempt.fed is not None:
        text += f" ({span(attempt.seconds - attempt.working_s)} of that waiting for maps)"
    if attempt.memory:
        text += f", using {span(attempt.cpu_s)} of CPU and up to {format_size(attempt.memory)}"
    return f"{text}."


def _ending(task: TaskHistory, attempt: AttemptHistory) -> Iterator[Text]:
    when = f"at {format_duration(attempt.ended)}"
    if attempt.outcome == "SUCCEEDED":
        if task.name.kind != "s":
            read = counted(attempt.records_in, "record")
            yield f"It read {read} and wrote {attempt.records_out:,}."
        if attempt.heavy_keys:
            keys = ", ".join(f"{key} ({counted(n, 'value')})" for key, n in attempt.heavy_keys)
            yield Verbatim(f"Its heaviest keys: {keys}.")
        yield f"It {'won the commit and ' if attempt.committed else ''}succeeded {when}."
        if attempt.reason:  # Why its result was lost afterwards.
            yield shorten_ids(attempt.reason)
    elif attempt.outcome != "FAILED":
        if attempt.status:
            tense = "is" if attempt.outcome == "RUNNING" else "was last seen"
            yield phrase(f"It {tense} ", describe_status(attempt.status), ".")
        if attempt.outcome == "KILLED":
            yield f"It was killed {when}. {shorten_ids(attempt.reason)}"
        elif attempt.outcome == "CUT_OFF":
            yield f"It was cut off {when}, when the master ended."
