"""One agent on each provider's real client."""

import os

import httpx
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.types import interrupt

URL = os.environ["MOCK_PROVIDER_URL"]
OPENAI = {"model": "gpt-5", "base_url": f"{URL}/v1", "api_key": "test", "max_retries": 0}


async def forecast(city: str) -> str:
    """Gives the weather in a city."""
    if city == "Private":
        return interrupt("May I look?")
    async with httpx.AsyncClient(timeout=90) as http:
        return (await http.post(f"{URL}/forecast", json={"city": city})).json()


openai_chat = create_agent(
    ChatOpenAI(**OPENAI, use_responses_api=False, stream_usage=True), [forecast]
)
openai_responses = create_agent(
    ChatOpenAI(
        **OPENAI,
        use_responses_api=True,
        store=False,
        reasoning={"effort": "low", "summary": "auto"},
        include=["reasoning.encrypted_content"],
    ),
    [forecast],
)
anthropic = create_agent(
    ChatAnthropic(
        model="claude-sonnet-4-5",
        base_url=URL,
        api_key="test",
        max_retries=0,
        max_tokens=4096,
        thinking={"type": "enabled", "budget_tokens": 1024},
    ),
    [forecast],
)
