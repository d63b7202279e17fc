"""How the store's reads grow from a small table to one ten times its size.

    python -m bench.store [--items 100000] [--dims 64] [--rounds 200]

It starts a PostgreSQL of its own. The two sizes take turns, and each answer is checked.
"""

import argparse
import random
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

from django.db import connections
from langgraph.store.base import BaseStore, PutOp

from tests.harness import session

ITEMS_PER_USER = 100
TOPICS = 200
WORST_RATIO = 3

Read = Callable[[BaseStore, int], Any]


def embed(dims: int, texts: Sequence[str]) -> list[list[float]]:
    """Clustered, as real embeddings are: a topic's centre, and noise of the text's own."""
    pairs = [(random.Random(text.split()[0]), random.Random(text)) for text in texts]
    return [[topic.gauss() + own.gauss() / 2 for _ in range(dims)] for topic, own in pairs]


def namespace(n: int) -> tuple[str, ...]:
    return ("users", str(n // ITEMS_PER_USER), "notes")


def item(n: int) -> PutOp:
    value = {"text": f"{n % TOPICS} {n}", "kind": n % 3, "batch": n // 20, "rank": n % 97}
    return PutOp(namespace(n), str(n), value)


def query(n: int) -> str:
    return f"{n % TOPICS} question {n}"


def full(page: list[Any]) -> bool:
    return len(page) == 10


READS: dict[str, Read] = {
    "get": lambda store, n: store.get(namespace(n), str(n)),
    "filter, one user": lambda store, n: full(store.search(namespace(n), filter={"kind": 1})),
    "filter, all, 20 match": lambda store, n: full(store.search((), filter={"batch": n // 20})),
    "filter, all, a third match": lambda store, n: full(store.search((), filter={"kind": 1})),
    "filter, all, range": lambda store, n: full(store.search((), filter={"rank": {"$gt": 80}})),
    "semantic, one user": lambda store, n: full(store.search(namespace(n), query=query(n))),
    "semantic, all": lambda store, n: full(store.search((), query=query(n))),
    "semantic, all, a third match": lambda store, n: full(
        store.search((), query=query(n), filter={"kind": 1})
    ),
}


def filled(store: BaseStore, size: int, dims: int) -> Any:
    """A connection to a new database that holds `size` items."""
    from agentserver.store import vectors

    connection = connections["default"] = connections["default"].copy()
    connection.settings_dict["NAME"] = session.create_database()
    vectors.prepare(dims)
    for start in range(0, size, 500):
        store.batch(map(item, range(start, min(start + 500, size))))
        print(f"\rWriting {start + 500} of {size}", end="", file=sys.stderr)
    print(file=sys.stderr)
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
    return connection


def timed(read: Read, store: BaseStore, n: int) -> float:
    started = time.perf_counter()
    assert read(store, n), "a wrong answer"
    return (time.perf_counter() - started) * 1000


def recall(store: BaseStore) -> float:
    """The share of the true ten nearest that the index finds."""
    from agentserver.store import vectors

    def found() -> set[tuple[int, str]]:
        return {(n, hit.key) for n in range(20) for hit in store.search((), query=query(n))}

    approximate = found()
    vectors.EXACT_UP_TO = 2**31
    return len(approximate & found()) / len(approximate)


def measure(items: int, dims: int, rounds: int) -> float:
    from agentserver.store import config
    from agentserver.store.embedding import Embedder
    from agentserver.store.postgres import PostgresStore

    index = config.IndexSection(dims=dims, embed="given", fields=["text"])
    store = PostgresStore(config.TtlSection(), Embedder(index, partial(embed, dims)))
    databases = {size: filled(store, size, dims) for size in (items // 10, items)}
    rng, ratios = random.Random(0), []
    print(f"| Read | {items // 10:,} items | {items:,} items | Ratio |\n|---|---|---|---|")
    for name, read in READS.items():
        samples: dict[int, list[float]] = {size: [] for size in databases}
        for _ in range(rounds):
            for size, connection in databases.items():
                connections["default"] = connection
                samples[size].append(timed(read, store, rng.randrange(size)))
        small, large = map(median, samples.values())
        ratios.append(large / small)
        print(f"| {name} | {small:.1f} ms | {large:.1f} ms | {large / small:.2f} |")
    print(f"Recall of the index at {items:,} items: {recall(store):.1%}")
    return max(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--dims", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    with session.running():
        from agentserver import db

        worst = db.call(measure, options.items, options.dims, options.rounds)
    sys.exit(worst > WORST_RATIO)


if __name__ == "__main__":
    main()
