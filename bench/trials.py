"""Measuring one workload on one target. A wrong answer is an error and never a sample."""

import asyncio
import math
import os
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from bench.clients import Client, Json

OP_TIMEOUT = 60.0  # seconds for one request or one run
TRIAL_TIMEOUT = 90.0  # seconds, on top of --seconds, for one round of one workload
MAX_OPS = 5000  # for one client in one round
MAX_ERRORS = 200  # a workload with this many stops asking

now = time.perf_counter


@dataclass
class Target:
    name: str
    client: Client
    pids: list[int] = field(default_factory=list)

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        tree: set[psutil.Process] = set()
        for pid in self.pids:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(pid)
                tree.update([root, *root.children(recursive=True)])
        total = 0.0
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total

    def cpu_seconds(self) -> float:
        """User and system time of the process trees, exited children included."""
        return self._total(lambda process: sum(process.cpu_times()[:4]))

    def pss_mib(self) -> float:
        return self._total(lambda process: process.memory_full_info().pss / 2**20)


@dataclass
class Trial:
    """One workload on one target, accumulated over the rounds."""

    target: Target
    seconds: float
    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    rounds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: Counter[str] = field(default_factory=Counter)
    threads: list[str] = field(default_factory=list)
    ok: int = 0

    @property
    def client(self) -> Client:
        return self.target.client

    async def thread(self, metadata: Json | None = None) -> str:
        self.threads.append(thread := await self.client.create(metadata))
        return thread

    async def attempt(self, work: Awaitable[object], timeout: float = OP_TIMEOUT) -> bool:
        """Await `work`; any failure, an answer of the wrong shape included, is one error."""
        try:
            async with asyncio.timeout(timeout):
                await work
        except Exception as error:
            self.errors[f"{type(error).__name__}: {error}"[:160]] += 1
            return False
        return True

    async def operation(self, work: Awaitable[object]) -> bool:
        passed = await self.attempt(work)
        self.ok += passed
        return passed

    async def repeat(self, work: Callable[[], Awaitable[object]], seconds: float = 0) -> None:
        deadline = now() + (seconds or self.seconds)
        for _ in range(MAX_OPS):
            await self.operation(work())
            if now() >= deadline or self.errors.total() >= MAX_ERRORS:
                return

    @contextmanager
    def timed(self, rate: str = "", scale: int = 1, part: str = "") -> Iterator[None]:
        """Record what the block costs and, under the name `rate`, correct operations a second."""
        ok, cpu, own, start = self.ok, self.target.cpu_seconds(), time.process_time(), now()
        yield
        elapsed, done, own = now() - start, self.ok - ok, time.process_time() - own
        if rate:
            self.rounds[part + rate].append(done * scale / elapsed)
        if self.target.pids and done:
            cpu = self.target.cpu_seconds() - cpu
            self.rounds[part + "cpu s"].append(cpu)
            self.rounds[part + "cpu ms/op"].append(1000 * cpu / done)
            self.rounds["pss MiB"].append(self.target.pss_mib())
        self.rounds["driver cpu %"].append(100 * own / elapsed)
        self.rounds["load average"].append(os.getloadavg()[0])

    async def play(self, workload: "Workload") -> None:
        await self.attempt(workload(self), self.seconds + TRIAL_TIMEOUT)
        await self.attempt(self._delete_threads())

    async def _delete_threads(self) -> None:
        threads, self.threads = self.threads, []
        for thread in threads:
            await self.client.delete(thread)

    def figures(self) -> dict[str, float]:
        """Percentiles (nearest rank) of all samples, and medians over the rounds of the rest."""
        figures: dict[str, float] = {}
        for name, samples in self.samples.items():
            for rank in (50, 99):
                index = math.ceil(len(samples) * rank / 100) - 1
                figures[f"{name}p{rank} ms"] = 1000 * sorted(samples)[index]
        figures |= {name: statistics.median(values) for name, values in self.rounds.items()}
        return figures | {"ok": self.ok, "errors": self.errors.total()}


Workload = Callable[[Trial], Awaitable[None]]
Results = dict[str, dict[str, Trial]]  # by workload, then by target
