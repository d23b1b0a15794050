"""Refuses to compare CSV text that is meant as numbers, since as text 9 is greater than 10."""

from collections.abc import Sequence

from msgspec.structs import replace

from howdah.formats.input_types import untyped_columns
from howdah.graph.errors import DataError
from howdah.graph.operators import Aggregate, Exchange, ordering_columns
from howdah.graph.plan import StagePlan
from howdah.graph.protocol import SetupWork
from howdah.graph.stage import Stage
from howdah.operators.columns import Column, plain_array
from howdah.runtime import terms
from howdah.runtime.display import brief
from howdah.schema.arrays import Array
from howdah.schema.to_arrow import column_of
from howdah.schema.types import arrow_kind, load_types

_NUMERAL = r"^\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*$"


def with_untyped_columns(
    op: Exchange | None, stage: Stage, work: SetupWork, plan: StagePlan
) -> StagePlan:
    sources = [*zip(stage.inputs, work.inputs, strict=True)]
    sources += zip(stage.inspected_sources, work.sources, strict=False)
    if not isinstance(op, Aggregate):
        untyped = untyped_columns(sources)
        return replace(plan, unsure_columns=tuple(n for n in ordering_columns(op) if n in untyped))
    wanted = dict.fromkeys(
        m.column for m in op.measures if not m.function.startswith("count") and m.column
    )
    untyped = untyped_columns(sources) if wanted else ()
    typed = {n for s, _ in sources for n in (*(s.reading.types or ()), *load_types(s.stored_types))}
    unsure = (name for name in wanted if name in untyped or name not in typed or op.by is None)
    return replace(plan, untyped_columns=untyped, unsure_columns=tuple(unsure) if untyped else ())


def refuse_misordered(name: str, column: Column) -> None:
    """Words and dates pass. Numerals never do, since another map may have longer ones."""
    column = column_of(column) if isinstance(column, list) else plain_array(column)
    if isinstance(column, list) or arrow_kind(column.type) != "string":
        return
    if not len(numerals := _numerals_in(text := column.drop_null())):
        return
    # Many cells may be "NA" or empty, so the different values are counted as well.
    if 2 * len(numerals) >= len(text) or 2 * len(numerals.unique()) >= len(text.unique()):
        raise _refusal(f"Rows cannot be put in order by {_as_text(name)}", [name])


def refuse_untyped(plan: StagePlan, name: str, column: Column, is_pair: bool) -> None:
    """A function may have moved a column under another name. Then only numerals are refused."""
    if isinstance(column, list) or arrow_kind(column.type) != "string":
        return
    subject = "`aggregate` cannot compute with"
    if name in plan.untyped_columns and not is_pair:
        raise _refusal(f"{subject} {_as_text(name)}", [name])
    if len(numerals := _numerals_in(plain_array(column))):
        what = f"the text {brief(numerals[0].as_py())}, which may come from a CSV column"
        raise _refusal(f"{subject} {what}", plan.untyped_columns)


def _numerals_in(text: Array) -> Array:
    import pyarrow.compute as pc  # It is slow to import, and few jobs get this far.

    return text.filter(pc.match_substring_regex(text, _NUMERAL))


def _as_text(name: str) -> str:
    return f"the CSV column {brief(name)}, which is text"


def _refusal(problem: str, suspects: Sequence[str]) -> DataError:
    example = terms.assignment("types", {suspects[-1]: "int"})
    return DataError(
        f"{problem}: 9 would be greater than 10. Name "
        f"{'it' if len(suspects) == 1 else ' and '.join(map(brief, suspects[:20]))} in `types`, as "
        f'in {example}, or as "string" if it is meant as text.'
    )
