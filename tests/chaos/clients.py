"""Clients that retry as real ones do, and write down what they asked for and what they saw."""

import json
import time
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

import httpx

PATIENCE_SECONDS = 240


class Event(NamedTuple):
    id: tuple[int, int] | None
    name: str
    data: object


@dataclass
class Accepted:
    run_id: str
    adds: list[str]
    """What the run must add to its thread's log."""
    may_end: set[str] = field(default_factory=lambda: {"success"})
    events: list[Event] | None = None
    result: dict | None = None


class Unavailable(Exception):
    pass


class Client:
    def __init__(self, urls, random):
        self.threads: dict[str, list[Accepted]] = {}
        self.accepted = self.resumptions = 0
        self._urls, self._random = urls, random
        self._http = httpx.Client(timeout=PATIENCE_SECONDS)

    def close(self):
        self._http.close()

    def converse(self):
        self.open_thread()
        turns = [self.double_text, self.answer_questions, self.wait, self.take_back, self.stop]
        for turn in self._random.choices(turns, weights=[4, 4, 1, 1, 1], k=5):
            turn()

    def open_thread(self):
        self.thread_id = self._new_id()
        self._post("/threads", {"thread_id": self.thread_id, "if_exists": "do_nothing"})
        self.threads[self.thread_id] = []

    def double_text(self):
        for run in [self.send() for _ in range(self._random.randint(1, 3))]:
            self.follow(run)

    def answer_questions(self):
        turn, first, second = (self._new_id()[:8] for _ in range(3))
        self._stream(_input(turn, asks=True), _steps(turn, "input", "one", "two"))
        self._answer(first, _steps(turn, f"approve {first}"))
        self._answer(second, _steps(turn, f"confirm {second}", "record", "three"))

    def _answer(self, answer, adds):
        """One time in three it is a double click, whose second half must answer nothing."""
        given = {"command": {"resume": answer}}
        if self._random.randrange(3):
            return self._stream(given, adds)
        click = self._body(given) | {"thread_id": self.thread_id}
        first, second = (run["run_id"] for run in self._post("/runs/batch", [click, click]).json())
        once, again = Accepted(first, adds), Accepted(second, [], {"error"})
        self.threads[self.thread_id] += [once, again]
        self.accepted += 2
        self.follow(once)
        join = f"{self._runs}/{second}/join"
        refusal = self._retrying(lambda url: _checked(self._http.get(url + join))).json()
        assert refusal.get("__error__", {}).get("error") == "UnknownInterruptError", refusal
        return None

    def wait(self):
        turn = self._new_id()[:8]
        reply = self._post(f"{self._runs}/wait", self._body(_input(turn)))
        self._accept(reply, _whole(turn)).result = reply.json()

    def take_back(self):
        run = self.send()
        time.sleep(self._random.uniform(0, 0.2))
        reply = self._post(f"{self._runs}/{run.run_id}/cancel?action=rollback", allowed=404)
        # A 404 says that it has ended, perhaps by an earlier try whose answer was lost.
        run.may_end = {"rollback"} if reply.is_success else {"rollback", "success"}
        self.wait()

    def stop(self):
        run = self.send()
        time.sleep(self._random.uniform(0, 0.2))
        reply = self._post(f"{self._runs}/{run.run_id}/cancel?action=interrupt", allowed=404)
        run.may_end = {"interrupted"} if reply.is_success else {"interrupted", "success"}
        self.wait()

    def send(self, held=False, **options):
        turn = self._new_id()[:8]
        body = self._body(_input(turn, held=held)) | options
        return self._accept(self._post(self._runs, body), _whole(turn))

    def follow(self, run):
        run.events = run.events or []

        def rejoin(url):
            last = next((event.id for event in reversed(run.events) if event.id), None)
            self.resumptions += bool(last)
            headers = {"Last-Event-ID": "{}-{}".format(*last) if last else "-1"}
            path = f"{url}{self._runs}/{run.run_id}/stream"
            with self._http.stream("GET", path, headers=headers) as reply:
                return self._read(_checked(reply), run)

        while not self._retrying(rejoin):
            pass

    def _stream(self, given, adds):
        body, headers = self._body(given), {"Idempotency-Key": self._new_id()}

        def start(url):
            path = f"{url}{self._runs}/stream"
            with self._http.stream("POST", path, json=body, headers=headers) as reply:
                run = self._accept(_checked(reply), adds)
                run.events = []
                try:
                    return run, self._read(reply, run)
                except httpx.TransportError:
                    return run, False

        run, ended = self._retrying(start)
        if not ended:
            self.follow(run)

    def _read(self, reply, run):
        """Tells whether the stream ended. Now and then it hangs up first, to resume elsewhere."""
        # Seeded by the run, so that the number of events that arrive changes no later choice.
        hang_up_after = len(run.events) + 1 + UUID(run.run_id).int % 12
        for event in _events(reply):
            run.events.append(event)
            if event.id and len(run.events) >= hang_up_after:
                return False
        return True

    def _accept(self, reply, adds):
        run = Accepted(reply.headers["Content-Location"].rpartition("/")[2], adds)
        self.threads[self.thread_id].append(run)
        self.accepted += 1
        return run

    def _body(self, given):
        durability = self._random.choice(["sync", "async", "async", "exit"])
        return {"assistant_id": "ledger", "stream_mode": "custom", "durability": durability} | given

    def _post(self, path, body=None, allowed=None):
        options = {"json": body, "headers": {"Idempotency-Key": self._new_id()}}
        return self._retrying(lambda url: _checked(self._http.post(url + path, **options), allowed))

    def _retrying(self, request):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return request(self._urls()[time.monotonic_ns() // 1000 % 2])
            except (httpx.TransportError, Unavailable):
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def _new_id(self):
        return str(UUID(int=self._random.getrandbits(128), version=4))

    @property
    def _runs(self):
        return f"/threads/{self.thread_id}/runs"


def _input(turn, asks=False, held=False):
    return {"input": {"turn": turn, "asks": asks, "held": held, "log": [{"what": f"{turn} input"}]}}


def _steps(turn, *names):
    return [f"{turn} {name}" for name in names]


def _whole(turn):
    return _steps(turn, "input", "one", "two", "three")


def _checked(reply, allowed=None):
    if reply.status_code == 503:
        raise Unavailable
    assert reply.is_success or reply.status_code == allowed, (reply, reply.url, reply.read())
    return reply


def _events(reply):
    fields, deadline = {}, time.monotonic() + PATIENCE_SECONDS
    for line in reply.iter_lines():
        assert time.monotonic() < deadline, f"{reply.url} never ends"
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "event" in fields:
            event_id = tuple(map(int, fields["id"].split("-"))) if "id" in fields else None
            yield Event(event_id, fields["event"], json.loads(fields["data"]))
            fields = {}
