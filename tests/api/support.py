import socket
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

APP = Path(__file__).parent / "app" / "langgraph.json"


def script(*steps):
    """The input of the `script` graph."""
    return {"do": [{k: str(v) if isinstance(v, Path) else v for k, v in s.items()} for s in steps]}


def numbers(parts):
    return [part.data["n"] for part in parts if part.event == "custom"]


def events(parts):
    return [part.event for part in parts]


@contextmanager
def raw_request(url, head, body=b""):
    """A client that sends a request and reads only when the test does."""
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(f"{head}\r\nHost: {address.netloc}\r\n\r\n".encode() + body)
        yield connection
