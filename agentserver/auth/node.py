"""An `Auth` that is written in JavaScript, as a Python one whose handlers call it in Node."""

from typing import Any

from langgraph_sdk import Auth
from starlette.requests import Request

from agentserver.encoding import Json, plain
from agentserver.node import calls, imports, web
from agentserver.project.javascript import Reference


def load(reference: Reference) -> Auth:
    named = {"reference": imports.described(reference)}
    events = imports.at_startup(reference, "auth.path", calls.call("loadAuth", named))
    rules = Auth()

    @rules.authenticate
    async def authenticate(request: Request) -> Any:
        params = {**named, "request": web.described(request.scope)}
        services = {"read_request": web.reading_once(request.body)}
        return plain(
            _unless_refused(await calls.call("authenticate", params, services)).get("user")
        )

    @rules.on
    async def authorize(ctx: Any, value: Any) -> Any:
        event = f"{ctx.resource}:{ctx.action}"
        keys = event, ctx.resource, f"*:{ctx.action}", "*"
        if not (key := next((each for each in keys if each in events), None)):
            return None
        sent = plain(value)
        given = {"event": event, "resource": ctx.resource, "action": ctx.action, "value": sent}
        given |= {"user": plain(ctx.user), "permissions": ctx.permissions}
        answer = await calls.call("authorize", {**named, "key": key, "given": given})
        _keep_edits(value, sent, plain(_unless_refused(answer)["value"]))
        return answer.get("verdict")

    return rules


def _unless_refused(answer: Json) -> Json:
    if refusal := answer.get("refusal"):
        raise Auth.exceptions.HTTPException(
            refusal["status"], refusal["message"] or None, refusal["headers"]
        )
    return answer


def _keep_edits(value: Json, sent: Json, edited: Json) -> None:
    """What the handler left alone stays the object that it was, such as a `UUID`."""
    for key in sent.keys() - edited.keys():
        del value[key]
    for key, new in edited.items():
        if key in sent and sent[key] == new:
            continue
        if isinstance(old := value.get(key), dict) and isinstance(new, dict):
            _keep_edits(old, sent[key], new)
        else:
            value[key] = tuple(new) if isinstance(old, tuple) and isinstance(new, list) else new
