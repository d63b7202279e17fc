"""Telling the server which run's graph sends an SDK request.

The SDK clients of graph code name their run in a header. It is signed, so that no other client can
pose as a run, and so that another server, which the graph may be calling, takes no notice of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from uuid import UUID, uuid4

import httpx
from django.core import signing

HEADER = "x-agentserver-calling-run"


@dataclass(frozen=True)
class CallingRun:
    run_id: UUID
    attempt: int
    request_id: UUID


_Attempt = tuple[UUID, int]

_current: ContextVar[_Attempt] = ContextVar("calling_run")
_executing: set[_Attempt] = set()
_have_called: set[_Attempt] = set()


@contextmanager
def executing(run_id: UUID, attempt: int) -> Iterator[None]:
    """Mark the code inside the block as part of this attempt at a run."""
    outer = _current.set(run := (run_id, attempt))
    _executing.add(run)
    try:
        yield
    finally:
        _executing.discard(run)
        _have_called.discard(run)
        _current.reset(outer)


def current() -> UUID | None:
    """The run that the calling code belongs to, even if that run is over."""
    run = _current.get(None)
    return run[0] if run else None


def may_be_waiting() -> bool:
    """Whether any run in this process has asked for another run."""
    return bool(_have_called)


def add_header(request: httpx.Request) -> None:
    """Name the current run on an SDK request that may start or join a run."""
    run = _current.get(None)
    if run and {"runs", "commands"} & set(request.url.path.split("/")):
        if run in _executing:  # A task or a thread may outlive its run.
            _have_called.add(run)
        request.headers[HEADER] = signing.Signer(salt=HEADER).sign(f"{run[0]}/{run[1]}/{uuid4()}")


def named_by(header: str | None) -> CallingRun | None:
    if not header:
        return None
    try:
        run_id, attempt, request_id = signing.Signer(salt=HEADER).unsign(header).split("/")
    except signing.BadSignature:
        return None
    return CallingRun(UUID(run_id), int(attempt), UUID(request_id))
