"""What the operator has chosen for one import."""

from dataclasses import dataclass, field
from uuid import UUID, uuid5

from agentserver.encoding import storable

ORIGINAL_ID = "imported_id"
"""The key of the metadata that keeps an id which was not a UUID."""

OWNER_KEYS = ("langgraph_auth_user_id", "owner", "user_id")


@dataclass(frozen=True, kw_only=True)
class Options:
    graphs: list[str] = field(default_factory=list)
    """Those that may have written a thread that names none."""
    renamed: dict[str, str] = field(default_factory=dict)
    owner_from: str | None = None
    owner_to: str = "owner"
    id_prefix: str = ""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    skip: list[str] = field(default_factory=list)
    jobs: int = 1
    dry_run: bool = False
    allow_pickle: bool = False
    enable_crons: bool = False
    restore_deleted: bool = False
    unlisted: bool = False

    def uuid(self, original: str) -> UUID:
        """The id that a thread, an assistant or a cron has here. The manual promises this rule."""
        try:
            # Another spelling of a UUID was another thread at the source, so it must be here too.
            if str(same := UUID(original)) == original:
                return same
        except ValueError:
            pass
        return uuid5(UUID(int=0), storable(self.id_prefix + original))

    def graph(self, original: str) -> str:
        return self.renamed.get(original, original)
