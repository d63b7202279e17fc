from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request
from langgraph.config import get_store


@asynccontextmanager
async def lifespan(app):
    await get_store().aput(("site",), "motto", {"text": "Open all hours"})
    yield


app = FastAPI(lifespan=lifespan)


@app.get("/motto")
async def motto():
    return (await get_store().aget(("site",), "motto")).value


@app.get("/motto/sync")
def motto_from_a_thread():
    return get_store().get(("site",), "motto").value


teams = APIRouter()


@teams.get("/{team}/me")
async def me(request: Request):
    return {request.user: request.user.model_dump()}[request.user]  # A user can be a key.


app.include_router(teams, prefix="/teams")
