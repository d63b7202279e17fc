"""A token is `tenant`, or `tenant/user`. The tenant `root` may touch everything."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return {"identity": authorization, "tenant": authorization.partition("/")[0]}


@auth.on
async def own_rows(ctx, value):
    if ctx.resource == "store" or ctx.user["tenant"] == "root":
        return None
    mine = {"team" if ctx.user.identity.endswith("/by-team") else "owner": ctx.user["tenant"]}
    if isinstance(value.get("metadata"), dict):
        value["metadata"].update(mine)
    return mine
