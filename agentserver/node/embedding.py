"""An embedding model that is written in JavaScript. `src/embedding.mts` is the other side."""

import asyncio

from langchain_core.embeddings import Embeddings

from agentserver.node import calls, imports
from agentserver.project.javascript import Reference


class NodeEmbeddings(Embeddings):
    """Making one imports the model in Node, so it must be done off the event loop."""

    def __init__(self, reference: Reference) -> None:
        self._named = {"reference": imports.described(reference)}
        imports.at_startup(reference, "store.index.embed", calls.call("loadEmbedding", self._named))

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        return await calls.call("embed", {**self._named, "texts": texts})

    async def aembed_query(self, text: str) -> list[float]:
        return (await calls.call("embed", {**self._named, "texts": [text], "isQuery": True}))[0]

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return asyncio.run(self.aembed_documents(texts))

    def embed_query(self, text: str) -> list[float]:
        return asyncio.run(self.aembed_query(text))
