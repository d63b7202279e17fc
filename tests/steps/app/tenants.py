"""Users named like "ann@acme", whose group follows the sign, and two more shapes of graph."""

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph_sdk import Auth, Priority, get_client
from shapes import chain, model_of

auth, priority = Auth(), Priority()


@auth.authenticate
async def authenticate(headers):
    permissions = headers.get(b"x-may", b"").decode().split()
    return {"identity": headers[b"x-user"].decode(), "permissions": permissions}


@auth.on.threads
async def own_threads(ctx, value):
    assert "nothing" not in ctx.permissions
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@priority.assign
async def assign(ctx):
    return {"fairness_group": ctx.user.identity.partition("@")[2]}


def parent(config):
    """Its tool has another run look at the weather."""

    @tool
    async def forecast(city: str) -> str:
        """Gives the weather in a city."""
        given = {"messages": [{"role": "user", "content": f"weather {city}"}]}
        context = {"model": config["configurable"]["model"]}
        said = await get_client().runs.wait(None, "agent", input=given, context=context)
        return f"My colleague says: {said['messages'][-2]['content']}"

    return create_agent(model_of(config), [forecast])


@tool
def count(text: str) -> int:
    """Counts characters."""
    return len(text)


by_hand = chain(
    work=lambda state: {"messages": [("ai", f"{count.invoke({'text': 'abc'})} of them")]}
)
