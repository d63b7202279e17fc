"""The bearer token is the user's name. A thread is its creator's while `owner` says so."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None):
    if not authorization:
        raise Auth.exceptions.HTTPException(401, "Who are you?")
    return {"identity": authorization.removeprefix("Bearer ")}


@auth.on.threads
async def own_threads(ctx, value):
    if ctx.user.identity == "root":
        return None
    if (ctx.user.identity, ctx.action) in {("banned", "create_run"), ("meek", "update")}:
        return False
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}
