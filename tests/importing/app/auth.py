from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    if not (name := headers.get(b"x-api-key")):
        raise Auth.exceptions.HTTPException(401, "No key")
    return {"identity": name.decode()}


@auth.on
async def own_things_only(ctx, value):
    if ctx.user.identity == "root":
        return None
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@auth.on.store
async def shared_store(ctx, value):
    return None
