"""The `webhooks` section of `langgraph.json`, and the variables that go with it."""

import base64
import logging
import os
import re
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from pydantic import ConfigDict, Field, IPvAnyNetwork

from agentserver import project
from agentserver.project import devservices, env
from agentserver.project.config import EmptyIsUnset, Section

logger = logging.getLogger(__name__)

_TEMPLATE = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_RESERVED_HEADERS = {
    "host",
    "content-length",
    "transfer-encoding",
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
}
_SHORTEST_KEY_BYTES = 16
_STANDARD_KEY_BYTES = 24
_Port = Annotated[int, Field(ge=1, le=65535)]


class UrlRules(Section):
    """Which URLs a webhook may have: the `webhooks.url` section."""

    require_https: bool = True
    allowed_domains: Annotated[list[str] | None, EmptyIsUnset] = None
    allowed_ports: Annotated[list[_Port] | None, EmptyIsUnset] = None
    allowed_networks: list[IPvAnyNetwork] = []
    max_url_length: int = Field(default=2048, ge=1)
    disable_loopback: bool = True


class WebhooksSection(Section):
    url: UrlRules | None = None
    headers: dict[str, str] = {}
    env_prefix: str = "LG_WEBHOOK_"
    timeout_seconds: float = Field(default=15, gt=0, le=300)
    retry_hours: float = Field(default=24, ge=0, le=720)
    retention_days: float = Field(default=7, ge=0, le=3650)


class _Http(Section):
    model_config = ConfigDict(extra="ignore")

    disable_webhooks: bool = False


@dataclass(frozen=True)
class Config:
    """The checked webhook settings, from both the project file and the environment."""

    enabled: bool
    rules: UrlRules
    headers: dict[str, str]
    signing_keys: list[bytes]
    self_url: str
    timeout_seconds: float
    retry_hours: float
    retention_days: float


@cache
def current() -> Config:
    return read(project.current())


def read(source: project.Project) -> Config:
    section = source.section("webhooks", WebhooksSection)
    return Config(
        enabled=not source.section("http", _Http).disable_webhooks,
        rules=section.url or UrlRules(require_https=False),
        headers={name: _header(name, section) for name in section.headers},
        signing_keys=[_signing_key(text) for text in env.items("AGENTSERVER_WEBHOOK_SECRET")],
        self_url=_self_url(),
        timeout_seconds=section.timeout_seconds,
        retry_hours=section.retry_hours,
        retention_days=section.retention_days,
    )


def _header(name: str, section: WebhooksSection) -> str:
    """Check one configured header, and fill in its `${{ env.NAME }}` templates."""
    where = f"webhooks.headers.{name}"
    if not _HEADER_NAME.fullmatch(name) or name.lower() in _RESERVED_HEADERS:
        raise env.ConfigError(f"{where}: a header cannot be given this name")
    value = _TEMPLATE.sub(
        lambda found: _variable(found[1], section.env_prefix, where), section.headers[name]
    ).strip()
    if not _HEADER_VALUE.fullmatch(value):
        raise env.ConfigError(f"{where}: the value must be one line of ASCII")
    return value


def _variable(expression: str, prefix: str, where: str) -> str:
    if not expression.startswith("env."):
        raise env.ConfigError(f"{where}: only env.NAME can be filled in, not {expression!r}")
    name = expression.removeprefix("env.")
    if not name.startswith(prefix):
        raise env.ConfigError(f"{where}: {name} must begin with {prefix} (webhooks.env_prefix)")
    if name not in os.environ:
        raise env.ConfigError(f"{where}: the variable {name} is not set")
    return os.environ[name]


def _signing_key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < _SHORTEST_KEY_BYTES:
        raise env.ConfigError(
            "AGENTSERVER_WEBHOOK_SECRET must be whsec_ followed by "
            f"at least {_SHORTEST_KEY_BYTES} bytes in base64"
        )
    if len(key) < _STANDARD_KEY_BYTES:
        logger.warning(
            "AGENTSERVER_WEBHOOK_SECRET has a key of %d bytes. "
            "Standard Webhooks asks for at least %d.",
            len(key),
            _STANDARD_KEY_BYTES,
        )
    return key


def _self_url() -> str:
    url = devservices.self_url().rstrip("/")
    if url and not re.match(r"https?://[^/]", url):
        raise env.ConfigError("AGENTSERVER_SELF_URL must begin with http:// or https://")
    return url
