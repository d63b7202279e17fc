"""A run's last events. PostgreSQL keeps them too, so anyone can supply them if Redis did not."""

from dataclasses import dataclass

from agentserver.encoding import Json, dumps
from agentserver.events.entries import Entry, EventId


@dataclass(frozen=True)
class Closing:
    run_id: str
    after: EventId
    epoch: int
    error: Json | None

    def entry(self, thread_id: object) -> Entry:
        failure = [b"error", dumps(self.error)] if self.error else []
        done = [b"metadata", dumps({"status": "run_done", "run_id": self.run_id})]
        return Entry(str(thread_id), self.run_id, self.after, self.epoch, failure + done, ends=True)

    def stored(self) -> Json:
        return {**vars(self), "after": list(self.after)}

    @classmethod
    def of(cls, stored: Json) -> "Closing":
        return cls(stored["run_id"], EventId(*stored["after"]), stored["epoch"], stored["error"])
