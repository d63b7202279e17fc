"""What a chat shows: its messages, or, for a graph without any, each run's input and result."""

from dataclasses import dataclass
from typing import Any

from django.utils.text import Truncator

from agentserver.console import display, followups, questions, reading, thread_state, transcript
from agentserver.console.playground.models import Chat
from agentserver.encoding import Json, plain
from runs.models import Run, RunStatus
from runs.streams import results
from threads.models import Thread

_MOST_RUNS = 10
_LONGEST_TITLE = 60


@dataclass
class Turn:
    run: Run
    input: Any
    result: reading.ReadResult[Any] | None


def conversation(thread: Thread) -> Json:
    """The context of `_conversation.html`."""
    latest = list(thread.runs.order_by("-created_at")[: _MOST_RUNS + 1])
    run = latest[0] if latest else None
    context = {
        "thread": thread,
        "run": run,
        "questions": questions.from_interrupts(thread.interrupts),
        "seen": followups.state_token(thread),
    }
    inputs = [each.options.input for each in latest if each.options.input is not None]
    if inputs and not any(isinstance(each, dict) and "messages" in each for each in inputs):
        turns = [_turn(each) for each in reversed(latest[:_MOST_RUNS])]
        return {**context, "turns": turns, "has_earlier_runs": len(latest) > _MOST_RUNS}
    state = reading.try_read(thread_state.saved_values, thread)
    shown = transcript.from_values(state.value)
    shown.other_values = display.redacted(shown.other_values)
    # The thread's copy of the state gains a run's input only when that run ends.
    unsaved = transcript.from_values(run.options.input if run and not run.finished else None)
    return {**context, "transcript": shown, "problem": state.problem, "unsaved": unsaved.messages}


def title(chat: Chat) -> str:
    """The start of the chat's first message or input. It is empty if that cannot be read."""
    first = Run.objects.filter(thread=chat.pk).order_by("created_at")
    request = reading.decode_raw(first.values_list(reading.RawJson("kwargs"), flat=True).first())
    if not isinstance(request, dict):
        return ""
    said = transcript.from_values(given := request.get("input")).messages
    text = said[0].text if said else display.as_json(display.redacted(given), None)
    return Truncator(" ".join(text[: 10 * _LONGEST_TITLE].split())).chars(_LONGEST_TITLE)


def _turn(run: Run) -> Turn:
    command = run.options.command
    given = display.redacted(command or run.options.input)
    return Turn(
        run, given, reading.try_read(_result, run) if run.status == RunStatus.SUCCESS else None
    )


def _result(run: Run) -> Any:
    return display.redacted(plain(results.output(run, None)))
