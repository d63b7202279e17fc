import json
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        raw = self.rfile.read(int(self.headers["content-length"]))
        status = server.statuses.pop(0) if server.statuses else 200
        server.calls.put(
            SimpleNamespace(path=self.path, headers=self.headers, raw=raw, body=json.loads(raw))
        )
        server.answering.wait()
        with suppress(OSError):
            self.send_response(status)
            for name, value in server.reply_headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(server.reply)

    def log_message(self, *args):
        pass


class Receiver(ThreadingHTTPServer):
    """Listens on loopback. Answers with `statuses` in turn, then 200, while `answering` is set."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.calls = queue.Queue()
        self.statuses = []
        self.reply_headers = {"content-length": "0"}
        self.reply = b""
        self.answering = threading.Event()
        self.answering.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def say(self, text):
        self.reply = text.encode()
        self.reply_headers = {"content-length": str(len(self.reply))}

    def next(self):
        return self.calls.get(timeout=90)
