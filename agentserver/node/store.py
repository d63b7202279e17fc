"""The store's operations as LangGraph.js writes them. `src/store.mts` is the other side."""

import json
from typing import Any

from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, Op, PutOp, SearchOp

from agentserver.db import DATABASE_FAULTS
from agentserver.encoding import Json
from agentserver.node.errors import Refusal
from agentserver.runtime import backends


async def batch(operations: str) -> list[Any]:
    store = backends.store()
    try:
        ttl = dict(store.ttl_config or {})
        results = await store.abatch([_operation(each, ttl) for each in json.loads(operations)])
    except DATABASE_FAULTS:
        raise
    except Exception as error:
        raise Refusal(error) from error
    return [_shown(each) for each in results]


def _operation(given: Json, ttl: Json) -> Op:
    """LangGraph.js knows no time to live, so each operation follows the store's defaults."""
    page = {name: given[name] for name in ("limit", "offset") if name in given}
    refresh = ttl.get("refresh_on_read", True)
    if "namespacePrefix" in given:
        prefix, wanted = tuple(given["namespacePrefix"]), given.get("filter")
        return SearchOp(prefix, wanted, query=given.get("query"), refresh_ttl=refresh, **page)
    if "value" in given:
        item = tuple(given["namespace"]), given["key"], given["value"]
        return PutOp(*item, given.get("index"), ttl.get("default_ttl"))
    if "key" in given:
        return GetOp(tuple(given["namespace"]), given["key"], refresh)
    conditions = given.get("matchConditions") or ()
    matching = tuple(MatchCondition(each["matchType"], tuple(each["path"])) for each in conditions)
    return ListNamespacesOp(matching, given.get("maxDepth"), **page)


def _shown(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_shown, result))
    if not isinstance(result, Item):
        return result
    score = getattr(result, "score", None)
    return {
        "namespace": result.namespace,
        "key": result.key,
        "value": result.value,
        "createdAt": result.created_at.isoformat(),
        "updatedAt": result.updated_at.isoformat(),
        **({} if score is None else {"score": score}),
    }
