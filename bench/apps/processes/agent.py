"""An agent on a provider's real client, whose tool waits."""

import os

from graphs import wait_until_released
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


async def forecast(city: str) -> str:
    """Gives the weather in a city."""
    await wait_until_released()
    return "sunny"


url = f"{os.environ['MOCK_PROVIDER_URL']}/v1"
model = ChatOpenAI(model="gpt-5", base_url=url, api_key="test", use_responses_api=False)
agent = create_agent(model, [forecast])
