"""What changed between two JSON values, word by word, without showing a secret."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from os.path import commonprefix
from typing import Any, NamedTuple

from django.utils.html import escape, format_html
from django.utils.safestring import mark_safe

from agentserver.console import display
from agentserver.encoding import storable

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_CONTEXT = 80
# Comparing takes quadratic time. Past this many pairs, a changed stretch is shown as replaced.
_MOST_PAIRS = 4_000_000
_ABSENT: Any = object()


class Difference(NamedTuple):
    path: str
    html: str


def between(name: str, old: Any, new: Any) -> list[Difference]:
    """The parts of a value that differ, each with its path from `name`."""
    return list(_walk(name, (old, new), (display.redacted(old), display.redacted(new))))


def _walk(path: str, real: tuple[Any, Any], shown: tuple[Any, Any]) -> Iterator[Difference]:
    if _json(real[0]) == _json(real[1]):
        return
    if all(isinstance(each, dict) for each in shown):
        for key in {**real[0], **real[1]}:
            yield from _walk(f"{path}.{key}", _both(real, key), _both(shown, key))
    elif all(isinstance(each, list) for each in shown) and len(real[0]) == len(real[1]):
        for at in range(len(real[0])):
            yield from _walk(
                f"{path}[{at}]", (real[0][at], real[1][at]), (shown[0][at], shown[1][at])
            )
    elif _json(shown[0]) == _json(shown[1]):
        yield Difference(path, format_html("<em>{}</em>", "A hidden value has changed."))
    else:
        is_prose = all(isinstance(each, str) and each for each in shown)
        before, after = (storable(each) if is_prose else _json(each) for each in shown)
        yield Difference(path, mark_safe("".join(_marked(before, after))))


def _both(pair: tuple[Any, Any], key: str) -> tuple[Any, Any]:
    return pair[0].get(key, _ABSENT), pair[1].get(key, _ABSENT)


def _json(value: Any) -> str:
    return "" if value is _ABSENT else display.as_json(value)


def _marked(before: str, after: str) -> Iterator[str]:
    """The HTML of both texts in one, with what was removed and what was added marked."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    start = len(commonprefix([old, new]))
    end = len(commonprefix([old[start:][::-1], new[start:][::-1]]))
    removed, added = old[start : len(old) - end], new[start : len(new) - end]
    yield _unchanged("".join(old[:start]))
    for same, gone, come in _stretches(removed, added):
        yield _unchanged(same)
        yield format_html("<del>{}</del>", gone) if gone else ""
        yield format_html("<ins>{}</ins>", come) if come else ""
    yield _unchanged("".join(old[len(old) - end :]))


def _stretches(old: list[str], new: list[str]) -> Iterator[tuple[str, str, str]]:
    """Triples of unchanged, removed and added text."""
    if len(old) * len(new) > _MOST_PAIRS:
        lines = ["".join(words).splitlines(keepends=True) for words in (old, new)]
        old, new = lines if len(lines[0]) * len(lines[1]) <= _MOST_PAIRS else map(_as_one, lines)
    for verb, a, b, c, d in SequenceMatcher(str.isspace, old, new, autojunk=False).get_opcodes():
        gone, come = "".join(old[a:b]), "".join(new[c:d])
        yield (gone, "", "") if verb == "equal" else ("", gone, come)


def _as_one(lines: list[str]) -> list[str]:
    return ["".join(lines)]


def _unchanged(text: str) -> str:
    """Text that both have. The middle of a long stretch is folded."""
    if len(text) < 4 * _CONTEXT:
        return escape(text)
    start = text.rfind(" ", 0, _CONTEXT) + 1 or _CONTEXT
    end = text.find(" ", -_CONTEXT) + 1 or len(text) - _CONTEXT
    return format_html(
        "{}<details><summary>{} unchanged characters</summary>{}</details>{}",
        *(text[:start], f"{end - start:,}", text[start:end], text[end:]),
    )
