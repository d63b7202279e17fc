"""All that differs between LangGraph versions, and every private name of theirs that we use.

The server runs on the LangGraph that an app already has, from 1.0.0 on. Each difference is found by
looking at what is installed, since LangGraph, its SDK and its checkpoint package move separately.
"""

import inspect
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import Any, Literal

import httpx
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.pregel import Pregel
from langgraph.store.base import GetOp, InvalidNamespaceError, Op, PutOp, SearchOp
from langgraph.types import Interrupt
from langgraph_sdk import Auth, get_client
from langgraph_sdk.client import HttpClient, SyncHttpClient

from agentserver.project.env import ConfigError


def _optional(module: str, name: str, default: Any = None) -> Any:
    """Import a name that only some versions have, or return `default`."""
    try:
        return getattr(import_module(module), name, default)
    except ImportError:
        return default


# Keys of `configurable` through which LangGraph's loop is steered.
CONFIG_PREFIX = "__pregel"
RESUMING = "__pregel_resuming"
RESUME_MAP = "__pregel_resume_map"
STRICT_RESUME = "__pregel_strict_resume"
CHECKPOINTER = "__pregel_checkpointer"
RUNTIME = "__pregel_runtime"

COMMAND_TASK = "00000000-0000-0000-0000-000000000000"
"""The task id under which a command's writes are stored."""

DEFAULT_RECURSION_LIMIT: int = _optional("langgraph._internal._config", "DEFAULT_RECURSION_LIMIT")

INTERNAL_CHANNEL_PREFIXES = ("branch:to:", "join:", "__start__", "__pregel_")
WHOLE_STATE_CHANNELS = ("__root__", "__end__")
"""Where a state that has no keys is kept, and the result of a functional graph."""


# Reading a checkpoint without its graph.


def scheduled_nodes(checkpoint: Any) -> list[str]:
    """The nodes that a checkpoint's next step would run."""
    versions, values = checkpoint["channel_versions"], checkpoint["channel_values"]
    # A saver may keep a removed node's channel for good, so only the last step's count.
    last = max(versions.values(), default=None)
    nodes = []
    for channel in (name for name in values if versions.get(name) == last):
        if channel.startswith("branch:to:"):
            nodes.append(channel.removeprefix("branch:to:"))
        elif channel == "__pregel_tasks":
            nodes += [send.node for send in values[channel] if hasattr(send, "node")]
        elif channel.startswith("join:") and isinstance(values[channel], set):
            starts, _, node = channel.removeprefix("join:").partition(":")
            nodes += [node] if values[channel] == set(starts.split("+")) else []
    return list(dict.fromkeys(nodes))


def is_join_channel(channel: str) -> bool:
    """Whether a channel holds the nodes that have reached a node which waits for several."""
    return channel.startswith("join:")


def jump_targets(pending_writes: Any) -> set[str]:
    """The nodes that a command's `goto` has added to a step. The graph's state leaves them out."""
    nodes = set()
    for task_id, channel, value in pending_writes or []:
        if task_id == COMMAND_TASK and channel.startswith("branch:to:"):
            nodes.add(channel.removeprefix("branch:to:"))
        elif task_id == COMMAND_TASK and channel == "__pregel_tasks":
            nodes.add(value.node)
    return nodes


def nodes_seen(checkpoint: Any) -> set[str]:
    """The nodes that have run on a checkpoint's thread, or are about to."""
    named = {*checkpoint["versions_seen"], *scheduled_nodes(checkpoint)}
    return named - {"__start__", "__input__", "__interrupt__"}


def given_metadata(metadata: Any) -> dict[str, Any]:
    """The values in a checkpoint's metadata that came from the caller's config."""
    return {
        key: value
        for key, value in metadata.items()
        if isinstance(value, str | int | float)
        and key not in ("source", "step", "delta_writes_versioned")
        and not key.startswith(("langgraph_", "lc_", "ls_", "checkpoint_", "__"))
    }


def keeps_sends_apart(checkpoint: Any) -> bool:
    """Whether a checkpoint is from before LangGraph 0.5, when sends became a channel."""
    return checkpoint["v"] < 4


def adopt_sends(checkpoint: Any, parents_writes: Sequence[tuple[str, Any]]) -> None:
    """Move such a checkpoint's sends into their channel, as the stock savers do on reading it."""
    written = [value for channel, value in parents_writes if channel == "__pregel_tasks"]
    if sends := checkpoint.pop("pending_sends", None) or written:
        versions = checkpoint["channel_versions"]
        checkpoint["channel_values"]["__pregel_tasks"] = sends
        versions["__pregel_tasks"] = max(versions.values())


