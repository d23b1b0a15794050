"""`-reducer aggregate`: the mapper prints `FUNCTION:id<TAB>value`, and gets `id<TAB>result`."""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import reduce
from itertools import chain, groupby, pairwise

from howdah.graph.errors import DataError
from howdah.hadoop.lines import Spans, lengths_of
from howdah.hadoop.rows import expand
from howdah.runtime.display import excerpt
from howdah.schema.arrays import KEY, Array, batch_of, from_bytes
from howdah.shuffle.order import Chunk, already_sorted

Values = Iterator[list[bytes]]  # One key's values, a list at a time.

_LONG = re.compile(rb"[-+]?[0-9]{1,100}")
_DOUBLE = re.compile(
    rb"\s*[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|NaN|Infinity)\s*"
)


class _NotANumber(Exception):
    pass


def _checked(values: list[bytes], pattern: re.Pattern[bytes]) -> list[bytes]:
    distinct = dict.fromkeys(values)
    if not all(map(pattern.fullmatch, distinct)):
        raise _NotANumber(next(value for value in distinct if not pattern.fullmatch(value)))
    return values


def _longs(function: Callable[[Iterable[int]], int]) -> Callable[[Values], bytes]:
    return lambda lists: b"%d" % function(function(map(int, _checked(v, _LONG))) for v in lists)


def _double_sum(lists: Values) -> bytes:
    numbers = chain.from_iterable(map(float, _checked(values, _DOUBLE)) for values in lists)
    # Since Python 3.12, `sum` corrects for rounding, and so can differ from Java's plain addition.
    return java_double(reduce(operator.add, numbers, 0.0))


def _as_utf16(value: bytes) -> bytes:
    return value.decode(errors="replace").encode("utf-16-be")


def _histogram(lists: Values) -> bytes:
    totals: Counter[bytes] = Counter()
    for values in lists:
        for value, times in Counter(values).items():
            item, tab, count = value.rpartition(b"\t")
            totals[item if tab else value] += times * (int(*_checked([count], _LONG)) if tab else 1)
    counts = sorted(totals.values())
    mean = sum(counts) / len(counts)
    squares = reduce(operator.add, ((count - mean) * (count - mean) for count in counts))
    whole = b"%d\t%d\t%d\t%d" % (len(counts), counts[0], counts[len(counts) // 2], counts[-1])
    return b"\t".join([whole, java_double(mean), java_double(math.sqrt(squares / len(counts)))])


_FUNCTIONS: dict[str, Callable[[Values], bytes]] = {
    "LongValueSum": _longs(sum),
    "LongValueMax": _longs(max),
    "LongValueMin": _longs(min),
    "DoubleValueSum": _double_sum,
    "StringValueMax": lambda lists: max(chain.from_iterable(lists), key=_as_utf16),
    "StringValueMin": lambda lists: min(chain.from_iterable(lists), key=_as_utf16),
    "UniqValueCount": lambda lists: b"%d" % len(set(chain.from_iterable(lists))),
    "ValueHistogram": _histogram,
}
_BY_LOWER_NAME = {name.lower().encode(): function for name, function in _FUNCTIONS.items()}
_RESULTS_AT_ONCE = 4096


def java_double(number: float) -> bytes:
    if not math.isfinite(number):
        return {"inf": b"Infinity", "-inf": b"-Infinity", "nan": b"NaN"}[repr(number)]
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{digits}{'' if '.' in digits else '.0'}E{int(exponent)}".encode()


def aggregate(chunks: Iterable[Chunk]) -> Iterator[tuple[Array, Array]]:
    """Yields columns of ids and results. Each of the sorted lines has a tab after its key."""
    ids: list[bytes] = []
    results: list[bytes] = []
    for key, pieces in groupby(_pieces(chunks), operator.itemgetter(0)):
        name, colon, rest = key.partition(b":")
        if not (colon and name.lower() in _BY_LOWER_NAME):
            raise DataError(
                f"The aggregate reducer got the key {excerpt(key)!r}. A key must be FUNCTION:id, "
                f"with one of {', '.join(_FUNCTIONS)}."
            )
        try:
            results.append(_BY_LOWER_NAME[name.lower()](map(operator.itemgetter(1), pieces)))
        except _NotANumber as error:
            raise DataError(
                f"The aggregate reducer got the value {excerpt(error.args[0])!r} for the key "
                f"{excerpt(key)!r}, which is not a number of that kind."
            ) from None
        ids.append(rest)
        if len(ids) == _RESULTS_AT_ONCE:
            yield from_bytes(ids), from_bytes(results)
            ids, results = [], []
    if ids:
        yield from_bytes(ids), from_bytes(results)


def _pieces(chunks: Iterable[Chunk]) -> Iterator[tuple[bytes, list[bytes]]]:
    for chunk in chunks:
        for keys, column in zip(expand(chunk, KEY), expand(chunk), strict=True):
            lines = Spans.of(column, less=1)
            values = lines.between(lines.starts + lengths_of(keys) + 1, lines.ends).column()
            listed, starts = values.to_pylist(), already_sorted(batch_of({KEY: keys})).starts
            for start, end in pairwise([*starts.tolist(), len(keys)]):
                yield keys[start].as_py(), listed[start:end]
