"""Test-only auth: a token is the identity, and some tokens make the handler misbehave."""

import json
from itertools import count

from fastapi import HTTPException
from langgraph_sdk import Auth
from starlette.authentication import SimpleUser

auth = Auth()
sign_ins = count()
ANSWERS = {
    "unauthenticated": {"identity": "somebody", "is_authenticated": False},
    "none": None,
    "false": False,
    "blank": {"identity": ""},
    "nameless": {"permissions": ["all"]},
}


class Member(SimpleUser):
    identity = property(lambda self: self.username)

    def title(self):
        return f"Member {self.username}"


@auth.authenticate
async def authenticate(request, authorization, path_params, query_params):
    token = authorization or query_params.get("token")
    assert token, "no token"
    if token in ANSWERS:
        return ANSWERS[token]
    if token == "fastapi":
        raise HTTPException(418, "from FastAPI")
    if token == "broken":
        raise RuntimeError("the directory is down")
    if token.startswith("member-"):
        return Member(token)
    return {
        "identity": token,
        "access_token": request.headers.get("x-private-token"),
        "filter": json.loads(request.headers.get("x-private-filter", "null")),
        "seen": {"body": len(await request.body()), "path": path_params, "n": next(sign_ins)},
    }


@auth.on
async def owner(ctx, value):
    if ctx.user.identity.startswith("denied-"):
        return False
    if ctx.action in ("create", "create_run"):
        value["metadata"].setdefault("owner", ctx.user.identity)
    return ctx.user.get("filter") or {"owner": ctx.user.identity}


@auth.on.threads.create
async def create_thread(ctx, value):
    if ctx.user.identity.startswith("guest-"):
        return False
    is_member = ctx.user.identity.startswith("member-")
    value["metadata"]["owner"] = ctx.user.identity
    value["metadata"]["seen"] = ctx.user.title() if is_member else ctx.user.get("seen")
    return await owner(ctx, value)
