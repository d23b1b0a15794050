"""What happened in a job, and why."""

from collections.abc import Callable, Iterable, Iterator
from heapq import nlargest
from statistics import median

from howdah.graph.ids import name_of, task_of
from howdah.graph.operators import Group
from howdah.graph.stage import Stage
from howdah.runtime.terms import setting
from howdah.runtime.units import counted, format_duration
from howdah.tools.inspection.advice import advise
from howdah.tools.inspection.catalog import StoredRun
from howdah.tools.inspection.critical_path import critical_path
from howdah.tools.inspection.figures import describe_plan
from howdah.tools.inspection.findings import Cause, Cohort, causes, cohorts
from howdah.tools.inspection.history import AttemptHistory, RunHistory
from howdah.tools.inspection.names import short, shorten_ids
from howdah.tools.inspection.prose import (
    Block,
    Folded,
    Names,
    Quote,
    Section,
    Table,
    Text,
    Verbatim,
    phrase,
    span,
)
from howdah.tools.inspection.steps import steps_of
from howdah.tools.inspection.story import describe_status

Command = Callable[..., str]  # Turns arguments into a command that the reader can paste.

STEPS_TITLE = "Steps"
_ROWS, _CAUSES, _INCIDENTS = 5, 10, 20
_SHARE_SHOWN = 0.005
_VERDICTS = {
    "SUCCEEDED": "succeeded in",
    "FAILED": "failed after",
    "KILLED": "was stopped after",
    "RUNNING": "has been running for",
    "CRASHED": "crashed after",
}


def explain_job(run: StoredRun, history: RunHistory, command: Command) -> list[Section]:
    groups = cohorts(history, run.spec, run.caller)
    advice = advise(history, groups, run.spec, run.caller)
    parts: dict[str, Iterable[Block]] = {
        f"{history.job_id} {_VERDICTS[history.state]} {format_duration(history.end)}": [
            *["This run was simulated, in virtual time."] * run.summary.get("simulated", False),
            *_overview(run, history, groups),
            *_trouble(run, history, command),
        ],
        STEPS_TITLE: _steps(run, history),
        "Still running": _still_running(history),
        "Where the time went": _time(history),
        "Slowest tasks": _slowest(groups),
        "Skew": (block for cohort in groups for block in _skew(cohort)),
        "Attempts that ran in vain": _retries(history),
        "Nodes and resumes": _incidents(history),
        "Worth changing": advice or ["Nothing in the log points to a setting."],
    }
    sections = [Section(title, list(blocks)) for title, blocks in parts.items()]
    return [section for section in sections if section.blocks]


def _overview(run: StoredRun, history: RunHistory, groups: list[Cohort]) -> Iterator[Block]:
    stages = history.stages.values()
    maps, reduces = sum(each.maps for each in stages), sum(each.reduces for each in stages)
    if history.has_many_stages:
        steps = counted(len({each.name for each in stages}), "step")
        text = f"{counted(maps, 'map')} and {counted(reduces, 'reduce')} in {steps}"
    else:
        text = describe_plan(maps, reduces, sum(each.bytes for each in stages))
    # A task that came from the incremental cache succeeded with no attempt in this run.
    finished = sum(1 for c in groups for t in c.tasks if t.winner or t.state == "SUCCEEDED")
    if total := maps + reduces:
        yield text + (f"; {finished:,} of {total:,} tasks succeeded." if finished < total else ".")
    ran = sum(1 for attempt in history.attempts.values() if attempt.node)
    nodes = f"{counted(len(history.cores), 'node')} with {counted(history.slots, 'slot')} in all"
    yield (
        f"{counted(ran, 'attempt')} ran, setup included, on {nodes}." if ran else "No attempt ran."
    )
    counters = history.counters.get("task", {})
    may_be_own = not run.spec or any(map(_may_have_combiner, run.spec.stages))
    if may_be_own and (combined := counters.get("COMBINE_INPUT_RECORDS")):
        yield (
            f"A combiner folded {counted(combined, 'record')} into "
            f"{counters.get('COMBINE_OUTPUT_RECORDS', 0):,}, so the reducers saw partial results. "
            "A combiner of your own is right for a sum, but wrong for a mean: `stress` checks it."
        )
    if skipped := counters.get("MAP_SKIPPED_RECORDS"):
        limit = setting("limits", "bad_records", caller=run.caller)
        yield f"It skipped {counted(skipped, 'bad record')}, as {limit} allows."
    if given_up := history.counters.get("job", {}).get("TASKS_GIVEN_UP"):
        limit = setting("limits", "failed_tasks_percent", caller=run.caller)
        yield f"It gave up {counted(given_up, 'task')}, as {limit} allows."


