"""Takes plain text, with its options in the query. Each hook notes which process ran it."""

import json
import os

from langgraph.types import Command

from agentserver import InvocationsHostServer


class FormHost(InvocationsHostServer):
    async def parse_request(self, request):
        if not (text := (await request.body()).decode()):
            raise ValueError("Say something.")
        if text == "break the api":
            raise KeyError("private detail")
        request.state.parsed_in = os.getpid()
        return text, "stream" in request.query_params

    async def parse_execution_options(self, request, *, stream):
        request.state.options_in = os.getpid()
        return "later" in request.query_params, request.query_params.get("after")

    def build_runnable_config(self, request):
        config = super().build_runnable_config(request)
        config["configurable"] |= {
            "tone": object() if "object" in request.query_params else request.headers.get("x-tone"),
            "parsed_in": request.state.parsed_in,
            "options_in": request.state.options_in,
            "configured_in": os.getpid(),
        }
        if room := request.query_params.get("room"):
            config["configurable"]["thread_id"] = room
        return {**config, "recursion_limit": 7}

    def build_task_runnable_config(self, session_id, context):
        config = super().build_task_runnable_config(session_id, context)
        config["configurable"] |= {"session": lambda: session_id, "tasked_in": os.getpid()}
        return config

    def build_input(self, message):
        if message == "break the worker":
            raise KeyError("private detail")
        if message.startswith("answer "):
            return Command(resume=message.removeprefix("answer "))
        return {"question": message, "built_in": os.getpid()}

    def parse_output(self, output):
        answer = output.get("answer", {"pids": {}})
        return json.dumps({**answer, "pids": {**answer["pids"], "parse_output": os.getpid()}})
