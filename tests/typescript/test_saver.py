"""`saver.test.ts`, with both halves of the saver and the real tables behind it."""

import asyncio
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentserver import db
from agentserver.graphs.node.saver import SaverServices
from agentserver.node import values
from tests.harness import ROOT, npm
from threads.checkpoints.saver import Saver

_EMPTY = """
    WITH a AS (DELETE FROM checkpoints_checkpoint), b AS (DELETE FROM checkpoints_write)
    DELETE FROM checkpoints_shareditem RETURNING 1
"""


class Asks(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        frame = self.rfile.read(int(self.headers["content-length"]))
        service, arguments = values.Decoder().decode(frame)
        services = SaverServices(Saver(), {}).by_name()
        services["empty"] = lambda: db.run(db.execute, _EMPTY, {})
        answer = values.encode(asyncio.run(services[service](*arguments)))
        self.send_response(200)
        self.send_header("content-length", len(answer))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


def test_the_saver_passes_langgraph_js_validation():
    with ThreadingHTTPServer(("127.0.0.1", 0), Asks) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = f"SAVER_URL=http://127.0.0.1:{server.server_port}", f"SAVER_TAG={values.TAG}"
        vitest = "node_modules/.bin/vitest", "run", "--globals", "--dir=tests/typescript"
        patient = "--testTimeout=60000", "--hookTimeout=60000"
        try:
            report = npm.run(ROOT, "env", "NO_COLOR=1", *variables, *vitest, *patient)
        finally:
            server.shutdown()

    passed, total = re.search(r"Tests +(\d+) passed \((\d+)\)", report).groups()
    assert int(passed) == int(total) > 700
