"""Mistakes that no one task can see, since another may have records of a kind that it has not.

One is a join in which none of an input's keys can match, such as text against integers. The other
is a column that a verb names and no row has. Tasks report what they saw, and the master compares.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from howdah.graph.operators import JoinRule, Limit
from howdah.graph.protocol import Counters, KeyKind
from howdah.graph.stage import Stage
from howdah.graph.trees import all_nodes, nodes_in

Verb = int | str  # A join's number, or another verb's site.
_READ = ("MAP_INPUT_RECORDS", "MAP_SKIPPED_RECORDS")


def column_key(name: str, site: str) -> str:
    """Names a verb's use of a column in `Done.columns`."""
    return f"{site}\0{name}"


def merged_columns(known: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """Keeps the least error of each, which is the empty one if any task saw the column."""
    return {**known, **{key: min(error, known.get(key, error)) for key, error in more.items()}}


def merged_kinds(known: Iterable[KeyKind], more: Iterable[KeyKind]) -> tuple[KeyKind, ...]:
    """Keeps the least example of each, so that the order in which tasks end does not show."""
    kinds = sorted((*known, *more), key=lambda each: each.example, reverse=True)
    return tuple({(k.join, k.side, k.input, k.kind): k for k in kinds}.values())


class Cutoff(NamedTuple):
    """A limit. If the stage's counters add up to less, it has kept no record from any verb."""

    stage: int
    counters: tuple[str, ...]
    most: int

    def is_reached(self, finished: Mapping[int, Counters]) -> bool:
        counts = finished[self.stage].get("task", {})
        return sum(counts.get(name, 0) for name in self.counters) >= self.most


class LateChecks(NamedTuple):
    joins: tuple[JoinRule, ...] = ()
    stages: Mapping[Verb, Sequence[int]] = {}  # Those whose tasks see the verb's records.
    cutoffs: Mapping[Verb, set[Cutoff]] = {}  # Those that may keep records from it.

    def error(
        self,
        finished: Mapping[int, Counters],
        kinds: Iterable[KeyKind],
        columns: Iterable[Mapping[str, str]],
    ) -> str:
        """From what the finished stages saw, for the verbs that have seen all their records."""

        def is_due(verb: Verb) -> bool:
            if verb not in self.stages or not all(n in finished for n in self.stages[verb]):
                return False
            return not any(each.is_reached(finished) for each in self.cutoffs[verb])

        if not self.stages:
            return ""
        kinds, reports = list(kinds), reduce(merged_columns, columns, dict[str, str]())
        errors = [error for key, error in sorted(reports.items()) if is_due(key.partition("\0")[0])]
        errors += (_error(rule, kinds) for rule in self.joins if is_due(rule.number))
        return next(filter(None, errors), "")


def late_checks(stages: Sequence[Stage]) -> LateChecks:
    joins: dict[int, JoinRule] = {}
    seeing: dict[Verb, list[int]] = {}
    cutoffs: dict[Verb, set[Cutoff]] = {}
    upstream: dict[int | None, set[Cutoff]] = {}  # By stage: its own, and those before it.
    for stage in stages:
        found = upstream[stage.number] = set()
        for source in stage.inputs:
            found |= upstream.get(source.stage, set())
            if source.limit:  # A side's records are not counted, so its limit is taken as reached.
                found.add(Cutoff(stage.number, _READ, 0 if source.is_side else source.limit))
        for counter, operators in _phases(stage):
            found |= {Cutoff(stage.number, (counter,), n.most) for n in nodes_in(operators, Limit)}
            for node in all_nodes(operators):
                if isinstance(node, JoinRule):
                    joins[node.number] = node
                    verb: Verb = node.number
                elif not (verb := getattr(node, "site", "")):
                    continue
                seeing.setdefault(verb, []).append(stage.number)
                cutoffs.setdefault(verb, set()).update(found)
    return LateChecks(tuple(joins.values()), seeing, cutoffs)


def _phases(stage: Stage) -> Iterator[tuple[str, object]]:
    """The operators of its maps and then of its reduces, each with the counter of their results."""
    if pipeline := stage.pipeline:
        yield "MAP_OUTPUT_RECORDS", (pipeline.branches, pipeline.exchange)
        yield "REDUCE_OUTPUT_RECORDS", pipeline.reduce_ops


def never_match(rule: JoinRule, left: str, right: str, source: str = "") -> str:
    return (
        f"The join's keys{source and f' in `{source}`'} can never match: the left side has {left}, "
        f"and the right side has {right}. Give both one type: "
        '`types={"column": "int"}` in `howdah.read` does so for a CSV column, which is '
        f"otherwise text.\nIn {rule.site}"
    )


def _error(rule: JoinRule, seen: Iterable[KeyKind]) -> str:
    kinds = sorted((k for k in seen if k.join == rule.number), key=lambda k: (k.input, k.example))
    for side, source in dict.fromkeys((each.side, each.input) for each in kinds):
        own = [each for each in kinds if (each.side, each.input) == (side, source)]
        others = [each for each in kinds if each.side != side]
        names = [{each.kind for each in some} for some in (own, others)]
        if others and "" not in names[0] | names[1] and not names[0] & names[1]:
            left, right = (own[0], others[0]) if side == "left" else (others[0], own[0])
            return never_match(rule, left.example, right.example, source)
    return ""