def _may_have_combiner(stage: Stage) -> bool:
    """One of the user's own, that is. `aggregate` combines too, but cannot get it wrong."""
    if not stage.pipeline:
        return not stage.aggregates
    return isinstance(exchange := stage.pipeline.exchange, Group) and bool(exchange.combiner)


def _trouble(run: StoredRun, history: RunHistory, command: Command) -> Iterator[Block]:
    record = run.record
    # An actor that crashes ends the log, and only the summary says why.
    error = history.error or run.summary.get("error")
    if error and history.state != "RUNNING":
        yield Quote(error)
    elif history.state == "CRASHED":
        yield "The log stops with no verdict: its master was killed, or the machine went down."
    if run.summary.get("simulated"):
        return
    if task := history.tasks.get(history.failed_task):
        yield "To rerun the task under pdb:"
        yield Quote(command("debug", run.handle, str(task.name)))
    if history.state in ("CRASHED", "KILLED") and record and record.resume_command:
        yield "To resume it:"
        yield Quote(record.resume_command)


def _steps(run: StoredRun, history: RunHistory) -> Iterator[Block]:
    rows: list[list[Text]] = [
        [Verbatim(cell) for cell in (*(("", "") if n else (str(step.number + 1), step.name)), *row)]
        for step in steps_of(history, run.spec)
        for n, row in enumerate([*_verb_rows(step.verbs), *step.rows()])
    ]
    if rows and history.has_many_stages:
        yield Table(rows, numeric=[0])


def _verb_rows(verbs: list[str]) -> Iterator[tuple[str, str]]:
    return (("" if n else "verbs", verb) for n, verb in enumerate(verbs))


def _still_running(history: RunHistory) -> Iterator[Block]:
    running = (a for a in history.attempts.values() if a.outcome == "RUNNING" and a.node)
    rows: list[list[Text]] = [
        [short(a.id), span(a.seconds), a.node, describe_status(a.status) if a.status else ""]
        for a in nlargest(2 * _ROWS, running, key=lambda attempt: attempt.seconds)
    ]
    if rows:
        yield Table(rows, numeric=[1])


def _time(history: RunHistory) -> Iterator[Block]:
    path = critical_path(history)
    shown = [each for each in path if each.seconds >= _SHARE_SHOWN * history.end]
    rows: list[list[Text]] = [
        [
            span(seconds),
            f"{seconds / history.end:.0%}",
            *[Verbatim(step)] * history.has_many_stages,
            what,
        ]
        for seconds, what, step in shown
    ]
    if rows:
        yield Table(rows, numeric=[0, 1])


def _slowest(groups: list[Cohort]) -> Iterator[Block]:
    medians = {c: median(task.working_s for task, _ in c.done) for c in groups if c.done}
    done = ((cohort, task, winner) for cohort in groups for task, winner in cohort.done)
    rows: list[list[Text]] = [
        [
            str(task.name),
            span(task.working_s),
            span(medians[cohort]),
            f"{sum(attempt.launched is not None for attempt in task.attempts):,}",
            span(sum(attempt.cpu_s for attempt in task.attempts)),
            f"{winner.records_in:,}",
            winner.node,
            Verbatim(task.input or f"partition {task.name.number}"),
        ]
        for cohort, task, winner in nlargest(_ROWS, done, key=lambda each: each[1].working_s)
    ]
    if rows:
        header = ["task", "took", "median", "attempts", "CPU", "records", "node", "input"]
        yield Table(rows, numeric=[1, 2, 3, 4, 5], header=header)