def interrupt_ids(task_namespace: str, answered: int) -> set[str]:
    """The ids that a task's next interrupt may have. Older versions give all of them the first."""
    names = task_namespace, f"{task_namespace}|{answered}"
    return {Interrupt.from_ns(None, name).id for name in names}


def nodes_that_raised(error: BaseException) -> str:
    """The nodes that LangGraph says an error came through, as in "outer/inner"."""
    notes = "\n".join(map(str, getattr(error, "__notes__", ())))
    return "/".join(reversed(re.findall(r"^During task with name '(.*)' and id", notes, re.M)))


def delta_channels(metadata: Any) -> set[str]:
    """The keys of the state that this checkpoint holds only as changes."""
    return set(metadata.get("counters_since_delta_snapshot") or ())


def unwrap_overwrite(update: Any) -> tuple[bool, Any]:
    """Whether an update replaces a key's value, and the update without that mark."""
    if isinstance(update, _optional("langgraph.types", "Overwrite", ())):
        return True, update.value
    return False, update


# Making a checkpoint from a state.


def trigger_of(node: str) -> str:
    """The channel that schedules a node."""
    return node if node == "__start__" else f"branch:to:{node}"


def is_sent(task_path: Sequence[Any]) -> bool:
    """Whether a task came from a `Send` or a call, and so has an argument of its own."""
    return "__pregel_push" in task_path[:1]


def gathers_branches(name: str, channel: Any) -> bool:
    return is_join_channel(name) or type(channel).__name__.endswith("AfterFinish")


def checkpoint_of(
    checkpoint_id: str, made_at: str, *, step: int, values: dict[str, Any], just_ran: list[str]
) -> dict[str, Any]:
    """A checkpoint whose channels are all new. An edit takes `just_ran` for its default node."""
    version, earlier = f"{step + 3:010}.0", f"{step + 2:010}.0"
    return {
        "v": 4,
        "id": checkpoint_id,
        "ts": made_at,
        "channel_values": values,
        "channel_versions": dict.fromkeys([*values, *map(trigger_of, just_ran)], version),
        "versions_seen": {node: {trigger_of(node): earlier} for node in just_ran},
        "updated_channels": None,
    }


def with_whole_values(metadata: dict[str, Any]) -> dict[str, Any]:
    """The metadata for a checkpoint that holds even its delta channels whole."""
    return {k: v for k, v in metadata.items() if k != "counters_since_delta_snapshot"}


# Features that a client can ask for.


@dataclass(frozen=True)
class Feature:
    """Something that needs a newer LangGraph, and whether the installed one has it."""

    name: str
    since: str
    available: bool

    @property
    def refusal(self) -> str:
        installed = version("langgraph")
        return f"{self.name} needs LangGraph {self.since} or newer. This server has {installed}."


def _has_v3_events() -> bool:
    # Not the inherited method: LangChain's names v3 too, only to refuse it.
    own = vars(Pregel).get("astream_events")
    return own is not None and "v3" in str(inspect.signature(own).parameters.get("version"))


strict_resume = Feature(
    "strict_resume",
    "1.2.20",
    bool(_optional("langgraph._internal._constants", "CONFIG_KEY_STRICT_RESUME")),
)
tool_events = Feature(
    'The stream mode "tools"',
    "1.2",
    bool(_optional("langgraph.pregel._tools", "StreamToolCallHandler")),
)
v3_events = Feature(
    'The event protocol, through astream_events(version="v3"),', "1.2", _has_v3_events()
)


def message_to_events(message: Any) -> Any:
    """A whole message as v3 events. Call it only where `v3_events` is available."""
    bridge = import_module("langchain_core.language_models._compat_bridge")
    return bridge.message_to_events(message, message_id=message.id)


def interrupt(value: Any, id_: str | None, schema: Any) -> Interrupt:
    """An interrupt that another LangGraph raised. An older one here has no place for a schema."""
    given = {"id": id_, "response_schema": schema}
    known = Interrupt.__dataclass_fields__
    return Interrupt(
        value, **{name: each for name, each in given.items() if each and name in known}
    )


def response_schema(interrupt: Interrupt) -> Any:
    return getattr(interrupt, "response_schema", None)


