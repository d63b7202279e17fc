"""The settings that turn on the project's handlers, and the encryption of chosen JSON keys."""

from functools import cache

from agentserver import project
from agentserver.project import env

SERVERS_KEYS = frozenset(
    (
        *("thread_id", "run_id", "assistant_id", "graph_id", "checkpoint_id", "checkpoint_ns"),
        *("task_id", "cron_id", "user_id", "run_attempt", "recursion_limit", "max_concurrency"),
        *("a2a_task_id", "a2a_canceled", "answers_run_id"),
    )
)
"""What the server looks up in metadata and configs, and so never encrypts."""
CHECKPOINTS_KEYS = frozenset(("source", "step", "parents"))


class EncryptionSection(project.StrictSection):
    path: str | None = None


class _Retirement:
    has_begun = False


@cache
def handlers_path() -> str | None:
    return project.current().section("encryption", EncryptionSection).path


def has_handlers() -> bool:
    """Whether the project's handlers encrypt what is written. It imports none of its code."""
    return handlers_path() is not None and not _Retirement.has_begun


def retire_handlers() -> None:
    """From now on, have this process use the handlers only to decrypt."""
    _Retirement.has_begun = True


@cache
def json_keys() -> frozenset[str]:
    """The keys whose values are encrypted wherever they are in a `jsonb` document."""
    keys = frozenset(key.strip("\"' ") for key in env.items("LANGGRAPH_AES_JSON_KEYS"))
    for key in sorted(keys):
        if is_servers(key) or key in CHECKPOINTS_KEYS:
            raise env.ConfigError(f"LANGGRAPH_AES_JSON_KEYS: the server needs {key!r} unencrypted")
        if key[:1] == "[":
            raise env.ConfigError("LANGGRAPH_AES_JSON_KEYS: expected a list such as email,phone")
    return keys


def covers_documents() -> bool:
    """Whether anything in a `jsonb` column is encrypted as it is written."""
    return has_handlers() or bool(json_keys())


def is_servers(key: str) -> bool:
    return key in SERVERS_KEYS or key.startswith("langgraph_")
