"""A plain runnable inside an app of the script's own, under `run_async` or Uvicorn."""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress

import uvicorn
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from agentserver import InvocationsHostServer

stopped = asyncio.Event()
loops = []


async def shout(given):
    assert loops == [asyncio.get_running_loop()]
    return await FakeListChatModel(responses=[given["messages"][-1].text.upper()]).ainvoke("")


async def stop(request):
    stopped.set()
    return PlainTextResponse(request.state.farewell)


@asynccontextmanager
async def lifespan(app):
    loops.append(asyncio.get_running_loop())
    yield {"farewell": "bye"}
    print("own lifespan ended")


app = Starlette(routes=[Route("/stop", stop)], lifespan=lifespan)
server = InvocationsHostServer(RunnableLambda(shout), app=app)


async def main(port):
    serving = asyncio.create_task(server.run_async("127.0.0.1", port))
    serving.add_done_callback(lambda _: stopped.set())
    await stopped.wait()
    assert loops == [asyncio.get_running_loop()]
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving


if sys.argv[1] == "uvicorn":
    uvicorn.run(server.app, host="127.0.0.1", port=int(sys.argv[2]))
else:
    asyncio.run(main(int(sys.argv[2])))
