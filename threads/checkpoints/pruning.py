"""Choosing which of a thread's checkpoints to keep, and removing the others."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from django.db import transaction

from threads.checkpoints import maintenance
from threads.checkpoints.models import Checkpoint

_TASK_ID = re.compile(r":[0-9a-f]{8}-[0-9a-f-]{27}(\||$)")


class _Row(NamedTuple):
    id: int
    namespace: str
    checkpoint_id: str
    parent_id: str | None
    callers: Any
    """For a subgraph, the checkpoint at which each graph around it stood."""


def keep_latest(thread_id: str) -> None:
    """Keep only the latest checkpoint of the root graph, and of each subgraph that it needs."""
    _prune(thread_id, lambda ids: ids[-1], whole_calls=False)


def keep_from(thread_id: str, first_kept: Callable[[list[str]], str]) -> list[str]:
    """Keep the root graph's history from the checkpoint that is chosen among its sorted ids."""
    return _prune(thread_id, first_kept, whole_calls=True)


@transaction.atomic
def _prune(
    thread_id: str, first_kept: Callable[[list[str]], str], *, whole_calls: bool
) -> list[str]:
    thread = Checkpoint.objects.filter(thread_id=thread_id)
    columns = ("id", "namespace", "checkpoint_id", "parent_id", "metadata__parents")
    rows = list(map(_Row._make, thread.order_by("checkpoint_id").values_list(*columns)))
    roots = [row.checkpoint_id for row in rows if not row.namespace]
    kept = _kept(rows, first_kept(roots) if roots else "", whole_calls)
    if len(kept) < len(rows):
        stays = {(row.namespace, row.checkpoint_id) for row in kept}
        orphans = [
            row for row in kept if row.parent_id and (row.namespace, row.parent_id) not in stays
        ]
        maintenance.detach(thread.filter(id__in=[row.id for row in orphans]))
        doomed = [row.id for row in rows if (row.namespace, row.checkpoint_id) not in stays]
        maintenance.delete_checkpoints(thread_id, doomed)
    return [row.checkpoint_id for row in kept if not row.namespace]


def _kept(rows: list[_Row], first: str, whole_calls: bool) -> list[_Row]:
    by_namespace: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        by_namespace[row.namespace].append(row)
    kept = {
        row.checkpoint_id: row for row in by_namespace.pop("", []) if row.checkpoint_id >= first
    }
    found = list(kept.values())
    for namespace in sorted(by_namespace, key=lambda name: name.count("|")):  # Callers come first.
        own = by_namespace[namespace]
        is_one_call = _is_one_call(namespace, own)
        if is_one_call and not any(_is_needed(row, first, kept) for row in own):
            continue
        # A subgraph with memory also needs the state that it had when the kept history begins.
        earlier = 0 if is_one_call else sum(row.checkpoint_id < first for row in own)
        chosen = own[max(earlier - 1, 0) :] if whole_calls else own[-1:]
        kept.update((row.checkpoint_id, row) for row in chosen)
        found += chosen
    return found


def _is_one_call(namespace: str, rows: list[_Row]) -> bool:
    """Whether LangGraph named the namespace after a task. A graph may choose one, as a memory."""
    if not (_TASK_ID.search(namespace) and isinstance(rows[-1].callers, dict)):
        return False
    callers = {str(row.callers.get("")) for row in rows if isinstance(row.callers, dict)}
    return bool(rows[-1].callers) and len(callers) == 1


def _is_needed(row: _Row, first: str, kept: dict[str, _Row]) -> bool:
    """Whether a checkpoint that stays may go on with the call that wrote this one."""
    callers = row.callers.values() if isinstance(row.callers, dict) else ()
    return row.checkpoint_id >= first or any(str(caller) in kept for caller in callers)
