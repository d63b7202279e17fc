"""Checking the answers to a thread's questions before they are sent, and dismissing questions.

All but `dismiss` may run the project's graph, and so cannot be called inside a transaction.
"""

from typing import Any

from django.http import QueryDict
from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.constants import END
from langgraph.types import StateUpdate

from agentserver import graphs
from agentserver.console import followups, questions, reading, thread_state, transcript
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from agentserver.graphs.arguments import refused_by_schema
from runs.execution import toolcalls
from threads import operations, snapshots, state
from threads import questions as thread_questions
from threads.models import Thread, ThreadStatus

_NO_RESULT = "This call got no result, because a new message was sent instead of an answer."
_DISMISSED = "Staff dismissed the request to approve this tool call. It was not run."


def checked(thread: Thread, posted: QueryDict) -> list[questions.Question]:
    """The thread's questions with the posted answers. An edit that its tool refuses is an error.

    The graph would find that out only after it had used up the approval.
    """
    asked = questions.from_interrupts(thread.interrupts, posted)
    for form in (form for question in asked for form in question.forms if form.is_valid()):
        if isinstance(form, questions.DecisionForm) and (edit := form.answer.get("edited_action")):
            for problem in _refused(thread, form.call, edit["args"])[:10]:
                form.add_error("arguments", f"The tool would refuse this edit. {problem[:500]}")
    return asked


def _refused(thread: Thread, call: questions.ToolCall, arguments: Json) -> list[str]:
    by_tool = reading.try_read(thread_state.check_tool_call, thread, call.name, arguments).value
    if by_tool is not None:
        return by_tool
    registered = thread.state_config.get("configurable", {}).get(runconfig.TOOLS_KEY, [])
    schemas = {each["name"]: each["schema"] for each in registered}
    return refused_by_schema(call.args_schema or schemas.get(call.name, {}), arguments)


def with_calls_closed(thread: Thread, input: Any) -> Any:
    """The input, after a result for each call that waits. Providers refuse a call with none."""
    if not (messages := transcript.split(input)[0]) or not thread.checkpoint_id:
        return input
    calls = reading.try_read(thread_state.unanswered_calls, thread, thread.checkpoint_id).value
    supplied = {each.get("tool_call_id") for each in messages if isinstance(each, dict)}
    failure = {"role": "tool", "content": _NO_RESULT, "status": "error"}
    results = [
        {**failure, "tool_call_id": call["id"], "name": call["name"]}
        for call in calls or ()
        if call["id"] not in supplied
    ]
    return {**input, "messages": [*results, *messages]}


def prepare_dismissal(thread: Thread) -> state.Edit | None:
    """The edit that drops a thread's waiting steps, or None if its graph cannot make it."""
    if not graphs.exists(thread.graph_id):
        return None
    user, clear = thread_state.user(thread), [StateUpdate(None, END)]
    # Model providers refuse a conversation in which a tool call has no result.
    closing = reading.try_read(_results_of_calls, thread).value
    for steps in ([clear, closing, clear], [clear]) if closing else ([clear],):
        if edit := reading.try_read(state.prepare_edit, thread, user, steps).value:
            return edit
    return None


def dismiss(thread: Thread, edit: state.Edit | None) -> None:
    """Leave a locked thread with no question, as if its turn were over."""
    if edit:
        edit.store(thread)
    else:
        thread_questions.record(thread, {}, {})
        thread.resting_status, thread.state_updated_at = ThreadStatus.IDLE, thread.now
    last = followups.last_run(thread)
    if last and last.discard_after_seconds is not None and not thread.unfinished_runs:
        operations.discard(thread, last.discard_after_seconds)
    snapshots.save(thread)


def _results_of_calls(thread: Thread) -> list[StateUpdate]:
    now = thread_state.snapshot(thread)
    results: list[Any] = [
        ToolMessage(_DISMISSED, tool_call_id=call["id"], name=call["name"], status="error")
        for call in toolcalls.unanswered(convert_to_messages(now.values["messages"]))
    ]
    return [StateUpdate({"messages": results}, now.tasks[0].name)] if results else []
