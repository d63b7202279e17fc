"""What a call costs, by the table and by the config."""

import subprocess
import sys
from decimal import Decimal

import pytest

from agentserver.project.env import ConfigError
from runs.queue import limits
from runs.steps import prices
from tests.harness import ROOT

MILLION = 1_000_000


@pytest.mark.parametrize(
    ("model", "provider", "dollars"),
    [
        ("gpt-4o-mini-2024-07-18", "openai", "0.00075"),
        ("gpt-4o-mini", None, "0.00075"),
        ("claude-sonnet-4-5-20250929", "anthropic", "0.018"),
        ("anthropic/claude-sonnet-4-5", "openai", "0.018"),
        ("models/gemini-2.5-flash", "google_genai", "0.0028"),
    ],
)
def test_a_known_model_has_its_list_price(configure, model, provider, dollars):
    assert prices.cost(model, provider, 1000, 1000) == Decimal(dollars)


def test_cached_input_is_part_of_the_input_and_has_its_own_prices(configure):
    # 3 dollars a million for 400, 0.30 for 500 read, 3.75 for 60 written and 6 for 40 of an hour.
    cost = prices.cost("claude-sonnet-4-5", "anthropic", 1000, 0, 500, 100, 40)
    assert cost == Decimal(1200 + 150 + 225 + 240) / MILLION


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("our-own", "openai"),
        ("gpt-oss-120b", "ollama"),
        ("whisper-1", "openai"),
        ("", "openai"),
        (None, None),
    ],
)
def test_a_model_without_a_price_for_tokens_is_not_free(configure, model, provider):
    assert prices.cost(model, provider, 1000, 1000) is None


def test_the_config_comes_before_the_table(configure):
    def price(dollars, **more):
        return {"input_per_million": dollars, "output_per_million": 2 * dollars} | more

    own = {
        "gpt-*": price(7),
        "GPT-4o": price(0.1, cache_read_per_million=0),
        "azure:gpt-4o": price(5),
        "ollama:*": price(0),
    }
    configure(costs={"prices": own})

    assert prices.cost("gpt-4o-2024-08-06", "openai", MILLION, MILLION) == Decimal("0.3")
    assert prices.cost("gpt-4o", "openai", 3 * MILLION, 0, MILLION, MILLION) == Decimal("0.2")
    assert prices.cost("gpt-4o", "azure", MILLION, 0) == 5
    assert prices.cost("gpt-4o-mini", "openai", MILLION, 0) == 7
    assert prices.cost("llama3:8b", "ollama", MILLION, MILLION) == 0


@pytest.mark.parametrize(
    ("section", "written", "message"),
    [
        ("costs", {"prices": {"m": {"input_per_million": 1}}}, "m.output_per_million"),
        ("costs", {"prices": {"m": {"input": 1}}}, "m.input: there is no such setting"),
        ("costs", {"prices": {"m": {"input_per_million": -1}}}, "greater than or equal to 0"),
        ("limits", {"run": {"max_cost_usd": "$5"}}, "max_cost_usd: expected a number of US"),
        ("limits", {"run": {"max_cost_usd": 0}}, "max_cost_usd: Input should be greater than 0"),
        ("limits", {"run": {"max_cost_usd": float("nan")}}, "max_cost_usd"),
        ("limits", {"run": {"max_tokens": 1.5}}, "max_tokens"),
    ],
)
def test_a_wrong_price_or_limit_is_named(configure, section, written, message):
    configure(**{section: written})
    with pytest.raises(ConfigError, match=message):
        prices.config(), limits.config()


def test_a_count_of_tokens_may_have_an_exponent(configure):
    configure(limits={"group": {"max_tokens_per_day": 2e6}})
    assert limits.config().budgets_of_group("acme") == {"max_tokens_per_day": 2 * MILLION}


def test_the_table_is_loaded_only_when_a_price_is_needed():
    code = "import sys, runs.steps.prices; assert 'genai_prices' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
