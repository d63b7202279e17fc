"""The items that this process last read of each thread, so that it next fetches only new ones."""

import threading
from collections.abc import Hashable, Mapping

from cachetools import TTLCache

from threads.checkpoints.items import Content, weight

MOST_BYTES = 64 * 2**20
_LEAST_ITEMS = 8
_KEPT_SECONDS = 600

_lock = threading.Lock()
_items: TTLCache[Hashable, tuple[int, Mapping[int, Content]]] = TTLCache(
    MOST_BYTES, _KEPT_SECONDS, getsizeof=lambda kept: kept[0]
)


def items(key: Hashable) -> Mapping[int, Content]:
    with _lock:
        _items.expire()
        return _items.get(key, (0, {}))[1]


def keep(key: Hashable, used: Mapping[int, Content]) -> None:
    """Keep items, among which must be every member of each group. They are never changed."""
    size = sum(map(weight, used.values()))
    with _lock:
        _items.pop(key, None)
        if len(used) >= _LEAST_ITEMS and size <= MOST_BYTES:
            _items[key] = size, used
