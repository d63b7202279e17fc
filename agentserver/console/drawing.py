"""Laying a graph out in rows, for the template that draws it as SVG."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from graphlib import TopologicalSorter

from agentserver.api.errors import TooLarge
from agentserver.encoding import Json

_MOST_NODES = 150
_HEIGHT, _ROW, _GAP, _LANE, _MARGIN, _CHARACTER = 30, 62, 18, 14, 8, 7
_LONGEST_LABEL = 40
_ENDS = {"__start__": "start", "__end__": "end"}

Pair = tuple[str, str]


@dataclass
class Node:
    label: str
    kind: str
    x: int = 0
    """The centre."""
    y: int = 0
    row: int = 0
    height = _HEIGHT

    @property
    def width(self) -> int:
        return len(self.label) * _CHARACTER + 26

    @property
    def left(self) -> int:
        return self.x - self.width // 2

    @property
    def top(self) -> int:
        return self.y - _HEIGHT // 2


@dataclass
class Layout:
    """The positions of a graph's nodes and edges, in SVG coordinates."""

    nodes: list[Node]
    edges: list[tuple[str, bool]]
    """Each one's path, and whether it is conditional."""
    left: int
    width: int
    height: int


def layout(graph: Json, waiting: Collection[str] = ()) -> Layout:
    """Lay out a graph from `GET /assistants/{id}/graph`, and mark the `waiting` nodes."""
    if len(graph["nodes"]) > _MOST_NODES:
        raise TooLarge(f"It has more than {_MOST_NODES} nodes.")
    nodes = {each["id"]: _node(str(each["id"]), waiting) for each in graph["nodes"]}
    pairs = {(e["source"], e["target"]): bool(e.get("conditional")) for e in graph["edges"]}
    rows = _place_in_rows(nodes, list(pairs))
    reach = max(node.left + node.width for node in nodes.values())
    edges, lanes = [], {-1: 0, 1: 0}
    for source, target in sorted(pairs, key=lambda p: abs(nodes[p[0]].row - nodes[p[1]].row)):
        start, end = nodes[source], nodes[target]
        if end.row == start.row + 1:
            path = _downward(start, end)
        else:
            side = 1 if end.row > start.row else -1
            lanes[side] += 1
            path = _around(start, end, side, reach + lanes[side] * _LANE, rows)
        edges.append((path, pairs[source, target]))
    left, right = (reach + lanes[side] * _LANE + _MARGIN for side in (-1, 1))
    return Layout(list(nodes.values()), edges, -left, left + right, len(rows) * _ROW)


def _node(name: str, waiting: Collection[str]) -> Node:
    kind = "waiting" if name in waiting else "end" if name in _ENDS else "step"
    label = _ENDS.get(name, name)
    return Node(label if len(label) <= _LONGEST_LABEL else f"{label[:_LONGEST_LABEL]}…", kind)


def _place_in_rows(nodes: dict[str, Node], pairs: list[Pair]) -> list[list[Node]]:
    """Put each node in a row below all that lead to it, with the end last."""
    above = _without_cycles(list(nodes), pairs)
    if "__end__" in above:
        above["__end__"] = set(nodes) - {"__end__"}
    rows: dict[int, list[Node]] = defaultdict(list)
    for name in TopologicalSorter(above).static_order():
        nodes[name].row = max((nodes[parent].row + 1 for parent in above[name]), default=0)
        rows[nodes[name].row].append(nodes[name])
    for number, row in rows.items():
        left = -(sum(node.width + _GAP for node in row) - _GAP) // 2
        for node in row:
            node.x, node.y = left + node.width // 2, number * _ROW + _ROW // 2
            left += node.width + _GAP
    return [rows[number] for number in sorted(rows)]


def _without_cycles(names: list[str], pairs: list[Pair]) -> dict[str, set[str]]:
    """Map each node to its parents, leaving out the edges that close a cycle."""
    above: dict[str, set[str]] = {}

    def visit(name: str, path: set[str]) -> None:
        above[name] = set()
        for target in (target for source, target in pairs if source == name):
            if target not in above:
                visit(target, path | {target})
            if target not in path:
                above[target].add(name)

    for name in sorted(names, key=lambda name: name != "__start__"):
        if name not in above:
            visit(name, {name})
    return above


def _downward(start: Node, end: Node) -> str:
    middle = (start.y + end.y) // 2
    bottom = start.top + _HEIGHT
    return f"M{start.x} {bottom}C{start.x} {middle} {end.x} {middle - 6} {end.x} {end.top}"


def _around(start: Node, end: Node, side: int, distance: int, rows: list[list[Node]]) -> str:
    """An edge's path along a lane beside the nodes. It passes neighbours between the rows."""

    def way_out(node: Node, vertical: int) -> list[tuple[int, int]]:
        if node is rows[node.row][0 if side < 0 else -1]:
            y = node.y + vertical * 6
            return [(node.x + side * node.width // 2, y), (side * distance, y)]
        x, y = node.x + side * node.width // 4, node.y + vertical * (_ROW // 2 - 3)
        return [(x, node.y + vertical * _HEIGHT // 2), (x, y), (side * distance, y)]

    points = [*way_out(start, 1), *reversed(way_out(end, -1))]
    return "M" + "L".join(f"{x} {y}" for x, y in points)
