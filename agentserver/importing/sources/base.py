"""What every source gives, in one shape."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from cachetools import LRUCache

from agentserver import compat
from agentserver.encoding import Json

_PAGE_BYTES = 4 * 2**20
_LONGEST_PAGE = 64


class SourceError(Exception):
    """The source cannot be read, so the import stops. The text has no credentials."""


class Refused(Exception):
    """One thread or row cannot be brought over. The import goes on with the others."""


class Key(NamedTuple):
    """Names a checkpoint of a thread. Keys sort by time."""

    checkpoint_id: str
    namespace: str


class Write(NamedTuple):
    task_path: str
    task_id: str
    number: int
    channel: str
    value: Any


@dataclass
class Saved:
    """A checkpoint and its pending writes, with values as `Codec` loads them."""

    key: Key
    parent_id: str | None
    checkpoint: Any
    metadata: Json
    writes: list[Write]
    is_javascript: bool = False

    def pending_writes(self) -> list[tuple[str, str, Any]]:
        ordered = sorted(self.writes, key=lambda write: compat.writes_sort_key(*write[:3]))
        return [(write.task_id, write.channel, write.value) for write in ordered]


@dataclass(frozen=True, kw_only=True)
class About:
    """What a server knows of a thread besides its checkpoints. A bare saver knows none of it."""

    metadata: Json
    created_at: datetime
    updated_at: datetime
    status: str
    error: Json | None = None
    config: Json = field(default_factory=dict)
    user: Json | None = None
    """The fields of its owner, if the server itself kept users apart."""


class History(ABC):
    """One thread as it stood at one moment, which is read a page at a time."""

    about: About | None = None
    version: Any
    """Differs after any change to the thread."""

    def __init__(self) -> None:
        self.shortfalls: list[str] = []
        self._pages: LRUCache[int, dict[Key, Saved]] = LRUCache(2)

    @property
    @abstractmethod
    def keys(self) -> list[Key]:
        """All its checkpoints, oldest first."""

    @property
    @abstractmethod
    def largest_bytes(self) -> int:
        """About the size of its largest checkpoint."""

    @abstractmethod
    def _read(self, keys: Sequence[Key]) -> list[Saved]: ...

    def check(self, values: Any, interrupts: Json) -> None:
        """Add to `shortfalls` if this state is not the one that the source shows."""
        return

    def pages(self) -> Iterator[list[Saved]]:
        for start in range(0, len(self.keys), self._page_length):
            yield list(self._page(start // self._page_length).values())

    def get(self, key: Key) -> Saved | None:
        if (place := self._places.get(key)) is None:
            return None
        return self._page(place // self._page_length)[key]

    def head(self, namespace: str = "") -> Saved | None:
        key = next((key for key in reversed(self.keys) if key.namespace == namespace), None)
        return self.get(key) if key else None

    @cached_property
    def _places(self) -> dict[Key, int]:
        return {key: place for place, key in enumerate(self.keys)}

    @cached_property
    def _page_length(self) -> int:
        return max(1, min(_LONGEST_PAGE, _PAGE_BYTES // (self.largest_bytes or 1)))

    def _page(self, number: int) -> dict[Key, Saved]:
        if number not in self._pages:
            keys = self.keys[number * self._page_length : (number + 1) * self._page_length]
            found = {saved.key: saved for saved in self._read(keys)}
            self._pages[number] = {key: found[key] for key in keys}
        return self._pages[number]


@dataclass(frozen=True, kw_only=True)
class Item:
    namespace: tuple[str, ...]
    key: str
    value: Any
    created_at: datetime
    updated_at: datetime
    ttl_minutes: float | None = None
    expires_at: datetime | None = None


class Source(ABC):
    """Assistants and crons come in the API's shape, with `versions` and any `owner` besides."""

    name: str
    """Its address, with no credentials."""

    @abstractmethod
    def count_threads(self) -> int | None: ...

    @abstractmethod
    def thread_ids(self) -> Iterator[str]: ...

    @abstractmethod
    def history(self, thread_id: str) -> AbstractContextManager[History]:
        """Open a thread. Several threads of the process may do so at once."""

    @abstractmethod
    def items(self) -> Iterator[Item]: ...

    def assistants(self) -> Iterator[Json]:
        return iter(())

    def crons(self) -> Iterator[Json]:
        return iter(())

    def size(self) -> int | None:
        """The bytes that the data takes at the source."""
        return None

    def notes(self) -> list[str]:
        """What the operator should know about the source as a whole, once it has been read."""
        return []

    @abstractmethod
    def close(self) -> None: ...


def moment(given: str | datetime) -> datetime:
    """A time from the source. One with no zone is in UTC."""
    parsed = datetime.fromisoformat(given) if isinstance(given, str) else given
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
