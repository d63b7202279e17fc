"""Where Datadog takes metrics, and the OTLP documents in which it takes them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx
import orjson

from agentserver import __version__
from agentserver.project import env
from agentserver.telemetry import metrics

_KEY_VARIABLES = ("LSD_DD_API_KEY", "CUSTOM_LSD_DD_API_KEY", "DD_API_KEY")
_DELTA = 1  # The only temporality that the intake accepts.
_POINTS_PER_DOCUMENT = 500  # Well within the intake's limit on a request's size.

Json = dict[str, Any]
Point = tuple[str, Mapping[str, str], float | Mapping[str, float]]
"""A metric's name and its tags, with a gauge's value, or else the increase of each part."""


@dataclass(frozen=True)
class Intake:
    url: str
    key: str = field(repr=False)
    every_seconds: float


def intake() -> Intake | None:
    """Where the variables say to push metrics, if anywhere."""
    name = next(filter(env.text, _KEY_VARIABLES), None)
    if not (name and (seconds := env.seconds("AGENTSERVER_DATADOG_SECONDS", 15, least=0))):
        return None
    if not re.fullmatch(r"[!-~]+", key := env.text(name)):
        raise env.ConfigError(f"{name}: a key has only ASCII characters, and no spaces")
    usual_site = "datadoghq.com" if name == "DD_API_KEY" else "us5.datadoghq.com"
    return Intake(
        url_of(env.text("LSD_DD_ENDPOINT"), env.text("DD_SITE", usual_site)), key, seconds
    )


def url_of(endpoint: str, site: str) -> str:
    """The intake's URL, from a host or a URL, or else from the name of a Datadog site."""
    if not endpoint:
        site = site.lower().removeprefix("https://").removeprefix("app.").rstrip("/")
        if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", site):
            raise env.ConfigError("DD_SITE: expected a site such as datadoghq.eu")
        endpoint = f"otlp.{site}"
    try:
        url = httpx.URL(endpoint if "://" in endpoint else f"https://{endpoint}")
    except httpx.InvalidURL:
        url = httpx.URL()
    is_local = url.scheme == "http" and url.host in ("localhost", "127.0.0.1", "::1")
    if not (url.host and (url.scheme == "https" or is_local)) or url.userinfo or url.query:
        raise env.ConfigError(
            "LSD_DD_ENDPOINT: expected a host, an https:// URL, or an http:// URL on loopback"
        )
    return str(url).rstrip("/").removesuffix("/v1/metrics") + "/v1/metrics"


def documents(points: list[Point], prefix: str, since: float, until: float) -> Iterator[str]:
    """The bodies of the requests that report an interval, in OTLP's JSON."""
    period = {"startTimeUnixNano": str(int(since * 1e9)), "timeUnixNano": str(int(until * 1e9))}
    common = _common_tags()
    service = {
        "service.name": common.pop("service", "agentserver"),
        "service.version": common.pop("version", __version__),
    }
    for at in range(0, len(points), _POINTS_PER_DOCUMENT):
        listed = [
            {"name": prefix + name}
            | _data(value, {**period, "attributes": _attributes({**common, **tags}.items())})
            for name, tags, value in points[at : at + _POINTS_PER_DOCUMENT]
        ]
        resource = {
            "resource": {"attributes": _attributes(service.items())},
            "scopeMetrics": [{"scope": {"name": "agentserver"}, "metrics": listed}],
        }
        yield orjson.dumps({"resourceMetrics": [resource]}).decode()


def _data(value: float | Mapping[str, float], point: Json) -> Json:
    if not isinstance(value, Mapping):
        return {"gauge": {"dataPoints": [point | {"asDouble": float(value)}]}}
    if "" in value:
        points = [point | {"asDouble": value[""]}]
        return {
            "sum": {"aggregationTemporality": _DELTA, "isMonotonic": True, "dataPoints": points}
        }
    counts = [round(value.get(bucket, 0)) for bucket in metrics.Histogram.buckets]
    point |= {
        "count": str(sum(counts)),
        "sum": value.get("sum", 0),
        "bucketCounts": list(map(str, counts)),
        "explicitBounds": metrics.Histogram.bounds,
    }
    return {"unit": "ms", "histogram": {"aggregationTemporality": _DELTA, "dataPoints": [point]}}


def _common_tags() -> dict[str, str]:
    """The tags of DD_TAGS, which commas or spaces separate, and of unified service tagging."""
    written = env.text("DD_TAGS")
    pairs = (tag.strip().partition(":") for tag in written.split("," if "," in written else None))
    tags = {name: value for name, _, value in pairs if name}
    named = {name: env.text(f"DD_{name.upper()}") for name in ("env", "service", "version")}
    return tags | {name: value for name, value in named.items() if value}


def _attributes(pairs: Iterable[tuple[str, str]]) -> list[Json]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in pairs]
