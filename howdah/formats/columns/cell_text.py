"""Respells a cell, as people type it, in the one way that Arrow's casts read.

A spelling that is not recognised is left for the cast to refuse.
"""

import datetime
import json
import re
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any, Literal

_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], "true"),
    **dict.fromkeys(["false", "f", "no", "n", "0"], "false"),
}
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    name: number for number, month in enumerate(MONTHS, 1) for name in (month, month[:3], month[:4])
}
_DATE = re.compile(
    r"(\d{1,4}|[a-z]+)[-/. ](\d{1,4}|[a-z]+),?[-/. ](\d{1,4})(?:(?:T|,? +)(\d.*))?", re.I
)
_TIME = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? *([ap]m)? *(z|utc|[-+][\d:]+)?", re.I)

# The setting `decimal_mark`, or "found" if it is not set and a CSV file's first rows show a comma.
DecimalMark = Literal[".", ",", "found"] | None

NUMBER_KINDS = ("int64", "float64", "decimal")  # As `arrow_kind` names them.
COMMA_MARKS = (",", "found")

# Either mark could group thousands here. The first pattern is for Arrow.
AMBIGUOUS_COMMA = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_BY_COMMAS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_SPACE = re.compile(r"[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\u2019]")
_GROUPED_BY_SPACES = re.compile(rf"-?[1-9]\d{{0,2}}({_SPACE.pattern}\d{{3}})+([.,]\d+)?")
_MARKED = re.compile(r"-?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_FRACTION = re.compile(r"-?\d*([.,])\d+([eE][-+]?\d+)?")
_DECIMAL = re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?")
_SWAPPED = str.maketrans(",.", ".,")
_ADVICE = 'A comma or point may mark thousands or decimals: set `decimal_mark` to "," or "."'


def respell(value: Any, kind: str, mark: DecimalMark = None) -> Any:
    """`kind` is an `arrow_kind`. Raises ValueError, with advice, if the cell has two readings."""
    is_nested = kind in ("list", "map", "struct")
    if value is None or (is_nested and not isinstance(value, str)):
        return value
    if isinstance(value, bytes) and kind == "binary":
        return value
    text = _as_text(value)
    if kind in ("string", "binary"):
        return text
    if not (text := text.strip()):
        return None
    if kind in NUMBER_KINDS:  # `decimal_mark` applies to text, not to a stored number.
        return respell_number(
            text, mark if isinstance(value, str | bytes) else ".", kind == "int64"
        )
    return json.loads(text) if is_nested else _SPELLERS.get(kind, str)(text)


def _as_text(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.decode() if isinstance(value, bytes) else str(value)


def _timestamp(text: str) -> str:
    if not (match := _DATE.fullmatch(text)):
        return text
    first, second, last, clock = match.groups()
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, last
    elif len(last) != 4:
        raise ValueError("Its year is in doubt: state its format, as in date(%d/%m/%y)")
    elif not first.isdigit() or (second.isdigit() and int(second) > 12):
        month, day, year = first, second, last
    elif not second.isdigit() or int(first) > 12 or int(first) == int(second):
        day, month, year = first, second, last
    else:
        raise ValueError(
            "Its day and month could be either way round: state its format, as in date(%d/%m/%Y)"
        )
    if not (month.isdigit() or month.lower() in _MONTH_NUMBERS):
        raise ValueError("Its month is neither a number nor an English name")
    date = datetime.date(int(year), _MONTH_NUMBERS.get(month.lower()) or int(month), int(day))
    return f"{date} {_time(clock)}" if clock else str(date)


def _date(text: str) -> str:
    return _timestamp(text).removesuffix(" 00:00:00")  # Spreadsheets and pandas add midnight.


def _time(text: str) -> str:
    if not (match := _TIME.fullmatch(text)):
        return text
    hour, minute, second, fraction, half, zone = match.groups("")
    if half:
        if int(hour) > 12:
            return text
        hour = str(int(hour) % 12 + 12 * (half.lower() == "pm"))
    zone = "Z" if zone.isalpha() else zone
    return f"{hour:0>2}:{minute}:{second or '00'}{fraction.rstrip('0').rstrip('.')}{zone}"


def _duration(text: str) -> datetime.timedelta:
    if not (match := re.fullmatch(r"(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d{1,6})?)", text)):
        raise ValueError("Write a duration as 1:30:00")
    hours, minutes, seconds = map(float, match.groups())
    return datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds)


_SPELLERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: _BOOLEANS.get(text.lower(), text),
    "date": _date,
    "time": _time,
    "timestamp": _timestamp,
    "duration": _duration,
    "uuid": uuid.UUID,
}


def has_decimal_commas(cells: Iterable[str]) -> bool:
    """Whether a comma must be the decimal mark in some cell, and a point in none."""
    numbers = (_FRACTION.fullmatch(_bare(cell.strip())) for cell in cells)
    return {each[1] for each in numbers if each and not _AMBIGUOUS.fullmatch(each[0])} == {","}


def respell_number(text: str, mark: DecimalMark, is_integer: bool) -> str:
    """With a decimal point and no grouping. Raises ValueError if `decimal_mark` must decide."""
    text = _bare(text)
    if not _MARKED.fullmatch(text):
        return text
    if mark in (None, "found") and _is_in_doubt(text, mark, is_integer):
        raise ValueError(_ADVICE)
    if mark in COMMA_MARKS:
        text = text.translate(_SWAPPED)
    if _GROUPED_BY_COMMAS.fullmatch(text):
        text = text.replace(",", "")
    elif "," in text and mark in (".", ","):
        raise ValueError(f'It is not a number with the `decimal_mark` "{mark}"')
    if not is_integer:
        return text
    whole = re.sub(r"\.0*$", "", text)
    return "0" if whole in ("", "-") else whole  # SPSS writes zero as .00.


def respell_decimal(text: str, precision: int, scale: int) -> str:
    """With `scale` decimals and no exponent. Raises ValueError unless the number fits exactly."""
    exact = Context(prec=precision, traps=[Inexact, InvalidOperation])
    with suppress(Inexact, InvalidOperation):
        if _DECIMAL.fullmatch(text):
            return format(exact.quantize(Decimal(text, exact), Decimal(f"1e{-scale}")), "f")
    raise ValueError("a number does not fit the decimal type")


def _is_in_doubt(text: str, mark: DecimalMark, is_integer: bool) -> bool:
    if mark == "found":
        return "." in text or bool(_AMBIGUOUS.fullmatch(text))
    if _AMBIGUOUS.fullmatch(text):  # The column's type says what `1,234` and `1.234` can be.
        return ("." if is_integer else ",") in text
    return not _GROUPED_BY_COMMAS.fullmatch(text) and ("," in text or text.count(".") > 1)


def _bare(text: str) -> str:
    """With a plain sign, and without the spaces or apostrophes that group thousands."""
    text = re.sub(r"^\+(?=[\d.,])", "", text.replace("\N{MINUS SIGN}", "-"))
    return _SPACE.sub("", text) if _GROUPED_BY_SPACES.fullmatch(text) else text
