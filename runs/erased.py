"""Recognizing the runs of an erased user, so that code which outlives them writes nothing back.

An erasure leaves a pseudonym in the run's audit rows, and that is the only mark. A writer locks one
of those rows, so it either commits before the pseudonym does, or sees it.
"""

import re
import secrets
from typing import Any

from agentserver import db
from agentserver.api.errors import Forbidden
from agentserver.runtime import calling_run

_PSEUDONYM = re.compile("erased-[0-9a-f]{24}")

_USER_OF_RUN = "SELECT user_id FROM runs_transition WHERE run_id = {} LIMIT 1 FOR SHARE"


def new_pseudonym() -> str:
    """A name that is random, so that no guess at the identity can be checked against it."""
    return f"erased-{secrets.token_hex(12)}"


def is_pseudonym(name: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(name))


def pseudonym_sql(run_id: str) -> str:
    """A query that gives a row with the `pseudonym` if this run's user has been erased."""
    return f"""
        SELECT user_id AS pseudonym FROM ({_USER_OF_RUN.format(run_id)}) audited
        WHERE user_id ~ '^{_PSEUDONYM.pattern}$'
    """


def refuse_leftover(**_: Any) -> None:
    """Raise `Forbidden` if the calling code belongs to a run whose user has been erased."""
    run_id = calling_run.current()
    if run_id and db.execute(pseudonym_sql("%(run)s"), {"run": run_id}):
        raise Forbidden(f"The user of run {run_id} has been erased.")