_ServerInfo = _optional("langgraph.runtime", "ServerInfo")


def server_info(configurable: dict[str, Any]) -> dict[str, Any]:
    """The argument that gives a `Runtime` its `server_info`, where it has one."""
    if _ServerInfo is None:
        return {}
    names = {name: configurable.get(name, "") for name in ("assistant_id", "graph_id")}
    return {"server_info": _ServerInfo(**names, user=configurable.get("langgraph_auth_user"))}


# Stopping a run between two steps. Before LangGraph 1.2 a run can only finish or be cut short.

_RunControl = _optional("langgraph.runtime", "RunControl")
GraphDrained: type[Exception] = _optional(
    "langgraph.errors", "GraphDrained", type("GraphDrained", (Exception,), {})
)


class Drain:
    """Asks a graph, if it was streamed with `options`, to stop at its next checkpoint."""

    def __init__(self) -> None:
        self.options = {"control": _RunControl()} if _RunControl else {}
        self.requested: Future[None] = Future()

    def request(self) -> None:
        with suppress(InvalidStateError):
            self.requested.set_result(None)
        for control in self.options.values():
            control.request_drain()


# Checkpoints.


def _absent(name: str) -> type:
    """Stands for a newer checkpoint type: no value is one, and a stored one cannot be read."""

    def refuse(*_: Any) -> None:
        installed = version("langgraph-checkpoint")
        raise TypeError(
            f"The checkpoint holds a {name}, which langgraph-checkpoint {installed} lacks."
        )

    return type(name, (), {"__init__": refuse})


_SERDE_TYPES = "langgraph.checkpoint.serde.types"
DeltaSnapshot: Any = _optional(_SERDE_TYPES, "_DeltaSnapshot", _absent("DeltaChannel"))
TranscriptWrite: Any = _optional(_SERDE_TYPES, "_TranscriptWrite", _absent("transcript"))
DELTA_SNAPSHOT_CODE = _optional("langgraph.checkpoint.serde.jsonplus", "EXT_DELTA_SNAPSHOT")

PACKED_CHANNEL_NAMES = b"\xafbranch:to:model\xafbranch:to:tools\xae__pregel_tasks"
"""Part of what stored checkpoints are compressed with. It stays, whatever LangGraph renames."""

writes_sort_key: Callable[[str, str, int], Any] = _optional(
    "langgraph.checkpoint.base", "writes_sort_key", lambda path, task, index: (path, task, index)
)


def serializer(**options: Any) -> JsonPlusSerializer:
    """LangGraph's serializer, with the options of the config's `checkpointer.serde`."""
    for name in options.keys() - inspect.signature(JsonPlusSerializer).parameters.keys():
        installed = version("langgraph-checkpoint")
        raise ConfigError(
            f"checkpointer.serde.{name} needs a newer langgraph-checkpoint than {installed}"
        )
    return JsonPlusSerializer(**options)


# The store.


def _validate_labels(op: Op) -> None:
    """Check namespace labels where LangGraph is too old to. A read may name an impossible one."""
    labels: Sequence[Any]
    if isinstance(op, GetOp | PutOp):
        labels = op.namespace
    elif isinstance(op, SearchOp):
        labels = op.namespace_prefix
    else:
        conditions = getattr(op, "match_conditions", None) or ()
        labels = [label for each in conditions for label in each.path]
    stores = isinstance(op, PutOp) and op.value is not None
    for label in labels:
        if not isinstance(label, str) or "\0" in label or (stores and ("." in label or not label)):
            raise InvalidNamespaceError(
                f"Invalid namespace label {label!r}: must be text, not empty, with no '.' or NUL."
            )


validate_op_namespace: Callable[[Op], None] = _optional(
    "langgraph.store.base", "validate_op_namespace", _validate_labels
)


# The SDK.

AccessContext = Literal["threads.create_run", "threads.update", "threads.read", "assistants.read"]


@cache
def _sdk_runtimes() -> tuple[Any, Any]:
    names = "_ExecutionRuntime", "_ReadRuntime"
    execution, read = (_optional("langgraph_sdk.runtime", name) for name in names)
    return execution, read


def require_server_runtime() -> None:
    if not all(_sdk_runtimes()):
        installed = version("langgraph-sdk")
        raise TypeError(
            f"a factory's ServerRuntime needs langgraph-sdk 0.3.5 or newer, not {installed}"
        )


