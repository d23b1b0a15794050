"""A plan as text."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

from howdah.graph.operators import (
    Aggregate,
    Call,
    Compute,
    Count,
    Distinct,
    Draw,
    Drop,
    Exchange,
    Filter,
    Finish,
    Function,
    Fused,
    Group,
    Join,
    JoinRule,
    Limit,
    Lookup,
    NoteKeys,
    Op,
    Portion,
    Prune,
    Rename,
    Scan,
    Scatter,
    Select,
    Sort,
    rejects_of,
)
from howdah.graph.stage import Input, Stage

Partitions = Callable[[Input], Iterable[str]]  # Says which of an input's folders are read.
_TO_OBJECTS = "  [rows become objects]"


def explain(stages: Sequence[Stage], partitions: Partitions) -> str:
    return "\n".join(line for stage in stages for line in _stage(stage, partitions))


def describe(op: Op | Exchange) -> str:
    """Empty for an operator that the planner adds, and that stands for no verb."""
    match op:
        case Call(kind="map_batches"):
            return f"{_function(op.function)}, on {op.batch_format} batches"
        case Call(on=tuple(names)):
            return f"{_function(op.function)}, on {_names(names)}"
        case Call() | Finish():
            return _function(op.function)
        case Filter():
            return f"filter {op.predicate}"
        case Compute():
            return f"with_column {op.name} = {op.expression}"
        case Select() | Drop():
            return f"{type(op).__name__.lower()} {_names(op.names)}"
        case Rename():
            pairs = zip(op.names, op.new_names, strict=True)
            return f"rename {', '.join(f'{old} to {new}' for old, new in pairs)}"
        case Portion():
            return f"split, from {op.low:g} to {op.high:g}" + f", on {_names(op.on)}" * bool(op.on)
        case Draw(fraction=fraction):
            return "number the copies" if fraction is None else f"sample {fraction:g}"
        case Scatter():
            return "put in a random order"
        case Prune() | NoteKeys():
            return ""
        case Fused():
            return ", then ".join(map(describe, op.calls)) + ", in one loop"
        case Lookup():
            return f"{_join(op.join)}, looking up `{op.side}`"
        case Limit():
            return f"stop after {op.most:,}"
        case Count():
            return "count"
        case Group():
            functions = filter(None, [op.combiner, op.reducer])
            keys = f"group by {_names(op.by)}{_in_order(op.order_by)}"
            return ", ".join([keys, *map(_function, functions)])
        case Aggregate():
            measures = (
                f"{m.function}({m.column or '*'}{f', {m.fraction}' * (m.function == 'quantile')})"
                for m in op.measures
            )
            return f"aggregate {', '.join(measures)} by {_names(op.by)}"
        case Distinct(on=tuple(names)):
            which = "last" if op.keeps_last else "first"
            return f"the {which} row of each {_names(names)}{_in_order(op.order_by)}"
        case Distinct():
            return "distinct"
        case Sort(by=()):
            return f"the first {op.limit:,}"
        case Sort():
            columns = zip(op.by or ["key"], op.descending, strict=True)
            text = f"sort by {', '.join(name + ' descending' * down for name, down in columns)}"
            return text if op.limit is None else f"{text}, the first {op.limit:,}"
        case Join(rule):
            return _join(rule)


def _stage(stage: Stage, partitions: Partitions) -> Iterator[str]:
    pipeline = stage.pipeline
    assert pipeline
    title = f"Stage {stage.number + 1}: {stage.name}"
    match pipeline.exchange:
        case Join(rule) if rule.can_broadcast:
            title += f", which runs only if its {rule.held} side is too large to look up"
    yield title
    loaded = {name for source in stage.inputs for name in source.sides}
    ends_in_tables = False
    for source, branch in zip(stage.inputs, pipeline.branches, strict=True):
        if source.name in loaded or not source.is_side:
            yield f"  {_scan(source, branch.scan, stage)}"
            yield from (f"    {line}" for line in partitions(source) if source.where)
            ends_in_tables |= yield from _operators(branch.ops, branch.scan.as_tables)
    if exchange := pipeline.exchange:
        is_called = isinstance(exchange, Group) and exchange.reducer and not exchange.takes_tables
        yield f"  shuffle: {describe(exchange)}" + _TO_OBJECTS * bool(ends_in_tables and is_called)
        yield from _operators(pipeline.reduce_ops, ends_in_tables and not is_called)


def _operators(ops: Sequence[Op], are_tables: bool) -> Generator[str, None, bool]:
    """Returns whether rows may still be in tables after them."""
    for op in ops:
        call = op.calls[0] if isinstance(op, Fused) else op
        gives_tables = are_tables
        if isinstance(call, Call):
            keeps_form = call.takes_columns and not call.is_paced
            gives_tables = call.takes_tables or (are_tables and keeps_form)
        aside = ", setting rejects aside" * bool(rejects_of(op))
        if text := describe(op):
            yield f"    {text}{aside}" + _TO_OBJECTS * (are_tables and not gives_tables)
        are_tables = gives_tables
    return are_tables


def _scan(source: Input, scan: Scan, stage: Stage) -> str:
    if source.stage is not None:
        text = f"the {'rejects' if source.rejects else 'results'} of stage {source.stage + 1}"
    elif source.is_side:  # The planner has named it.
        text = "stored results" if source.is_stored else f"`{os.path.basename(source.paths[0])}`"
    else:
        text = f"`{source.name}`"
    text = f"load `{source.name}` from {text}" if source.is_side else f"read {text}"
    if source.stage is None and not source.is_stored:
        text += f" ({source.reading.format}) as {'tables' if scan.as_tables else 'objects'}"
        if (columns := source.reading.select if scan.columns is None else scan.columns) is not None:
            text += f", columns: {', '.join(columns or ['none'])}"
    if source.limit:
        text += f", the first {source.limit:,}"
    numbers = {each.name: each.stage + 1 for each in stage.inputs if each.stage is not None}
    joins = " or ".join(f"stage {numbers[name]}" for name in source.unless)
    return f"unless {joins} ran, {text}" if joins else text


def _function(function: Function) -> str:
    return function.site.partition(":\n")[0] or function.name


def _join(rule: JoinRule) -> str:
    return f"{rule.how} join on {_names(rule.left_on)}"


def _in_order(names: Sequence[str]) -> str:
    return f" in order of {_names(names)}" if names else ""


def _names(names: Sequence[str] | None) -> str:
    return "key" if names is None else ", ".join(names) or "nothing"
