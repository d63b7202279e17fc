"""The periodic tasks that index threads and store items."""

from agentserver.background import periodic
from agentserver.console.search import indexing, sources


@periodic.task(every=3)
def index_threads() -> None:
    indexing.catch_up(sources.THREADS)


@periodic.task(every=3)
def index_store() -> None:
    indexing.catch_up(sources.STORE)
