"""What a client asks of a run, as admission and execution receive it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self
from uuid import UUID

from agentserver.encoding import Json
from agentserver.graphs.interface import Breakpoints, Durability

KEEP_STOPPED_ANSWER = "keep_stopped_answer"


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """What a worker needs to know. A run stores it as its `kwargs`, which clients can read."""

    input: Any = None
    command: Json | None = None
    checkpoint: Json | None = None
    stream_mode: list[str] = field(default_factory=list)
    stream_resumable: bool = True
    interrupt_before: Breakpoints | None = None
    interrupt_after: Breakpoints | None = None
    durability: Durability = "async"
    strict_resume: bool = False
    keep_stopped_answer: bool | None = None
    webhook: str | None = None
    feedback_keys: list[str] | None = None
    langsmith_tracer: Json | None = None
    context: Json = field(default_factory=dict)
    subgraphs: bool = False

    @classmethod
    def of(cls, values: Json) -> Self:
        """The options among `values`, to which an auth handler may have added keys of its own."""
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """A checked request for a run. `runs.serializers.run_options` makes one from JSON."""

    assistant_id: str
    execution: ExecutionOptions
    multitask_strategy: str
    if_not_exists: Literal["reject", "create"]
    on_completion: Literal["delete", "keep"]
    on_disconnect: Literal["continue", "cancel"]
    after_seconds: float
    metadata: Json = field(default_factory=dict)
    config: Json = field(default_factory=dict)
    thread_id: UUID | None = None
    """Only in a batch. Elsewhere the route names the thread."""

    @classmethod
    def of(cls, values: Json) -> Self:
        """The options in a validated request body."""
        execution = ExecutionOptions.of({**values, "subgraphs": values["stream_subgraphs"]})
        own = {each.name: values[each.name] for each in fields(cls) if each.name in values}
        return cls(**own, execution=execution)
