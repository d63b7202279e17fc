"""Which of a thread's interrupts still want an answer."""

from typing import Any

from django.db.models.functions import Now

from agentserver.api.errors import Invalid
from agentserver.encoding import Json
from runs.models import UNFINISHED
from threads.models import Thread


def unanswered(thread: Thread) -> list[str]:
    """The ids of interrupts that no admitted run answers, while the thread is unchanged."""
    waiting = _ids(thread.interrupts)
    if not (waiting and thread.unfinished_runs):
        return waiting
    for run in thread.runs.filter(status__in=UNFINISHED, due_at__lte=Now()).only(
        "kwargs", "thread"
    ):
        resume: Any = (run.options.command or {}).get("resume")
        if not _is_by_id(resume, thread.interrupts):
            return []  # That run takes a bare answer or new input, and either ends the wait.
        waiting = [interrupt_id for interrupt_id in waiting if interrupt_id not in resume]
    return waiting


def answers_by_id(answer: Any, waiting: list[str]) -> Json:
    """Key an answer by interrupt id, unless it came that way."""
    if isinstance(answer, dict) and answer and answer.keys() <= set(waiting):
        return answer
    if len(waiting) > 1:
        raise Invalid(f"Several interrupts are waiting. Answer by id: {', '.join(waiting)}.")
    return dict.fromkeys(waiting, answer)


def _is_by_id(resume: Any, interrupts: Json) -> bool:
    return isinstance(resume, dict) and not resume.keys().isdisjoint(_ids(interrupts))


def _ids(interrupts: Json) -> list[str]:
    return [each["id"] for of_task in interrupts.values() for each in of_task]
