import os
from contextlib import asynccontextmanager

from langgraph.graph import START, StateGraph
from langgraph_sdk import get_client
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

graph = StateGraph(dict).add_node("same", lambda state: state).add_edge(START, "same")


@asynccontextmanager
async def lifespan(app):
    if os.environ.get("FAIL_TO_START"):
        raise OSError("the pool cannot open")
    yield
    print("lifespan closed")


async def counted(request):
    count = await get_client().assistants.count()
    return JSONResponse({"assistants": count, "url": request.url_for("counted").path})


async def messages(request):
    return JSONResponse("the app's own")


own = [Route("/assistants/count", counted), Route("/threads/{id}/messages", messages)]
app = Starlette(routes=own, lifespan=lifespan)