def server_runtime(access: AccessContext, user: Any, store: Any, context: Any) -> Any:
    """The `ServerRuntime` that a graph factory is given."""
    execution, read = _sdk_runtimes()
    if access == "threads.create_run":
        return execution(access_context=access, user=user, store=store, context=context)
    return read(access_context=access, user=user, store=store)


def authenticate_handler(rules: Auth) -> Any:
    """The function under `@auth.authenticate`, or None."""
    return rules._authenticate_handler


_Encryption: Any = _optional("langgraph_sdk", "Encryption")
_EncryptionContext: Any = _optional("langgraph_sdk", "EncryptionContext")


def encryption_handlers(rules: Any) -> dict[str, Any] | None:
    """The functions of an `Encryption`, by the name of their decorator. None if it is not one."""
    if not (_Encryption and isinstance(rules, _Encryption)):
        return None
    if getattr(rules, "_json_encryptors", None) or getattr(rules, "_json_decryptors", None):
        raise ConfigError("encryption.path: give one pair of JSON handlers, which reads ctx.model")
    found = {
        "encrypt.blob": rules._blob_encryptor,
        "decrypt.blob": rules._blob_decryptor,
        "encrypt.json": rules._json_encryptor,
        "decrypt.json": rules._json_decryptor,
        "context": getattr(rules, "_context_handler", None),
    }
    return {name: handler for name, handler in found.items() if handler}


def encryption_context(model: str | None, field: str | None, metadata: dict[str, Any]) -> Any:
    """What an encryption handler gets as `ctx`. The first versions have no `field`."""
    context = _EncryptionContext(model=model, metadata=metadata)
    with suppress(AttributeError):
        context.field = field
    return context


Priority: Any = _optional("langgraph_sdk", "Priority")
PriorityContext: Any = _optional("langgraph_sdk", "PriorityContext")


def assign_handler(rules: Any) -> Any:
    """The function under `@priority.assign`, or None."""
    return rules._assign_handler


def resource_handler(rules: Auth, resource: str, action: str) -> Any:
    """The most specific function under `@auth.on`, or None."""
    for key in ((resource, action), (resource, "*"), ("*", action), ("*", "*")):
        if found := rules._handlers.get(key):
            return found[-1]
    return rules._global_handlers[-1] if rules._global_handlers else None


def serve_sdk_cache(backend: ModuleType) -> None:
    """Make `langgraph_sdk.cache`, which came with langgraph-sdk 0.3.10, call our functions.

    On import it looks for the official server's package, which an app's environment may hold.
    That package is hidden meanwhile, so that none of its code runs.
    """
    official = "langgraph_api.cache"
    hidden = {} if official in sys.modules else {official: None}
    sys.modules.update(hidden)  # type: ignore[arg-type]
    try:
        sdk_cache = import_module("langgraph_sdk.cache")
    except ImportError:
        return
    finally:
        for name in hidden:
            del sys.modules[name]
    vars(sdk_cache).update(
        _cache_get=backend.cache_get,
        _cache_set=backend.cache_set,
        _api_swr=backend.swr,
        SWRResult=backend.SWRResult,
    )


def before_each_sdk_request(edit: Callable[[httpx.Request], None]) -> None:
    """Have every SDK client that is made from now on, `RemoteGraph`'s too, call `edit`."""

    async def edit_async(request: httpx.Request) -> None:
        edit(request)

    def add_hook(kind: Any, hook: Any) -> None:
        original = kind.__init__

        def hooked(self: Any, client: Any, *args: Any, **kwargs: Any) -> None:
            original(self, client, *args, **kwargs)
            if isinstance(client, httpx.AsyncClient | httpx.Client):
                hooks = client.event_hooks["request"]
                hooks += [] if hook in hooks else [hook]

        kind.__init__ = hooked

    add_hook(HttpClient, edit_async)
    add_hook(SyncHttpClient, edit)


def route_in_process_clients(transport: Callable[[], httpx.AsyncBaseTransport]) -> None:
    """Give every later `get_client()` with no URL this transport.

    The SDK's own hook reaches only clients made before it, and its transport cannot stream.
    """
    os.environ["__LANGGRAPH_DEFER_LOOPBACK_TRANSPORT"] = "true"
    vars(import_module(get_client.__module__)).update(
        get_asgi_transport=lambda: lambda **_: transport(),
        _registered_transports=deque(maxlen=0),
    )
