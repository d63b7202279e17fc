"""Which events a client wants, and how far it has got."""

from dataclasses import dataclass
from typing import Any

from rest_framework import serializers

from agentserver.api.serializers import Items, Options, Text, validated
from agentserver.protocols.events.wire import Namespace, NumberedEvent, Topic

CHANNELS = (
    *("values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks"),
    "custom",
)
_MOST_FILTERS = 1000


class EventFilter(Options):
    channels = Items(child=Text(), min_length=1, max_length=_MOST_FILTERS)
    namespaces = Items(child=Items(child=Text()), default=list, max_length=_MOST_FILTERS)
    depth = serializers.IntegerField(min_value=0, required=False)
    since = serializers.IntegerField(min_value=0, max_value=2**53, required=False)

    def validate_channels(self, channels: list[str]) -> list[str]:
        for channel in channels:
            if channel not in CHANNELS and not channel.startswith("custom:"):
                known = ", ".join(CHANNELS)
                raise serializers.ValidationError(f"{channel!r} is not {known} or custom:<name>.")
        return channels


@dataclass
class Subscription:
    """A client's filter, and the last seq that has passed it."""

    channels: frozenset[str]
    namespaces: list[list[str]]
    depth: int | None
    since: int

    @classmethod
    def of(cls, request: Any) -> "Subscription":
        given = validated(EventFilter, request)
        channels = frozenset(given["channels"])
        return cls(channels, given["namespaces"], given.get("depth"), given.get("since", 0))

    def takes(self, event: NumberedEvent) -> bool:
        """Whether to send this event. It moves past the event, so each is sent once at most."""
        if event.seq <= self.since:
            return False
        self.since = event.seq
        return self._wants(event.topic)

    def _wants(self, topic: Topic) -> bool:
        if self.channels.isdisjoint((topic.channel, topic.method)):
            return False
        return not self.namespaces or any(
            self._is_under(topic.namespace, prefix) for prefix in self.namespaces
        )

    def _is_under(self, namespace: Namespace, prefix: list[str]) -> bool:
        below = len(namespace) - len(prefix)
        if below < 0 or (self.depth is not None and below > self.depth):
            return False
        # "inner" stands for every "inner:<task id>".
        pairs = zip(prefix, namespace, strict=False)
        return all(wanted in (part, part.partition(":")[0]) for wanted, part in pairs)
