"""A running server, through the public API."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from agentserver.encoding import Json
from agentserver.importing.options import Options
from agentserver.importing.sources.base import (
    About,
    History,
    Item,
    Refused,
    Source,
    SourceError,
    moment,
)
from agentserver.importing.sources.codec import Codec
from agentserver.importing.sources.rebuilding import RebuiltHistory
from agentserver.project import env
from agentserver.store import config as store_config

_PAGE = 50
_PAUSES = (0.5, 1, 2, 4, None)
_PASSING = (429, 502, 503, 504)
_OLDEST_FIRST = {"sort_by": "created_at", "sort_order": "asc"}


class ApiSource(Source):
    def __init__(self, address: str, codec: Codec, options: Options) -> None:
        self._codec, self._options = codec, options
        url, login = _parsed(address)
        self.name = f"the server at {url}"
        headers = httpx.Headers(options.headers)
        if key := env.text("AGENTSERVER_IMPORT_API_KEY"):
            if not (key.isascii() and key.isprintable()):
                raise SourceError("AGENTSERVER_IMPORT_API_KEY has a character that no key has.")
            headers.setdefault("x-api-key", key)
        self._http = httpx.Client(base_url=url, auth=login, headers=headers, timeout=120)
        try:
            self._call("POST", "threads/search", {"limit": 1})
        except Refused as error:
            raise SourceError(str(error)) from None

    def count_threads(self) -> int | None:
        try:
            count = self._call("POST", "threads/count", {})
        except Refused:
            return None
        return count if isinstance(count, int) else None

    def thread_ids(self) -> Iterator[str]:
        listed = self._paged("threads/search", {**_OLDEST_FIRST, "select": ["thread_id"]})
        return (thread["thread_id"] for thread in listed)

    @contextmanager
    def history(self, thread_id: str) -> Iterator[History]:
        path = f"threads/{quote(thread_id, safe='')}"
        thread = self._call("GET", path)
        about = About(
            metadata=thread.get("metadata") or {},
            created_at=moment(thread["created_at"]),
            updated_at=moment(thread["updated_at"]),
            status=thread["status"],
            error=thread["error"] if isinstance(thread.get("error"), dict) else None,
            config=thread.get("config") or {},
        )

        def states(query: Json) -> list[Json]:
            return self._call("POST", f"{path}/history", query)

        now = self._call("GET", f"{path}/state")
        with closing(RebuiltHistory(about, now, states, self._codec, self._options)) as history:
            yield history

    def assistants(self) -> Iterator[Json]:
        for each in self._paged("assistants/search", _OLDEST_FIRST):
            path = f"assistants/{quote(each['assistant_id'], safe='')}/versions"
            versions = list(self._paged(path, {})) if each.get("version", 1) > 1 else []
            yield {**each, "versions": versions}

    def crons(self) -> Iterator[Json]:
        return self._paged("runs/crons/search", _OLDEST_FIRST)

    def items(self) -> Iterator[Item]:
        query = {"namespace_prefix": [], "refresh_ttl": False}
        for item in self._paged("store/items/search", query, "items"):
            yield Item(
                namespace=tuple(item["namespace"]),
                key=item["key"],
                value=item["value"],
                created_at=moment(item["created_at"]),
                updated_at=moment(item["updated_at"]),
                ttl_minutes=store_config.current().ttl.default_ttl,
            )

    def notes(self) -> list[str]:
        return [
            "An API gives only what this caller may read, as JSON, and not the arguments of past "
            "Send tasks. So a past step that has such tasks cannot be replayed."
        ]

    def close(self) -> None:
        self._http.close()

    def _paged(self, path: str, query: Json, key: str | None = None) -> Iterator[Json]:
        offset, before = 0, None
        while True:
            answer = self._call("POST", path, {**query, "limit": _PAGE, "offset": offset})
            # A server may give fewer than asked for, or all at once whatever the offset.
            if not (page := answer[key] if key else answer) or page == before:
                return
            yield from page
            offset, before = offset + len(page), page

    def _call(self, method: str, path: str, body: Json | None = None) -> Any:
        for pause in _PAUSES:
            try:
                response = self._http.request(method, path, json=body)
                if response.status_code not in _PASSING:
                    break
                problem = f"It answers {response.status_code}"
            except httpx.TransportError as error:
                problem = f"{type(error).__name__}: {error}"
            if pause is None:
                raise SourceError(f"The source cannot be read. {problem}")
            time.sleep(pause)
        # The body is not shown, since a server may repeat the credentials in it.
        answer = f"The source answers {response.status_code} to {method} /{path}"
        if response.status_code in (401, 403):
            raise Refused(f"{answer}. Set AGENTSERVER_IMPORT_API_KEY, or pass --header.")
        if not response.is_success:
            raise Refused(f"{answer}.")
        try:
            return response.json()
        except ValueError:
            raise Refused(f"{answer}, but not with JSON.") from None


def _parsed(address: str) -> tuple[str, tuple[str, str] | None]:
    """The URL without its login, which must reach no message or log, and that login."""
    try:
        url = httpx.URL(address)
        if url.host and not (url.query or url.fragment or "@" in url.path):
            login = (url.username, url.password) if url.userinfo else None
            return str(url.copy_with(userinfo=b"")).rstrip("/"), login
    except httpx.InvalidURL:
        pass
    raise SourceError("SOURCE is not a server's URL, such as https://agents.example.com.")
