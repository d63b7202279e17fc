"""Three model APIs and a weather service, on loopback.

Every answer is checked against the types of the provider's own package before it is sent.
"""

import json
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydantic import TypeAdapter

from tests.providers import anthropic_messages, model, openai_chat, openai_responses

_WIRES = {
    "/v1/chat/completions": openai_chat,
    "/v1/responses": openai_responses,
    "/v1/messages": anthropic_messages,
}
_adapter = cache(TypeAdapter)


def _checked(kind, document):
    text = json.dumps(document)
    _adapter(kind).validate_json(text, strict=True)
    return text


def _stream(wire, reply):
    frames = [
        (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {_checked(wire.EVENT, event)}\n\n"
        for event in wire.events(reply)
    ]
    return "".join(frames) + ("data: [DONE]\n\n" if wire is openai_chat else "")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/forecast":
            return self.answer(json.dumps(self.server.forecast(request["city"])))
        wire = _WIRES[self.path]
        try:
            reply = model.reply_to(wire.read(request))
        except model.Refused as refusal:
            return self.answer(json.dumps(wire.error(str(refusal))), status=400)
        if request.get("stream") and model.STALL in str(reply):
            return self.stall(reply, _stream(wire, reply))
        self.server.replies.append(reply)
        if request.get("stream"):
            return self.answer(_stream(wire, reply), "text/event-stream")
        return self.answer(_checked(wire.WHOLE, wire.whole(reply)))

    def stall(self, reply, stream):
        model.stalled_texts.append(reply.text)
        so_far = stream[: stream.rindex("\n\n", 0, stream.index(model.STALL)) + 2]
        self.answer(so_far, "text/event-stream")
        self.server.stalled.append(str(reply))
        self.server.released[model.STALL].wait()

    def answer(self, body, content_type="application/json", status=200):
        with suppress(OSError):  # The run was cancelled.
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


class MockProvider(ThreadingHTTPServer):
    """The forecast for a city named "Slow..." waits until `released[city]` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.released = defaultdict(threading.Event)
        self.stalled = []

    def forecast(self, city):
        if city.startswith("Slow"):
            self.released[city].wait()
        return f"rain in {city}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for event in self.released.values():
            event.set()
        self.shutdown()
        self.server_close()
