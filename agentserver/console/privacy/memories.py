"""A user's items in the store, whether that is the built-in one or the project's own."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from django.db.models import Q, QuerySet
from langgraph.store.base import BaseStore, Item, PutOp

from agentserver.background import eventloop, periodic
from agentserver.console import reading
from agentserver.console.privacy import config
from agentserver.runtime import backends
from agentserver.store.models import StoreItem, path_of
from agentserver.store.postgres import PostgresStore

Prefix = list[str | None]
"""The first labels of a namespace, in which None matches any label."""

_PAGE = 100
_NAMESPACES_AT_ONCE = 1000
_MOST_NAMED = 10


def count(identity: str) -> int:
    return _rows(identity).count() + sum(1 for _ in _custom_items(identity))


def items(identity: str) -> Iterator[StoreItem | Item]:
    for batch in reading.batches(_rows(identity), "pk", _PAGE):
        yield from batch
    yield from _custom_items(identity)


def delete(identity: str) -> None:
    """Delete from both stores, since a project that has its own may have used ours before."""
    delete_built_in(identity)
    if store := _custom_store():
        keys = [(item.namespace, item.key) for item in _custom_items(identity)]
        for start in range(0, len(keys), _PAGE):
            eventloop.call(store.abatch([PutOp(*key, None) for key in keys[start : start + _PAGE]]))


def delete_built_in(identity: str) -> None:
    """Delete items, expired ones too. PostgreSQL deletes their vectors and their indexed words."""
    periodic.delete_in_batches(_rows(identity))


def passed_over(identity: str) -> list[str]:
    """Some namespaces that seem to name the user, and that the project's rule does not cover."""
    likely = {identity, _label(identity), *(identity.replace(".", each) for each in "_-")}
    rows = StoreItem.objects.filter(namespace__overlap=list(likely)).exclude(_covered(identity))
    found = list(rows.values_list("namespace", flat=True).distinct()[:_MOST_NAMED])
    prefixes = _prefixes(identity)
    custom = (
        each
        for each in _custom_namespaces()
        if likely.intersection(each) and not _is_under(each, prefixes)
    )
    return sorted(".".join(each) for each in (*found, *islice(custom, _MOST_NAMED)))


def _label(identity: str) -> str:
    period = config.current().period_in_labels
    return identity if period is None else identity.replace(".", period)


def _prefixes(identity: str) -> list[Prefix]:
    label, rules = _label(identity), config.current().store_namespaces
    prefixes: list[Prefix] = [
        [None if each == config.ANY_LABEL else each.replace(config.USER, label) for each in rule]
        for rule in rules
    ]
    # For a user named "memories", ["{user}"] would take in all of ["memories", "{user}"].
    starts = (takewhile(lambda each: config.USER not in each, rule) for rule in rules)
    common = [["" if each == config.ANY_LABEL else each for each in start] for start in starts]
    return [each for each in prefixes if not any(_is_under(start, [each]) for start in common)]


def _is_under(namespace: Sequence[str], prefixes: list[Prefix]) -> bool:
    return any(
        len(namespace) >= len(prefix)
        and all(wanted in (None, label) for wanted, label in zip(prefix, namespace, strict=False))
        for prefix in prefixes
    )


def _covered(identity: str) -> Q:
    """Labels are compared one by one: as a path, `a.b` would also match the namespace (a, b)."""
    covered = Q(pk__in=[])
    for prefix in _prefixes(identity):
        labels = {f"namespace__{at}": label for at, label in enumerate(prefix) if label is not None}
        indexed = Q(path__startswith=path_of([prefix[0]])) if prefix[0] else Q()
        covered |= indexed & Q(namespace__len__gte=len(prefix), **labels)
    return covered


def _rows(identity: str) -> QuerySet[StoreItem]:
    return StoreItem.objects.filter(_covered(identity))


def _custom_store() -> BaseStore | None:
    store = backends.store()
    return None if isinstance(store, PostgresStore) else store


def _custom_namespaces() -> Iterator[tuple[str, ...]]:
    """All of them. A store may take `*` or `%` in a prefix for a wildcard."""
    store, offset = _custom_store(), 0
    while store and (
        page := eventloop.call(store.alist_namespaces(limit=_NAMESPACES_AT_ONCE, offset=offset))
    ):
        yield from map(tuple, page)
        offset += len(page)


def _custom_items(identity: str) -> Iterator[Item]:
    store, prefixes = backends.store(), _prefixes(identity)
    for namespace in (each for each in _custom_namespaces() if _is_under(each, prefixes)):
        offset = 0
        while page := eventloop.call(
            store.asearch(namespace, limit=_PAGE, offset=offset, refresh_ttl=False)
        ):
            # A search also finds deeper namespaces, and in some stores longer labels.
            yield from (item for item in page if tuple(item.namespace) == namespace)
            offset += len(page)