def _skew(cohort: Cohort) -> Iterator[Block]:
    keys = ((n, key, task) for task, winner in cohort.done for key, n in winner.heavy_keys)
    heaviest = nlargest(3, keys, key=lambda each: each[0])
    if skew := cohort.skew():
        yield cohort.about(
            f"The {cohort.label} are skewed: {skew.task.name} got "
            f"{counted(skew.attempt.records_in, 'record')}, and the others {skew.others:,.0f} each."
        )
    elif heaviest and 2 * heaviest[0][0] > cohort.records:
        yield cohort.about(f"One key has most of the records of the {cohort.label}.")
    else:
        if heaviest:
            values, key, _ = heaviest[0]
            text = phrase(
                f"None to speak of among the {cohort.label}: the heaviest key, ",
                Verbatim(key),
                f", has {values:,} of {counted(cohort.records, 'shuffled record')}.",
            )
            yield cohort.about(text)
        return
    rows: list[list[Text]] = [
        [f"{values:,}", f"{values / cohort.records:.0%}", str(task.name), Verbatim(key)]
        for values, key, task in heaviest
    ]
    if rows:
        yield Table(rows, numeric=[0, 1], header=["values", "share", "task", "heaviest keys"])


def _retries(history: RunHistory) -> Iterator[Block]:
    found = causes(history)
    for cause in found[:_CAUSES]:
        yield from _tell_cause(history, cause)
    if rest := found[_CAUSES:]:
        examples = _tasks_of([cause.attempts[0] for cause in rest])
        blocks = [block for cause in rest for block in _tell_cause(history, cause)]
        yield Folded(f"And {counted(len(rest), 'other cause')}, in {examples}.", blocks)


def _tell_cause(history: RunHistory, cause: Cause) -> Iterator[Block]:
    attempts, failed = cause.attempts, cause.verb == "failed"
    cost = span(sum(attempt.seconds for attempt in attempts))
    opening = phrase(f"{len(attempts):,} {cause.verb} (", _tasks_of(attempts), f"), costing {cost}")
    rows: list[list[Text]] = [
        [_tasks_of(each), Verbatim(headline) if failed else headline]
        for headline, each in cause.by_headline.items()
    ]
    if len(rows) == 1:
        yield phrase(opening, ": ", rows[0][1])
    else:
        yield phrase(opening, ", for reasons that vary:")
        yield from _first_rows(Table(rows), _ROWS)
    if not failed:
        return
    # Each task's last failure, since its earlier ones are mostly the same.
    last = {attempt.reason: attempt for attempt in {task_of(a.id): a for a in attempts}.values()}
    example = next((a for text, a in last.items() if text not in history.error), None)
    if example and "\n" in example.reason:
        if len(last) > 1:
            yield f"Their full messages differ. This is that of {short(example.id)}:"
        yield Quote(example.reason)


def _tasks_of(attempts: list[AttemptHistory]) -> Names:
    """Each task's name leads to the first of its attempts among these."""
    links: dict[str, str] = {}
    for attempt in attempts:
        links.setdefault(str(name_of(attempt.id)), short(attempt.id))
    return Names(list(links.items()))


def _incidents(history: RunHistory) -> Iterator[Block]:
    if rows := [[f"at {format_duration(i.time)}", shorten_ids(i.text)] for i in history.incidents]:
        yield from _first_rows(Table(rows, numeric=[0]), _INCIDENTS)


def _first_rows(table: Table, count: int) -> Iterator[Block]:
    yield Table(table.rows[:count], table.numeric)
    if rest := table.rows[count:]:
        yield Folded(f"And {len(rest):,} more.", [Table(rest, table.numeric)])
