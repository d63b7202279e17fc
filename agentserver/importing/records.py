"""Bringing assistants, crons and store items over."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import transaction
from langgraph.store.base import PutOp

from agentserver import compat, graphs
from agentserver.api.serializers import validated
from agentserver.encoding import Json, plain
from agentserver.graphs import runconfig
from agentserver.importing.describing import assistant_id
from agentserver.importing.ledger import Ledger, Outcome, Verdict, digest, failed
from agentserver.importing.models import Imported, Kind
from agentserver.importing.options import ORIGINAL_ID, Options
from agentserver.importing.sources.base import Item, Refused, moment
from agentserver.store import items as store
from agentserver.store.models import StoreItem, item_id
from assistants import operations as assistants
from assistants.models import Assistant, AssistantVersion
from crons import operations as crons
from crons.models import Cron
from crons.serializers import CronCreate
from threads.models import Thread

_CRON_SETTINGS = ("schedule", "timezone", "end_time", "on_run_completed")


@transaction.atomic
def bring_assistant(ledger: Ledger, given: Json) -> Verdict:
    options, graph_id = ledger.options, ledger.options.graph(given["graph_id"])
    pk = assistant_id(given["assistant_id"], given["graph_id"], options)
    is_default = pk == assistants.default_id(graph_id)
    if is_default and given.get("version", 1) == 1:
        return Verdict(Outcome.UNCHANGED)  # Every server makes these for itself.
    here = Assistant.objects.select_for_update(no_key=True).filter(pk=pk).first()
    old = ledger.entries(Kind.ASSISTANT, [pk]).get(pk)
    if is_default and here and not old and not here.versions.filter(version__gt=1).exists():
        here = None
    new = ledger.entry(Kind.ASSISTANT, pk, given, [options.renamed, options.owner_to])
    verdict = ledger.decide(new, old, _mark(here))
    if verdict.writes and not graphs.exists(graph_id):
        verdict = verdict._replace(problems=[f"The project has no graph {graph_id!r} to run it."])
    if options.dry_run or not verdict.writes:
        return verdict
    current = _definition(given, given, options)
    versions = {each["version"]: each for each in given["versions"]}
    versions.setdefault(current["version"], given)
    Assistant.objects.update_or_create(current, pk=pk)
    AssistantVersion.objects.filter(assistant=pk).delete()
    # Django sets these times itself whenever a model is saved.
    for version in versions.values():
        made = AssistantVersion.objects.create(
            assistant_id=pk, **_definition(version, given, options)
        )
        made_at = moment(version["created_at"])
        AssistantVersion.objects.filter(pk=made.pk).update(created_at=made_at)
    times = {name: moment(given[name]) for name in ("created_at", "updated_at")}
    Assistant.objects.filter(pk=pk).update(**times)
    new.is_whole = not verdict.problems
    ledger.record([_written(new, times["updated_at"])])
    return verdict


def _definition(version: Json, assistant: Json, options: Options) -> Json:
    config, context = version.get("config") or {}, version.get("context") or {}
    configurable = {**(config.get("configurable") or {}), **context}
    return {
        "graph_id": options.graph(version["graph_id"]),
        "name": version.get("name") or assistant.get("name") or "Untitled",
        "description": version.get("description"),
        "config": {**config, "configurable": configurable} if configurable else config,
        "context": runconfig.own_values(configurable),
        "metadata": _metadata(version, assistant, "assistant_id", options),
        "version": version.get("version", 1),
    }


@transaction.atomic
def bring_cron(ledger: Ledger, given: Json) -> Verdict:
    options, pk = ledger.options, ledger.options.uuid(given["cron_id"])
    here = Cron.objects.select_for_update().filter(pk=pk).first()
    # One that already fires here has been switched over, which a later import must not undo.
    may_fire = options.enable_crons or bool(here and here.enabled)
    is_enabled = may_fire and given.get("enabled", True)
    moving = ("next_run_date", "claimed_until", "updated_at", "now")
    version = {k: v for k, v in given.items() if k not in moving and not k.startswith("last_")}
    new = ledger.entry(Kind.CRON, pk, version, [is_enabled, options.renamed, options.owner_to])
    verdict = ledger.decide(new, ledger.entries(Kind.CRON, [pk]).get(pk), _mark(here))
    if not verdict.writes:
        return verdict
    owner = given.get("user_id")
    cron = Cron(
        cron_id=pk,
        assistant_id=assistant_id(given["assistant_id"], "", options),
        thread_id=options.uuid(given["thread_id"]) if given.get("thread_id") else None,
        user_id=owner,
        creator={"identity": owner} if owner else None,
        created_at=moment(given["created_at"]),
        updated_at=moment(given["updated_at"]),
    )
    request = {
        **(given.get("payload") or {}),
        **{name: given[name] for name in _CRON_SETTINGS if given.get(name)},
        "assistant_id": str(cron.assistant_id),
        "metadata": _metadata(given, given, "cron_id", options),
        "enabled": is_enabled,
    }
    crons.configure(cron, validated(CronCreate, request))
    if options.dry_run:
        return verdict
    if not Assistant.objects.filter(pk=cron.assistant_id).exists():
        raise Refused("Its assistant is not here.")
    if cron.thread_id and not Thread.objects.filter(pk=cron.thread_id).exists():
        raise Refused("Its thread is not here.")
    cron.save(force_update=bool(here))
    ledger.record([_written(new, cron.updated_at)])
    return verdict


@transaction.atomic
def bring_items(ledger: Ledger, given: Sequence[Item]) -> list[Verdict]:
    """Import a batch of items, all or none."""
    ids = [item_id(item.namespace, item.key) for item in given]
    rows = StoreItem.objects.filter(pk__in=ids).order_by("pk")
    found = {row.pk: row for row in rows.select_for_update(no_key=True)}
    entries, verdicts, writing = ledger.entries(Kind.ITEM, ids), [], []
    for pk, item in zip(ids, given, strict=True):
        new = ledger.entry(Kind.ITEM, pk, item.updated_at.timestamp(), item.expires_at)
        old, here = entries.get(pk), found.get(pk)
        verdict = ledger.decide(new, old, _mark(here))
        # A replica has another address, but the same times.
        is_foreign = (
            old and here and old.source != new.source and here.created_at != item.created_at
        )
        if verdict.writes and is_foreign:
            verdict = failed("Another source's item has its key here, and was left as it is.")
        if verdict.problems and here and here.value == plain(item.value):
            verdict = Verdict(Outcome.UNCHANGED)
        if verdict.writes:
            writing.append((_row(pk, item), _written(new, item.updated_at)))
        verdicts.append(verdict)
    if writing and not ledger.options.dry_run:
        written = StoreItem.objects.filter(pk__in=[row.pk for row, _ in writing])
        written.filter(pk__in=found).delete()  # With its vectors, which are of the old value.
        StoreItem.objects.bulk_create(row for row, _ in writing)
        ledger.record([entry for _, entry in writing])
    return verdicts


def _row(pk: UUID, item: Item) -> StoreItem:
    put = PutOp(item.namespace, item.key, item.value, ttl=item.ttl_minutes)
    compat.validate_op_namespace(put)
    row = store.row(pk, put, item.created_at)
    row.updated_at, row.expires_at = item.updated_at, item.expires_at or row.expires_at
    return row


def _metadata(row: Json, whole: Json, id_name: str, options: Options) -> Json:
    metadata = dict(row.get("metadata") or {})
    if whole.get("owner"):
        metadata[options.owner_to] = whole["owner"]
    if str(options.uuid(whole[id_name])) != whole[id_name]:
        metadata[ORIGINAL_ID] = whole[id_name]
    return metadata


def _mark(row: Any) -> UUID | None:
    return digest(row.updated_at.timestamp()) if row else None


def _written(entry: Imported, updated_at: datetime) -> Imported:
    entry.mark, entry.updated_at = digest(updated_at.timestamp()), updated_at
    return entry
