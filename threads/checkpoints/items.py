"""A thread's shared items, each of which is a piece of a value or a group of parts.

An item never changes, and its number is never used for anything else. So what a process knows
about a number cannot become wrong. The item can only be deleted, once nothing refers to it.
"""

import os
from collections.abc import Mapping
from typing import Any
from zlib import crc32

from threads.checkpoints.packing import Node
from threads.checkpoints.values import Part, Shape

INLINE_BYTES = 96
ITEM_OVERHEAD = 200
"""About what an item takes in memory, besides its bytes."""

_SHORTEST_GROUP, _LONGEST_GROUP, _GROUP_ODDS = 4, 24, 5
_GENERATION_BYTES = 16 * 2**20

Content = bytes | tuple[Any, ...]


def is_group(number: int) -> bool:
    """Groups have odd numbers, so that SQL need not open a piece to see that it leads nowhere."""
    return bool(number & 1)


def weight(content: Content) -> int:
    return ITEM_OVERHEAD + (len(content) if isinstance(content, bytes) else weight_of(content))


def weight_of(group: tuple[Any, ...]) -> int:
    return sum(weight(each) if not isinstance(each, int) else 40 for each in group)


class Resolver:
    """Turns stored nodes back into parts, and notes which items that took."""

    def __init__(self, *sources: Mapping[int, Content]) -> None:
        self._sources = sources
        self._groups: dict[int, Part] = {}
        self.used: dict[int, Content] = {}

    def part(self, node: Node) -> Part:
        if isinstance(node, int):
            return self._item(node)
        if isinstance(node, bytes):
            return node
        parts = [node[0]]
        for child in node[1:]:
            part = self.part(child)
            if isinstance(child, int) and is_group(child):
                parts += part[1:]
            else:
                parts.append(part)
        return tuple(parts)

    def _item(self, number: int) -> Part:
        for source in self._sources:
            if (content := source.get(number)) is not None:
                self.used[number] = content
                if isinstance(content, bytes):
                    return content
                if number not in self._groups:
                    self._groups[number] = self.part(content)
                return self._groups[number]
        raise LookupError(f"The checkpoint refers to item {number}, which is not stored")


class Pool:
    """The stored items that a writer has lately seen in one thread, by their content.

    It forgets those that went unused while two generations of others arrived.
    """

    def __init__(self) -> None:
        self._recent: dict[Content, tuple[Content, int]] = {}
        self._older: dict[Content, tuple[Content, int]] = {}
        self._arrived = 0
        # A random start keeps apart writers that know nothing of each other.
        self._last = int.from_bytes(os.urandom(8)) >> 3 << 1
        self.is_informed = False
        """Whether the writer has read anything of the thread."""

    def learn(self, items: Mapping[int, Content]) -> None:
        if self._arrived > _GENERATION_BYTES:
            self._older, self._recent, self._arrived = self._recent, {}, 0
        recent, older = self._recent, self._older
        for number, content in items.items():
            if content not in recent and content not in older:
                self._arrived += weight(content)
            recent[content] = content, number

    def number(self, content: Content) -> int | None:
        if found := self._recent.get(content):
            return found[1]
        if found := self._older.get(content):
            self._recent[found[0]] = found
            return found[1]
        return None

    def held(self, piece: bytes) -> Any:
        found = self._recent.get(piece) or self._older.get(piece)
        return found[0] if found else piece

    def new_number(self, content: Content) -> int:
        self._last += 2
        return self._last + isinstance(content, tuple)


class Placer:
    """Turns parts into stored nodes for one statement, and collects the items that are new.

    A long run of parts becomes a tree of groups. Where a group ends depends on its members and not
    on their position, so two lists with a long run in common have its groups in common too.
    """

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.added: dict[Content, int] = {}

    def place(self, part: Part) -> Node:
        if isinstance(part, bytes):
            return part if len(part) <= INLINE_BYTES else self._number(part)
        nodes, tail = list(map(self.place, part[1:])), list[Node]()
        while len(nodes) >= _SHORTEST_GROUP:
            nodes, rest = self._grouped(nodes)
            tail = rest + tail
        return part[0], *nodes, *tail

    def _grouped(self, nodes: list[Node]) -> tuple[list[Node], list[Node]]:
        """The numbers of the groups that are complete, and the nodes after them."""
        groups: list[Node] = []
        start = 0
        for end, node in enumerate(nodes, 1):
            length = end - start
            if length >= _SHORTEST_GROUP and (length == _LONGEST_GROUP or _ends_a_group(node)):
                groups.append(self._number((Shape.GROUP, *nodes[start:end])))
                start = end
        return groups, nodes[start:]

    def _number(self, content: Content) -> int:
        if not (number := self.pool.number(content) or self.added.get(content)):
            number = self.added[content] = self.pool.new_number(content)
        return number


def _ends_a_group(node: Node) -> bool:
    while isinstance(node, tuple):
        node = node[-1]
    return (node if isinstance(node, int) else crc32(node)) % _GROUP_ODDS == 0
