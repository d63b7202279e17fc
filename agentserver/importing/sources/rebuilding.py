"""Making checkpoints from the states that an API shows.

A task's id follows from its checkpoint's id and its node. So a checkpoint that keeps its id and
schedules the same nodes has the same tasks, and their interrupts can be put back.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT

from agentserver import compat, graphs
from agentserver.encoding import Json
from agentserver.graphs.python import from_json
from agentserver.graphs.python.graph import PythonGraph
from agentserver.importing import describing
from agentserver.importing.options import Options
from agentserver.importing.sources.base import About, History, Key, Refused, Saved, Write
from agentserver.importing.sources.codec import Codec

_STATES_AT_ONCE = 10
_IN_MEMORY_BYTES = 16 * 2**20
_ASK_AGAIN = "A run with no input starts that node again."


class RebuiltHistory(History):
    """`now` is the thread's latest state, and `states` asks for a page of its history."""

    about: About

    def __init__(
        self,
        about: About,
        now: Json,
        states: Callable[[Json], list[Json]],
        codec: Codec,
        options: Options,
    ) -> None:
        super().__init__()
        self.about, self._now, self._states = about, now, states
        self._codec, self._options = codec, options
        head = (now.get("checkpoint") or {}).get("checkpoint_id")
        self.version = head, _waiting(now), about.metadata, about.status
        # The API gives the newest first and the saver wants them last, so they wait in a file.
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._extents: dict[Key, tuple[int, int]] = {}
        self._scheduled: dict[Key, list[str]] = {}

    def close(self) -> None:
        self._file.close()

    @cached_property
    def keys(self) -> list[Key]:
        if self.version[0]:
            self._fetch(self._graph(), "", is_live=True)
        return sorted(self._extents)

    @property
    def largest_bytes(self) -> int:
        return max((size for _, size in self._extents.values()), default=0)

    def check(self, values: Any, interrupts: Json) -> None:
        if self.shortfalls:
            return
        if not _covers(values, self._now["values"]):
            self.shortfalls.append("Its values here differ from those that the source shows.")
        ours = {task: [each["id"] for each in asked] for task, asked in interrupts.items()}
        if ours != _waiting(self._now):
            self.shortfalls.append(f"Its question is not waiting here. {_ASK_AGAIN}")

    def _graph(self) -> PythonGraph:
        named = self.about.metadata.get("graph_id") or self._now["metadata"].get("graph_id")
        graph_id = self._options.graph(str(named or next(iter(self._options.graphs), "")))
        if not graphs.exists(graph_id):
            raise Refused(f"The project has no graph {graph_id!r}. See --graph.")
        user = describing.owner(self.about, self._now["metadata"], self._options)
        graph = describing.structure(graph_id, user)
        if not isinstance(graph, PythonGraph):
            raise Refused("Threads of JavaScript graphs can be imported only from a database.")
        return graph

    def _fetch(self, graph: PythonGraph, namespace: str, *, is_live: bool) -> set[str]:
        """Fetch a graph's states and its subgraphs'. Gives the interrupts that wait again."""
        restored: set[str] = set()
        if not from_json.shows_all_its_state(graph):
            self._lacks("The API does not give what a graph without a state schema has saved.")
        for state in self._listed(namespace):
            key = Key(state["checkpoint"]["checkpoint_id"], state["checkpoint"]["checkpoint_ns"])
            if key in self._extents:
                break  # A subgraph with memory has one history for all its calls.
            inner = {
                task["id"]: self._fetch_subgraph(graph, task, is_live) for task in state["tasks"]
            }
            if is_live:
                state["tasks"] = self._resumable(graph, key, state["tasks"], inner)
                restored = {each["id"] for task in state["tasks"] for each in task["interrupts"]}
            self._keep(graph, key, state)
            is_live = False
        return restored

    def _listed(self, namespace: str) -> Iterator[Json]:
        query: Json = {"limit": _STATES_AT_ONCE}
        if namespace:
            query["checkpoint"] = {"checkpoint_ns": namespace}
        before = None
        while page := self._states(query):
            if (last := page[-1]["checkpoint"]["checkpoint_id"]) == before:
                self._lacks("The API does not give its older history.")
                return
            yield from page
            if len(page) < _STATES_AT_ONCE and not page[-1].get("parent_checkpoint"):
                return
            query["before"] = {"configurable": {"checkpoint_id": (before := last)}}

    def _fetch_subgraph(self, graph: PythonGraph, task: Json, is_live: bool) -> set[str]:
        namespace = (task.get("checkpoint") or {}).get("checkpoint_ns")
        inner = graph.subgraphs().get(task["name"]) if namespace else None
        if not (namespace and isinstance(inner, PythonGraph) and inner.outline.nodes):
            return set()
        return self._fetch(inner, namespace, is_live=is_live and not _is_finished(task))

    def _resumable(
        self, graph: PythonGraph, key: Key, tasks: list[Json], inner: dict[str, set[str]]
    ) -> list[Json]:
        """The tasks of an unfinished step, less whatever could not go on as at the source."""
        if tasks and from_json.may_await_branches(graph):
            self._lacks("The API does not say which branches have reached a node that joins them.")
        kept = []
        for task in tasks:
            name, asked = task["name"], task.get("interrupts") or []
            if not _is_scheduled_by_name(task):
                lost = "Its question is lost. Answer it" if asked else "Let it finish"
                self._lacks(
                    f"It waits at {name!r} with an argument that the API does not give. {lost} at "
                    "the source, and import again."
                )
                continue
            if _is_finished(task):
                self._lacks(f"{name!r} has finished its part of the waiting step, and runs again.")
                asked = []
            own = "|".join(filter(None, [key.namespace, f"{name}:{task['id']}"]))
            known = compat.interrupt_ids(own, 0) | inner[task["id"]]
            if any(each.get("id") not in known for each in asked):
                self._lacks(
                    f"The API does not give what {name!r} did before it asked. {_ASK_AGAIN}"
                )
                asked = []
            result = task.get("result") if name == "__start__" else None
            kept.append({**task, "interrupts": asked, "result": result})
        return kept

    def _keep(self, graph: PythonGraph, key: Key, state: Json) -> None:
        tasks = list(filter(_is_scheduled_by_name, state["tasks"]))
        self._scheduled[key] = [task["name"] for task in tasks]
        held = from_json.channels(graph, state["values"])
        writes = []
        for task in tasks:
            held |= from_json.trigger(graph, task["name"], task.get("result"))
            writes += self._writes(task)
        parent_id = (state.get("parent_checkpoint") or {}).get("checkpoint_id")
        dumped = {name: self._codec.dumps_typed(value) for name, value in held.items()}
        record = pickle.dumps((parent_id, state["created_at"], state["metadata"], dumped, writes))
        self._extents[key] = self._file.seek(0, 2), self._file.write(record)

    def _writes(self, task: Json) -> list[Write]:
        result = task.get("result") if isinstance(task.get("result"), dict) else {}
        written = list(from_json.updates(result or {}))
        if asked := task.get("interrupts"):
            raised = [
                compat.interrupt(each["value"], each.get("id"), each.get("response_schema"))
                for each in asked
            ]
            written.append((INTERRUPT, raised))
        if task.get("error"):
            written.append((ERROR, str(task["error"])))
        dump = self._codec.dumps_typed
        return [
            Write("", task["id"], WRITES_IDX_MAP.get(channel, number), channel, dump(value))
            for number, (channel, value) in enumerate(written)
        ]

    def _read(self, keys: Sequence[Key]) -> list[Saved]:
        return list(map(self._saved, keys))

    def _saved(self, key: Key) -> Saved:
        start, size = self._extents[key]
        self._file.seek(start)
        parent_id, made_at, metadata, dumped, writes = pickle.loads(self._file.read(size))
        load = self._codec.loads_typed
        checkpoint = compat.checkpoint_of(
            key.checkpoint_id,
            made_at,
            step=metadata.get("step", 0),
            values={name: load(value) for name, value in dumped.items()},
            just_ran=self._scheduled.get(Key(parent_id, key.namespace), []),
        )
        loaded = [write._replace(value=load(write.value)) for write in writes]
        return Saved(key, parent_id, checkpoint, compat.with_whole_values(metadata), loaded)

    def _lacks(self, what: str) -> None:
        if what not in self.shortfalls:
            self.shortfalls.append(what)


def _is_scheduled_by_name(task: Json) -> bool:
    return not compat.is_sent(task.get("path") or ())


def _is_finished(task: Json) -> bool:
    result = task.get("result")
    return bool(result) or not (result is None or task.get("interrupts") or task.get("error"))


def _waiting(state: Json) -> dict[str, list[str]]:
    tasks = [task for task in state.get("tasks") or () if not _is_finished(task)]
    asked = {
        task["id"]: [each.get("id") for each in task.get("interrupts") or ()] for task in tasks
    }
    return {task_id: ids for task_id, ids in asked.items() if ids}


def _covers(ours: Any, theirs: Any) -> bool:
    """Whether two states are equal, but for empty fields, which vary by LangChain's version."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(
            _covers(ours[key], theirs[key])
            if key in ours and key in theirs
            else ours.get(key, theirs.get(key)) in (None, [], {}, False)
            for key in ours.keys() | theirs.keys()
        )
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_covers, ours, theirs))
    return ours == theirs
