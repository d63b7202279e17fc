"""Working out a thread's graph, owner, metadata and config from what the source says of it."""

from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

from langgraph.checkpoint.serde.types import ERROR

from agentserver import compat, graphs, project
from agentserver.auth.callers import User
from agentserver.background import eventloop
from agentserver.encoding import Json, plain
from agentserver.graphs import Graph, runconfig
from agentserver.importing.copying import public
from agentserver.importing.options import ORIGINAL_ID, OWNER_KEYS, Options
from agentserver.importing.sources.base import About, Refused, Saved
from agentserver.project import javascript
from assistants import operations as assistants


@dataclass(frozen=True)
class Description:
    graph_id: str | None
    user: User | None
    metadata: Json
    config: Json
    error: Json | None


def describe(
    original_id: str, about: About | None, head: Saved | None, options: Options
) -> Description:
    noted = head.metadata if head else {}
    own = public(runconfig.own_values(compat.given_metadata(noted)))
    metadata = dict(about.metadata if about else own)
    user = owner(about, noted, options)
    # An API's metadata already has the owner wherever its auth handlers put it.
    if user and (not about or about.user or options.owner_from):
        metadata[options.owner_to] = user.identity
    if str(options.uuid(original_id)) != original_id:
        metadata[ORIGINAL_ID] = original_id
    named = metadata.get("graph_id") or noted.get("graph_id")
    if not (named or head):
        return Description(None, user, metadata, {}, None)
    graph_id = options.graph(str(named)) if named else _choose(head, user, options)
    if head and graphs.exists(graph_id) and head.is_javascript != is_javascript(graph_id):
        raise Refused(f"The graph {graph_id!r} is in another language than the one that wrote it.")
    assistant = metadata.get("assistant_id") or noted.get("assistant_id") or named or graph_id
    names = {
        "graph_id": graph_id,
        "assistant_id": str(assistant_id(str(assistant), str(named or graph_id), options)),
    }
    config = runconfig.merged(about.config if about and about.config else {"configurable": own})
    config["configurable"] = {**runconfig.with_identity(config["configurable"], user), **names}
    return Description(graph_id, user, {**metadata, **names}, config, _error(about, head))


def assistant_id(original: str, original_graph: str, options: Options) -> UUID:
    """An assistant's id here. That of a default one follows its graph's name."""
    for graph in (original_graph, *options.renamed, *project.current().graphs):
        if original in (graph, str(assistants.default_id(graph))):
            return assistants.default_id(options.graph(graph))
    return options.uuid(original)


def is_javascript(graph_id: str) -> bool:
    return bool(javascript.parse(project.current(), project.current().graphs[graph_id].path))


def structure(graph_id: str, user: User | None) -> Graph:
    """A graph, only for its nodes and channels. A factory is asked once for all threads."""

    async def opened() -> Graph:
        config = {"configurable": {"graph_id": graph_id, **runconfig.user_values(user)}}
        async with graphs.opened(graph_id, config, "threads.read", user=user) as graph:
            return graph

    if graph_id not in _structures():
        _structures()[graph_id] = eventloop.call(opened())
    return _structures()[graph_id]


@cache
def _structures() -> dict[str, Graph]:
    return {}


def _choose(head: Saved | None, user: User | None, options: Options) -> str:
    """The graph of a thread that names none, going by the nodes that have run on it."""
    known = list(project.current().graphs)
    if not (offered := options.graphs or (known if len(known) == 1 else [])):
        raise Refused(f"It names no graph. Pass --graph with one or more of: {', '.join(known)}.")
    ran = compat.nodes_seen(head.checkpoint) if head else set()
    shared = {name: len(ran & set(structure(name, user).outline.nodes)) for name in offered}
    best = [name for name, count in shared.items() if count == max(shared.values())]
    if ran and not shared[best[0]]:
        raise Refused(
            f"Its nodes ({', '.join(sorted(ran))}) are not in {' or '.join(offered)}. "
            "Name its graph with --graph."
        )
    if len(best) > 1:
        raise Refused(f"Its nodes fit {' and '.join(best)} alike. Pass only one with --graph.")
    return best[0]


def owner(about: About | None, noted: Json, options: Options) -> User | None:
    if about and about.user and not options.owner_from:
        return User(about.user)
    for key in [options.owner_from] if options.owner_from else OWNER_KEYS:
        for place in (about.metadata if about else {}, noted):
            if type(found := place.get(key)) in (str, int) and found != "":
                return User({"identity": str(found)})
    return None


def _error(about: About | None, head: Saved | None) -> Json | None:
    """Why the thread's last run failed, if it did."""
    writes = head.writes if head else []
    done = {write.task_id for write in writes if write.number >= 0}
    raised: Any = next(
        (w.value for w in writes if w.channel == ERROR and w.value and w.task_id not in done), None
    )
    if not (about.status == "error" if about else raised):
        return None
    message = raised if isinstance(raised, str) else "The run failed before the import."
    return plain((about and about.error) or {"error": "Error", "message": message})
