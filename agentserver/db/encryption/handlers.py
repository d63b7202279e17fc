"""Calling the project's `langgraph_sdk.Encryption`.

Rows are encrypted where they are written: on database threads, and sometimes under a lock. So the
handlers have an event loop of their own, which no graph can block, and each call has a time limit.
"""

import asyncio
import logging
import threading
from concurrent.futures import Future
from functools import cache
from typing import Any, Literal, NamedTuple

import orjson
from cachetools import TTLCache
from langgraph_sdk import Auth

from agentserver import compat, project
from agentserver.db.encryption import config, contexts
from agentserver.db.encryption.errors import EncryptionError
from agentserver.project import env, usercode

logger = logging.getLogger(__name__)

Name = Literal["encrypt.blob", "decrypt.blob", "encrypt.json", "decrypt.json", "context"]

_PAUSE_SECONDS = 2
_lock = threading.RLock()
_timed_out: TTLCache[str, bool] = TTLCache(1000, _PAUSE_SECONDS)


class Answer(NamedTuple):
    value: Any
    replacement: Any = None
    """From a decrypt handler, the same data under a newer key."""


@cache
def remembered_seconds() -> float:
    """How long a process goes on using what a handler gave it."""
    return env.seconds("AGENTSERVER_ENCRYPTION_CACHE_SECONDS", 60, least=0)


@cache
def timeout_seconds() -> float:
    return env.seconds("AGENTSERVER_ENCRYPTION_TIMEOUT_SECONDS", 5)


@cache
def load() -> dict[str, Any]:
    """The handlers that the project has, by name. It raises `ConfigError` if they cannot serve."""
    if (reference := config.handlers_path()) is None:
        return {}
    found = usercode.load(reference, "encryption.path")
    where = f"{project.current().source_of('encryption')}: encryption.path ({reference})"
    if (named := compat.encryption_handlers(found)) is None:
        kind = type(found).__name__
        raise env.ConfigError(f"{where}: expected a langgraph_sdk.Encryption, not {kind}")
    for kind in ("blob", "json"):
        if (f"encrypt.{kind}" in named) != (f"decrypt.{kind}" in named):
            raise env.ConfigError(f"{where}: it needs both encrypt.{kind} and decrypt.{kind}")
    if not ("encrypt.blob" in named or ("encrypt.json" in named and env.text("LANGGRAPH_AES_KEY"))):
        raise env.ConfigError(
            f"{where}: nothing would encrypt graph state. Add blob handlers, or have JSON handlers "
            "and set LANGGRAPH_AES_KEY"
        )
    return named


def has(name: Name) -> bool:
    """Whether this handler is to be used for what is written now."""
    return config.has_handlers() and name in load()


def call(name: Name, context: str, model: str, field: str | None, data: Any) -> Answer:
    """Wait for a handler, from any thread. Whatever goes wrong, it raises `EncryptionError`."""
    if contexts.is_keyless():
        raise EncryptionError("Encrypted data is not read or written without its key.")
    if name not in load():
        raise EncryptionError(f"Stored data needs the {name} handler of encryption.path.")
    with _lock:
        if context in _timed_out:  # Or each of a tenant's rows would hold a thread as long.
            raise _too_slow(name)
    answer = _start(name, _sdk_context(context, model, field), data)
    try:
        found = answer.result(timeout_seconds())
    except TimeoutError:
        answer.cancel()
        with _lock:
            _timed_out[context] = True
        raise _too_slow(name) from None
    if name.startswith("decrypt") and hasattr(found, "plaintext"):
        return Answer(found.plaintext, found.replacement)
    return Answer(found)


async def context_for(user: Any, sent: str) -> str:
    """A request's context, from the one that its client sent."""
    if not has("context"):
        return sent
    answer = asyncio.wrap_future(_start("context", user, _sdk_context(sent, None, None)))
    try:
        return contexts.encoded(await asyncio.wait_for(answer, timeout_seconds()))
    except TimeoutError:
        raise _too_slow("context") from None
    except ValueError as error:
        raise misbehaved("context", f"gave no usable context: {error}") from None


def misbehaved(name: Name, how: str) -> EncryptionError:
    """The error for a handler that did not do its job, which is logged too."""
    logger.error("%s", message := f"The {name} handler of encryption.path {how}.")
    return EncryptionError(message)


def _too_slow(name: Name) -> EncryptionError:
    return misbehaved(name, f"gave no answer in {timeout_seconds():g} s")


def _sdk_context(context: str, model: str | None, field: str | None) -> Any:
    return compat.encryption_context(model, field, orjson.loads(context))


def _start(name: Name, *arguments: Any) -> Future[Any]:
    handler = load()[name]

    async def guarded() -> Any:
        try:
            return await handler(*arguments)
        except (Exception, SystemExit) as error:
            if name == "context" and isinstance(error, Auth.exceptions.HTTPException):
                raise
            message = f"The {name} handler of encryption.path raised {type(error).__name__}."
            logger.warning("%s", message, exc_info=error)
        raise EncryptionError(message)

    with _lock:
        return asyncio.run_coroutine_threadsafe(guarded(), _loop())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="encryption", daemon=True).start()
    return loop
