"""What a writer has read or written, which its next checkpoints can build on without a read."""

import threading
from collections.abc import Hashable

from cachetools import LRUCache

from threads.checkpoints.items import Pool
from threads.checkpoints.reading import Address, Layout, Stored
from threads.checkpoints.values import Part

REMEMBERED_NAMESPACES = 256
REMEMBERED_THREADS = 16


class Known:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.huge_text: dict[int, tuple[str, Part]] = {}
        self._pools: LRUCache[Hashable, Pool] = LRUCache(REMEMBERED_THREADS)
        self._latest: LRUCache[Hashable, tuple[Address, Layout]] = LRUCache(REMEMBERED_NAMESPACES)

    def pool(self, address: Address) -> Pool:
        with self._lock:
            if address.thread_id not in self._pools:
                self._pools[address.thread_id] = Pool()
            return self._pools[address.thread_id]

    def layout(self, address: Address) -> Layout | None:
        with self._lock:
            latest, layout = self._latest.get(address[:2], (None, None))
        return layout if latest == address else None

    def remember(self, address: Address, layout: Layout) -> None:
        with self._lock:
            self._latest[address[:2]] = address, layout

    def read(self, address: Address, stored: Stored | None) -> None:
        """Note what a read at an address found."""
        pool = self.pool(address)
        pool.is_informed |= bool(stored) or not address.namespace
        if stored:
            pool.learn(stored.items)
            self.remember(stored.address, stored.layout)

    def forget_items(self) -> None:
        with self._lock:
            self._pools.clear()
