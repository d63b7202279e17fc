from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(request):
    if request.headers.get("x-api-key", request.query_params.get("key")) != "ticket-office":
        raise Auth.exceptions.HTTPException(401)
    return "traveller"
