"""What a model call cost: by the config's own prices, or by the table in `genai-prices`."""

import logging
import re
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Annotated

from pydantic import Field, StringConstraints

from agentserver import project
from runs.queue.limits import Dollars

logger = logging.getLogger(__name__)

_MILLION = 1_000_000
# A provider answers "gpt-4o-2024-08-06" to a request for "gpt-4o".
_RELEASE_DATE = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")
# LangChain names the client, and these clients also reach other makers' models.
_GATEWAYS = {"", "openai", "azure", "anthropic", "litellm"}


class Price(project.StrictSection):
    """US dollars for a million tokens. Cached input costs as much as other input by default."""

    input_per_million: Dollars
    output_per_million: Dollars
    cache_read_per_million: Dollars | None = None
    cache_write_per_million: Dollars | None = None

    def of(self, input: int, output: int, cached: int, cache_write: int) -> Decimal:
        plain = self.input_per_million
        read, write = self.cache_read_per_million, self.cache_write_per_million
        return (
            (input - cached - cache_write) * plain
            + cached * (plain if read is None else read)
            + cache_write * (plain if write is None else write)
            + output * self.output_per_million
        ) / _MILLION


class Costs(project.StrictSection):
    """The `costs` section of the config."""

    prices: dict[
        Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)], Price
    ] = Field(default={})


@cache
def config() -> Costs:
    return project.current().section("costs", Costs)


def cost(
    model: str | None,
    provider: str | None,
    input: int,
    output: int,
    cached: int = 0,
    cache_write: int = 0,
    cache_write_1h: int = 0,
) -> Decimal | None:
    """The price of one call in US dollars, or None if the model has none. It never raises.

    The counts nest as LangChain's do: `input` includes `cached` and `cache_write`, and `output`
    includes reasoning. `cache_write_1h` is the part of `cache_write` that is kept for an hour.
    Some prices rise with the size of the request, so don't pass the sum of several calls.
    The first use loads the table, which takes about 0.2 seconds.
    """
    if not model:
        return None
    try:
        model, provider = model.strip().lower(), (provider or "").lower()
        cached, cache_write, output = max(cached, 0), max(cache_write, 0), max(output, 0)
        input = max(input, cached + cache_write)
        if own := _own_price(model, provider):
            return own.of(input, output, cached, cache_write)
        if not (listed := _listing(model, provider)):
            return None
        counts = {
            "input_tokens": input,
            "output_tokens": output,
            "cache_read_tokens": cached,
            "cache_write_tokens": cache_write,
            "cache_write_1h_tokens": min(max(cache_write_1h, 0), cache_write),
        }
        return _listed_price(*listed, counts)
    except Exception:
        logger.exception("The price of a call to %s could not be worked out", model)
        return None


@lru_cache(maxsize=1024)
def _own_price(model: str, provider: str) -> Price | None:
    """The config's price: under the model's name, or else under the first pattern that fits."""
    prices = config().prices
    undated = _RELEASE_DATE.sub("", model)
    names = (f"{provider}:{model}", model, f"{provider}:{undated}", undated)
    patterns = (key for key in prices if any(fnmatchcase(name, key) for name in names))
    key = next((name for name in names if name in prices), None) or next(patterns, None)
    return prices[key] if key else None


@lru_cache(maxsize=1024)
def _listing(model: str, provider: str) -> tuple[str, str | None] | None:
    """The model and the provider under which the table has prices for tokens."""
    model = model.removeprefix("models/")
    candidates: list[tuple[str, str | None]] = [(model, provider)] if provider else []
    if provider in _GATEWAYS:
        maker, _, name = model.partition("/")
        candidates.append((name, maker) if name else (model, None))
    for candidate in candidates:
        try:
            sample = _listed_price(*candidate, {"input_tokens": 1000, "output_tokens": 1000})
        except LookupError:
            continue
        # The table also lists models that are sold by the second, or whose price it lacks.
        if sample or model.endswith(":free"):
            return candidate
    return None


def _listed_price(model: str, provider: str | None, counts: dict[str, int]) -> Decimal:
    # Late, since the table is large. Only its `UpdatePrices` uses the network, and we never do.
    from genai_prices import Usage, calc_price

    known = {name: count for name, count in counts.items() if count and _is_counted(name)}
    return calc_price(Usage(**known), model, provider_id=provider).total_price


@cache
def _is_counted(name: str) -> bool:
    """Whether the installed table knows this kind of token. Older ones know fewer."""
    from genai_prices import Usage

    return hasattr(Usage(), name)
