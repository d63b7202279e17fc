"""Metrics pushed to a mock of Datadog's OTLP intake. No test sets a key without that endpoint."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from agentserver.project.env import ConfigError
from agentserver.telemetry import datadog
from tests.harness import Deployment, eventually

KEY = "0123456789abcdef0123456789abcdef"


class Intake(BaseHTTPRequestHandler):
    def do_POST(self):
        body, mock = self.rfile.read(int(self.headers["content-length"])), self.server
        mock.asked.append((self.path, self.headers["dd-api-key"]))
        mock.answering.wait()
        status = mock.status
        (mock.taken if status == 202 else mock.refused).append(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(f"Your key is {KEY}".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def intake():
    with ThreadingHTTPServer(("127.0.0.1", 0), Intake) as mock:
        mock.asked, mock.taken, mock.refused, mock.status = [], [], [], 202
        mock.answering, mock.url = threading.Event(), f"http://127.0.0.1:{mock.server_port}"
        mock.answering.set()
        threading.Thread(target=mock.serve_forever, args=(0.05,), daemon=True).start()
        yield mock
        mock.answering.set()
        mock.shutdown()


def taken(intake, name):
    """The metrics of this name, as OTLP's own schema reads them."""
    requests = [json_format.Parse(body, ExportMetricsServiceRequest()) for body in intake.taken]
    listed = [each.resource_metrics[0].scope_metrics[0].metrics for each in requests]
    return [metric for metrics in listed for metric in metrics if metric.name == f"lg_api_{name}"]


def test_each_run_is_counted_once_across_processes_and_an_outage(intake):
    env = {"DD_API_KEY": KEY, "LSD_DD_ENDPOINT": intake.url, "AGENTSERVER_DATADOG_SECONDS": 0.2}
    env |= {"DD_ENV": "staging", "DD_TAGS": "team:shop", "LOG_LEVEL": "DEBUG"}
    with Deployment(env=env) as deployment:
        second = deployment.start_scheduler(wait=False)
        deployment.start()
        second.wait_until_ready()
        client = deployment.client()

        def run():
            answer = client.runs.wait(None, "echo", input={"messages": [("user", "hi")]})
            assert answer["messages"][-1]["content"] == "echo: hi"

        def counted():
            return sum(each.sum.data_points[0].as_double for each in taken(intake, "runs"))

        eventually(lambda: taken(intake, "workers_max"))
        run()
        intake.answering.clear()
        asked = len(intake.asked)
        eventually(lambda: len(intake.asked) > asked)
        run()  # It ends while Datadog keeps a request waiting.
        intake.status = 503
        intake.answering.set()
        eventually(lambda: len(intake.refused) > 1)
        run()
        intake.status = 202
        eventually(lambda: counted() >= 3)
        reports = len(intake.taken)
        eventually(lambda: len(intake.taken) > reports + 1)

        assert counted() == 3 and len(set(intake.taken)) == len(intake.taken)
        assert set(intake.refused) <= set(intake.taken)
        assert set(intake.asked) == {("/v1/metrics", KEY)}
        runs = taken(intake, "runs")[0].sum
        tags = {each.key: each.value.string_value for each in runs.data_points[0].attributes}
        assert tags == {"env": "staging", "team": "shop", "graph": "echo", "status": "success"}
        assert runs.aggregation_temporality == 1
        durations = [each.histogram.data_points[0] for each in taken(intake, "run_duration")]
        assert sum(sum(each.bucket_counts) for each in durations) == 3
        assert len(durations[0].bucket_counts) == len(durations[0].explicit_bounds) + 1
        logs = "".join(process.log for process in deployment.processes)
        assert "status 503" in logs and KEY not in logs


@pytest.mark.parametrize(
    ("endpoint", "site", "host"),
    [
        ("", "datadoghq.eu", "otlp.datadoghq.eu"),
        ("", "https://app.datadoghq.com/", "otlp.datadoghq.com"),
        ("otlp.us3.datadoghq.com", "datadoghq.eu", "otlp.us3.datadoghq.com"),
        ("https://proxy.invalid/v1/metrics", "", "proxy.invalid"),
    ],
)
def test_the_text_of_the_address(endpoint, site, host):
    assert datadog.url_of(endpoint, site) == f"https://{host}/v1/metrics"


def test_bad_settings_are_named_without_the_key(intake, monkeypatch):
    with pytest.raises(ConfigError, match="DD_SITE"):
        datadog.url_of("", "eu")
    with pytest.raises(ConfigError, match="LSD_DD_ENDPOINT"):
        datadog.url_of("http://proxy.invalid", "")
    monkeypatch.setenv("LSD_DD_ENDPOINT", intake.url)
    monkeypatch.setenv("LSD_DD_API_KEY", f"{KEY}\n# ours")
    with pytest.raises(ConfigError, match="LSD_DD_API_KEY") as raised:
        datadog.intake()
    assert KEY not in str(raised.value)
    monkeypatch.setenv("AGENTSERVER_DATADOG_SECONDS", "0")
    assert datadog.intake() is None
