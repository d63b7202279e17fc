"""The workloads. Each checks every answer."""

import asyncio
import math
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from bench.clients import Http, expect, say
from bench.trials import Trial, Workload, now

TURNS_PER_THREAD = 10  # so that a faster server is not handed longer threads


@dataclass
class Conversation:
    """Turns of the echo graph, each checked against the whole history so far."""

    trial: Trial
    limit: float = TURNS_PER_THREAD
    thread: str = ""
    history: list[str] = field(default_factory=list)

    async def turn(self, sample: str | None = None) -> None:
        if not self.thread or len(self.history) >= 2 * self.limit:
            self.thread, self.history = await self.trial.thread(), []
        text = uuid.uuid4().hex
        self.history += [text, f"echo: {text}"]
        thread, self.thread = self.thread, ""  # a thread is not used again after a failure
        start = now()
        values = await self.trial.client.run(thread, "echo", say(text))
        elapsed = now() - start
        expect([m["content"] for m in values.get("messages", [])] == self.history, "wrong history")
        self.thread = thread
        if sample is not None:
            self.trial.samples[sample].append(elapsed)

    async def skip_to(self, turn: int) -> None:
        """Write the turns before `turn` as state updates, one checkpoint each."""
        if not self.thread:
            await self.turn()  # a server refuses to update a thread that has had no run
        for _ in range(len(self.history) // 2 + 1, turn):
            text = uuid.uuid4().hex
            self.history += [text, f"echo: {text}"]
            pair = [*say(text)["messages"], {"type": "ai", "content": f"echo: {text}"}]
            await self.trial.client.update(self.thread, {"messages": pair}, "reply")


async def listen(trial: Trial, thread: str, count: int) -> float:
    """Stream `count` tokens, check that all came once and in order; seconds to the first."""
    start, first = now(), 0.0
    got: list[str] = []
    async for token in trial.client.chat(thread, count):
        first = first or now()
        got.append(token)
    sent = [f"t{i} " for i in range(count)]
    lost = len(set(sent) - set(got))
    expect(got == sent, f"{lost} tokens lost" if lost else "tokens repeated or out of order")
    return first - start


async def latency(trial: Trial) -> None:
    """One client, one echo run after another."""
    conversation = Conversation(trial)
    with trial.timed():
        await trial.repeat(lambda: conversation.turn(sample=""))


async def first_token(trial: Trial) -> None:
    """One client; from the POST of a streamed chat run to its first token."""

    async def once() -> None:
        waited = await listen(trial, await trial.thread(), 5)
        trial.samples[""].append(waited)

    with trial.timed():
        await trial.repeat(once)


async def throughput(trial: Trial) -> None:
    """32 clients, each running echo on a thread of its own."""
    conversations = [Conversation(trial, thread=await trial.thread()) for _ in range(32)]
    with trial.timed("runs/s"):
        await asyncio.gather(*(trial.repeat(each.turn) for each in conversations))


async def tokens(trial: Trial) -> None:
    """20 chat streams at once, of 1000 tokens each."""
    threads = [await trial.thread() for _ in range(20)]
    with trial.timed("tokens/s", scale=1000):
        await asyncio.gather(*(trial.operation(listen(trial, each, 1000)) for each in threads))


async def concurrent(trial: Trial) -> None:
    """200 runs at once, of three 1 s steps each; 3 s would be ideal."""

    async def once(thread: str) -> None:
        values = await trial.client.run(thread, "steps", {"label": thread, "delay": 1})
        expect(values.get("log") == [f"{thread}:{s}" for s in ("one", "two", "three")], "wrong log")

    threads = [await trial.thread() for _ in range(200)]
    with trial.timed():
        start = now()
        if all(await asyncio.gather(*(trial.operation(once(each)) for each in threads))):
            makespan = now() - start
            trial.rounds["makespan s"].append(makespan)
            trial.rounds["over ideal s"].append(makespan - 3)


async def reads(trial: Trial) -> None:
    """16 clients reading a thread, then its state, then a search page of 10 threads."""
    client, tag = trial.client, {"bench": uuid.uuid4().hex}
    if not isinstance(client, Http):
        return
    talks = [Conversation(trial, thread=await trial.thread(tag)) for _ in range(16)]
    if not all(await asyncio.gather(*(trial.attempt(each.turn()) for each in talks))):
        return
    known = {each.thread for each in talks}

    async def thread(talk: Conversation) -> None:
        found = await client.call("GET", f"/threads/{talk.thread}")
        expect(found["thread_id"] == talk.thread, "wrong thread")

    async def state(talk: Conversation) -> None:
        found = await client.call("GET", f"/threads/{talk.thread}/state")
        expect([m["content"] for m in found["values"]["messages"]] == talk.history, "wrong state")

    async def search(_: Conversation) -> None:
        found = await client.call("POST", "/threads/search", {"metadata": tag, "limit": 10})
        expect(len(found) == len(known & {t["thread_id"] for t in found}) == 10, "wrong page")

    async def reader(read: Callable[[Conversation], Awaitable[None]], talk: Conversation) -> None:
        await trial.repeat(lambda: read(talk), trial.seconds / 3)

    for read in (thread, state, search):
        with trial.timed("req/s", part=f"{read.__name__} "):
            await asyncio.gather(*(reader(read, each) for each in talks))


async def long_thread(trial: Trial) -> None:
    """Three echo turns around turn 10, and three around turn 200 of the same thread."""
    conversation = Conversation(trial, limit=math.inf)
    for turn in (10, 200):
        await conversation.skip_to(turn - 1)
        with trial.timed(part=f"turn {turn} "):
            for _ in range(3):
                if not await trial.operation(conversation.turn(sample=f"turn {turn} ")):
                    return


async def warm_up(trial: Trial) -> None:
    """Load the graphs and open some connections before anything is timed."""
    await Conversation(trial).turn()
    await asyncio.gather(
        trial.attempt(trial.client.run(await trial.thread(), "steps", {"delay": 0})),
        trial.attempt(listen(trial, await trial.thread(), 5)),
        *(trial.attempt(Conversation(trial).turn()) for _ in range(16)),
    )


WORKLOADS: dict[str, Workload] = {
    each.__name__: each
    for each in (latency, first_token, throughput, tokens, concurrent, reads, long_thread)
}
