"""A proxy that terminates TLS on loopback, as one in front of a deployment does."""

import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.certificates import Authority


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        upstream = self.server.upstream
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # Like nginx by default, it names the upstream as the host.
        headers = {**self.headers, "Host": upstream, "X-Forwarded-Proto": "https"}
        with closing(HTTPConnection(upstream, timeout=60)) as connection, suppress(OSError):
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())

    do_GET = do_POST = forward

    def log_message(self, *args):
        pass


class TlsProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(Authority().issue("127.0.0.1"))
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.upstream = upstream_url.removeprefix("http://")
        self.url = f"https://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
