from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    if headers.get(b"x-api-key") != b"ticket-office":
        raise Auth.exceptions.HTTPException(401)
    return "traveller"
