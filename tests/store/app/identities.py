"""The caller is whoever the Authorization header names, and has a namespace of that name."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str):
    return authorization


@auth.on.store
async def own_namespace(ctx, value):
    namespace = tuple(value["namespace"] or ())
    if namespace[:1] != (ctx.user.identity,):
        value["namespace"] = (ctx.user.identity, *namespace)
