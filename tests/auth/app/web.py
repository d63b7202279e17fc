from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from langgraph_sdk import get_client
from pydantic import BaseModel


@asynccontextmanager
async def lifespan(app):
    app.state.pool = "open"
    yield {"assistants": await get_client().assistants.count()}


app = FastAPI(lifespan=lifespan)
app.add_middleware(
    CORSMiddleware, allow_origins=["https://app.example"], allow_methods=["*"], allow_headers=["*"]
)


@app.middleware("http")
async def before_auth(request, call_next):
    if alias := request.headers.get("x-private-alias"):
        request.scope["path"] = alias
    had_user = "user" in request.scope
    response = await call_next(request)
    response.headers["x-had-user"] = str(had_user)
    return response


class Greeting(BaseModel):
    assistants: int


@app.get("/hello")
async def hello(request: Request) -> Greeting:
    return Greeting(assistants=request.state.assistants)


@app.post("/threads/search")
async def hidden():
    return "never"


@app.get("/admin/reports")
async def reports():
    return "the app's own"


@app.websocket("/echo")
async def echo(socket: WebSocket):
    await socket.accept()
    await socket.send_text(await socket.receive_text())
    await socket.close()
