"""Embedding the store's documents and queries with the app's model, on a loop of its own."""

import asyncio
from array import array
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property
from math import isfinite
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.embeddings import Embeddings
from langgraph.store.base import ensure_embeddings, get_text_at_path

from agentserver import project
from agentserver.background import eventloop
from agentserver.encoding import plain
from agentserver.node.embedding import NodeEmbeddings
from agentserver.project import javascript, usercode
from agentserver.project.env import ConfigError
from agentserver.store import config
from agentserver.store.errors import EmbeddingFailed

Vector = list[float]


class Embedded(NamedTuple):
    """Vectors by their text. Some models embed a query and a document differently."""

    documents: dict[str, Vector]
    queries: dict[str, Vector]

    def of(self, texts: Mapping[UUID, list[str]]) -> dict[UUID, list[Vector]]:
        """Each item's vectors, given each item's texts."""
        return {pk: [self.documents[text] for text in own] for pk, own in texts.items()}


class Embedder:
    """Calls the model of `store.index.embed`, and checks the vectors that it gives."""

    def __init__(self, index: config.IndexSection, model: Any = None) -> None:
        self.dims = index.dims
        self._index = index
        self._given = model

    @cached_property
    def model(self) -> Embeddings:
        source = self._given or _load_model(self._index.embed)
        try:
            if not (isinstance(source, str | Embeddings) or callable(source)):
                raise TypeError(f"expected a function or Embeddings, not {type(source).__name__}")
            return ensure_embeddings(source)
        except Exception as error:
            raise ConfigError(f"{project.current().path}: store.index.embed: {error}") from None

    def texts(self, value: Any, fields: Sequence[str] | None) -> list[str]:
        """The texts to embed for a value, taken from it as it is stored."""
        paths = (self._index.fields or ["$"]) if fields is None else fields
        stored = plain(value)
        found = (text for path in paths for text in get_text_at_path(stored, path))
        return [text for text in dict.fromkeys(found) if text]

    def start(self, documents: Sequence[str], queries: Sequence[str] = ()) -> Future[Embedded]:
        """Begin embedding, and return a future for sync or async code to wait on."""
        work = self._embed(list(dict.fromkeys(documents)), list(dict.fromkeys(queries)))
        return asyncio.run_coroutine_threadsafe(work, _loop())

    async def _embed(self, documents: list[str], queries: list[str]) -> Embedded:
        try:
            of_documents = await self.model.aembed_documents(documents) if documents else []
            of_queries = await asyncio.gather(*map(self.model.aembed_query, queries))
            return Embedded(
                self._paired(documents, of_documents), self._paired(queries, of_queries)
            )
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise EmbeddingFailed(f"store.index.embed failed: {cause}") from error

    def _paired(self, texts: list[str], vectors: Sequence[Any]) -> dict[str, Vector]:
        if len(vectors) != len(texts):
            raise ValueError(f"it gave {len(vectors)} vectors for {len(texts)} texts")
        return dict(zip(texts, map(self._checked, vectors), strict=True))

    def _checked(self, given: Any) -> Vector:
        vector = array("f", given).tolist()
        if len(vector) != self.dims:
            raise ValueError(f"it gave {len(vector)} dimensions, and dims is {self.dims}")
        if not all(map(isfinite, vector)):
            raise ValueError("it gave a number that is not finite")
        return vector


def _load_model(reference: str) -> Any:
    """Import the model that a reference names, or pass a provider's name on.

    A provider's name has neither a period nor a slash; a file or a package's module has.
    """
    if in_node := javascript.parse(project.current(), reference):
        return NodeEmbeddings(in_node)
    location, colon, _ = reference.partition(":")
    if colon and not location.isidentifier():
        return usercode.load(reference, "store.index.embed")
    return reference


@cache
def _loop() -> asyncio.AbstractEventLoop:
    # The main loop may be the very thread that waits in a synchronous store method.
    loop = eventloop.start_loop("embeddings")
    loop.set_default_executor(ThreadPoolExecutor(64, "embeddings"))
    return loop
