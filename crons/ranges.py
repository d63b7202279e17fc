"""Spelling a schedule's ranges out as lists, since croniter misreads some of them.

It takes a range with equal ends for the whole field. Some versions do the same with a step that
starts at the field's last value, and lose count of a step where a range wraps around.
"""

import re
from typing import NamedTuple

_ITEM = re.compile(r"(?P<low>\w+)(-(?P<high>\w+))?(/(?P<step>\d+))?(?P<nth>#\d)?", re.ASCII)


class _Field(NamedTuple):
    values: range
    names: dict[str, int]


def _numbered(names: str, first: int) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


_WEEKDAY = _Field(range(7), _numbered("sun mon tue wed thu fri sat 7", 0))
_FIELDS = (
    _Field(range(60), {}),
    _Field(range(24), {}),
    _Field(range(1, 32), {}),
    _Field(range(1, 13), _numbered("jan feb mar apr may jun jul aug sep oct nov dec", 1)),
    _WEEKDAY,
    _Field(range(60), {}),
    _Field(range(1970, 2100), {}),
)


def spelt_out(expression: str) -> str:
    """The same schedule with lists for ranges. What is not understood is left for croniter."""
    written = expression.lower().split()
    if not 5 <= len(written) <= len(_FIELDS):
        return expression
    return " ".join(
        ",".join(_as_list(item, field) for item in text.split(","))
        for text, field in zip(written, _FIELDS, strict=False)
    )


def _as_list(item: str, field: _Field) -> str:
    if not (parts := _ITEM.fullmatch(item)) or not (parts["high"] or parts["step"]):
        return item
    last, step = str(field.values[-1]), int(parts["step"] or 1)
    to_last_day = parts["high"] == "l" and last == "31"
    low = _number(parts["low"], field)
    high = _number(last if to_last_day else parts["high"] or last, field)
    if low is None or high is None or not step:
        return item
    if field is _WEEKDAY and low == 7:  # Sunday is both 0 and 7.
        low, high = 0, high % 7
    values = list(range(low, high + 1))
    if low > high:
        if field is _FIELDS[-1]:  # Years do not wrap around.
            return item
        values = [*range(low, field.values.stop), *range(field.values.start, high + 1)]
    chosen = (value % 7 if field is _WEEKDAY else value for value in values[::step])
    return ",".join(f"{value}{parts['nth'] or ''}" for value in chosen)


def _number(text: str, field: _Field) -> int | None:
    if text.isdigit() and int(text) in field.values:
        return int(text)
    return field.names.get(text)
