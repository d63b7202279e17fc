"""The revisions of MCP: those that begin with a handshake, and those that name theirs each time."""

import base64
import re
from collections.abc import Mapping

from agentserver import __version__
from agentserver.encoding import Json
from agentserver.protocols.jsonrpc import INVALID_PARAMS, RpcError

_WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_PER_REQUEST = ("2026-07-28",)
_ALL = (*_PER_REQUEST, *_WITH_HANDSHAKE)

_HEADER_MISMATCH = -32020
_UNSUPPORTED_VERSION = -32022

_VERSION = "io.modelcontextprotocol/protocolVersion"
_CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_SERVER = {"name": "agentserver", "title": "Agent Server", "version": __version__}
_CAPABILITIES = {"tools": {"listChanged": False}}

COMPLETE = {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": _SERVER}}
"""What every result has in a revision without a handshake."""
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
"""Each caller has tools of its own, which can change at any moment."""
DISCOVERY = {"supportedVersions": _ALL, "capabilities": _CAPABILITIES, **UNCACHED}


def handshake(wanted: object) -> Json:
    """The result of `initialize`."""
    version = wanted if wanted in _WITH_HANDSHAKE else _WITH_HANDSHAKE[0]
    return {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _SERVER}


def is_per_request(call: Json, headers: Mapping[str, str]) -> bool:
    """Whether a call is of a revision without a handshake. It raises if it breaks that revision."""
    meta = call["params"].get("_meta")
    meta = meta if isinstance(meta, dict) else {}
    if _VERSION in meta:
        _check_header(headers.get("MCP-Protocol-Version"), "MCP-Protocol-Version", meta[_VERSION])
    elif call["method"] == "initialize":
        return False
    version = headers.get("MCP-Protocol-Version", _WITH_HANDSHAKE[-1])
    if version in _WITH_HANDSHAKE:
        return False
    if version not in _PER_REQUEST:
        message = f"MCP-Protocol-Version: Must be one of {', '.join(_ALL)}."
        data = {"supported": _ALL, "requested": version}
        raise RpcError(_UNSUPPORTED_VERSION, message, status=400, data=data)
    if _VERSION not in meta or not isinstance(meta.get(_CLIENT_CAPABILITIES), dict):
        message = f"params._meta: Must have {_VERSION} and {_CLIENT_CAPABILITIES}."
        raise RpcError(INVALID_PARAMS, message, status=400)
    _check_header(headers.get("Mcp-Method"), "Mcp-Method", call["method"])
    if call["method"] == "tools/call" and "name" in call["params"]:
        _check_header(_decoded(headers.get("Mcp-Name")), "Mcp-Name", call["params"]["name"])
    return True


def _check_header(sent: str | None, name: str, in_body: object) -> None:
    """A gateway may have acted on the header, so the body must not say something else."""
    if sent is None or sent != in_body:
        message = f"The header {name} must be present, and agree with the body."
        raise RpcError(_HEADER_MISMATCH, message, status=400)


def _decoded(header: str | None) -> str | None:
    if not (encoded := re.fullmatch(r"=\?base64\?(.*)\?=", header or "")):
        return header
    try:
        return base64.b64decode(encoded[1], validate=True).decode()
    except ValueError:
        return None
