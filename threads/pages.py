"""Cutting a state's values, as JSON, into pages that later turns need not write again.

A *section* is the pages of one long list, one large dict or one other large value. The pages of a
list at the top of the state are plain lists. Any other page is a fragment of the whole state, such
as `{"files": {"a.md": …}}`, so it says itself where it belongs, and a search can test it alone.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import orjson

from agentserver.db import encryption
from agentserver.db.fields import MarkedJsonTextField
from agentserver.encoding import dumps, storable

INSIDE = "\x1f"
"""Follows the state's key in the name of a section that is not a list at the top."""

_PAGE_BYTES = 2048
_LARGE_BYTES = 2048
_FEW_KEYS = 16
_DEEPEST = 4
_SAMPLE, _TINY_BYTES, _TINY_AT_ONCE = 4, 32, 64

Path = tuple[str, ...]


class Page(NamedTuple):
    number: int
    """How many of the section's items come before it."""
    json: bytes
    digest: str


@dataclass
class Section:
    depth: int
    """How many dicts are around the content of each page."""
    pages: list[Page] = field(default_factory=list)
    length: int = 0

    def digest(self, count: int | None = None) -> str:
        return _digest(" ".join(page.digest for page in self.pages[:count]).encode())

    def summary(self) -> list[Any]:
        """Its entry in `Thread.paged_lists`. One from 0.1.0 has only the first two parts."""
        return [len(self.pages), self.digest(), self.depth, self.length]


class Encoded:
    """A state's values as JSON, which is worth making before the thread is locked."""

    def __init__(self, values: Any) -> None:
        self.sections: dict[str, Section] = {}
        rest = self._record(values, ()) if isinstance(values, dict) else dumps(values)
        # Version 0.1.0 would search such a thread without its pages. The mark makes it fail.
        is_marked = any(section.depth for section in self.sections.values())
        self.rest = orjson.Fragment(MarkedJsonTextField.MARK.encode() * is_marked + rest)
        """What is on no page: the small values, and the last items of each list and dict."""

    def _record(self, values: dict[Any, Any], path: Path) -> bytes:
        return dumps(
            {
                key: orjson.Fragment(self._value(value, (*path, key))) if _is_name(key) else value
                for key, value in values.items()
            }
        )

    def _value(self, value: Any, path: Path) -> bytes:
        if isinstance(value, list):
            return self._paged(path, b"[]", _elements(value))
        if isinstance(value, dict) and all(type(key) is str for key in value):
            if len(value) <= _FEW_KEYS and len(path) < _DEEPEST:
                return self._record(value, path)
            return self._paged(path, b"{}", _entries(value))
        if len(json := dumps(value)) < _LARGE_BYTES:
            return json
        if json[0] in b"[{":
            return self._value(orjson.loads(json), path)
        page = self._add_page(path, json, 1, is_list=False)
        return dumps(
            page.digest
        )  # It keeps the key's place, and is nothing that a search asks for.

    def _paged(self, path: Path, brackets: bytes, runs: Iterable[tuple[int, bytes]]) -> bytes:
        """Put full pages in a section, and give the items after them."""
        waiting: list[bytes | memoryview] = []
        count = size = 0
        for length, json in runs:
            waiting.append(json[1:-1] if len(json) < _PAGE_BYTES else memoryview(json)[1:-1])
            count, size = count + length, size + len(json)
            if size >= _PAGE_BYTES:
                self._add_page(path, _joined(brackets, waiting), count, is_list=brackets == b"[]")
                waiting, count, size = [], 0, 0
        return _joined(brackets, waiting)

    def _add_page(self, path: Path, json: bytes, count: int, *, is_list: bool) -> Page:
        name, depth = path[0], 0
        if len(path) > 1 or not is_list:
            name, depth = f"{name}{INSIDE}{_digest(dumps(path))[:12]}", len(path)
            opening = b"".join(b"{%b:" % dumps(key) for key in path)
            json = b"".join((opening, json, b"}" * depth))
        section = self.sections.setdefault(name, Section(depth))
        section.pages.append(page := Page(section.length, json, _digest(json)))
        section.length += count
        return page


def restore(values: dict[str, Any], name: str, depth: int, pages: list[Any]) -> dict[str, Any]:
    """The values with a section's parsed pages put back. `values` is left as it is."""
    if not depth:
        return {**values, name: [item for items in (*pages, values[name]) for item in items]}
    (key,) = pages[0]
    inner = [page[key] for page in pages]
    if depth > 1:
        return {**values, key: restore(values[key], name, depth - 1, inner)}
    if isinstance(rest := values[key], list):
        return restore(values, key, 0, inner)
    if isinstance(rest, dict):
        return {**values, key: {k: v for entries in (*inner, rest) for k, v in entries.items()}}
    return {**values, key: inner[0]}


def _elements(items: list[Any]) -> Iterator[tuple[int, bytes]]:
    step = _step(len(items), items[:_SAMPLE])
    for start in range(0, len(items), step):
        yield len(run := items[start : start + step]), dumps(run)


def _entries(entries: dict[str, Any]) -> Iterator[tuple[int, bytes]]:
    step, rest = _step(len(entries), islice(entries.values(), _SAMPLE)), iter(entries.items())
    while run := dict(islice(rest, step)):
        yield len(run), dumps(run)


def _step(length: int, first: Iterable[Any]) -> int:
    """How many items to encode at once. Many numbers would be slow one by one."""
    is_tiny = length > _TINY_AT_ONCE and all(
        isinstance(each, int | float | None) or (isinstance(each, str) and len(each) <= _TINY_BYTES)
        for each in first
    )
    return _TINY_AT_ONCE if is_tiny else 1


def _joined(brackets: bytes, runs: list[bytes | memoryview]) -> bytes:
    separated = [each for run in runs for each in (b",", run)]
    return b"".join((brackets[:1], *separated[1:], brackets[1:]))


def _is_name(key: Any) -> bool:
    return type(key) is str and INSIDE not in key and storable(key) == key


def _digest(content: bytes) -> str:
    return encryption.digest(content)[:32]
