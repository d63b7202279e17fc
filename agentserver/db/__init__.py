"""How the server reaches PostgreSQL: its threads, its connection pool, and outages."""

from agentserver.db.functions import ClockTimestamp, IdleTransactionLimit, evaluate, now
from agentserver.db.outage import DATABASE_FAULTS, count_fault, retry_during_outage
from agentserver.db.pool import close_pool, usage, use_on_this_thread
from agentserver.db.sql import UNCHANGED, execute, optimistic, write, writing_together
from agentserver.db.threads import (
    call,
    release_connection,
    release_for_user_code,
    run,
    run_request,
    submit,
    submit_request,
)

__all__ = [
    "DATABASE_FAULTS",
    "UNCHANGED",
    "ClockTimestamp",
    "IdleTransactionLimit",
    "call",
    "close_pool",
    "count_fault",
    "evaluate",
    "execute",
    "now",
    "optimistic",
    "release_connection",
    "release_for_user_code",
    "retry_during_outage",
    "run",
    "run_request",
    "submit",
    "submit_request",
    "usage",
    "use_on_this_thread",
    "write",
    "writing_together",
]
