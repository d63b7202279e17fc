"""Two API processes, a worker and a scheduler, exporting to a receiver that the test starts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import CONFORMANCE_CONFIG, ROOT, Deployment, eventually, scratch_dir


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [
                    span for scope in resource.scope_spans for span in scope.spans
                ]
        elif self.path == "/v1/metrics":
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.server.metrics |= {
                    m.name for scope in resource.scope_metrics for m in scope.metrics
                }
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.metrics, server.url = (
            [],
            set(),
            f"http://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def deployment(receiver):
    graphs = CONFORMANCE_CONFIG.parent / "graphs.py"
    project = {
        "graphs": {name: f"{graphs}:{name}" for name in ("steps", "failing")}
        | {"agent": f"{ROOT}/tests/steps/app/shapes.py:agent"},
        "http": {"logging_headers": {"includes": ["x-team*"], "excludes": ["x-team-pin"]}},
        "webhooks": {"url": {"require_https": False, "allowed_domains": ["127.0.0.1"]}},
    }
    (config := scratch_dir() / "langgraph.json").write_text(json.dumps(project))
    env = {
        "LOG_JSON": "true",
        "MOCK_PROVIDER_URL": receiver.url,
        "LS_APM_OTEL_ENABLED": "true",
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_BSP_SCHEDULE_DELAY": 200,
        "OTEL_METRIC_EXPORT_INTERVAL": 1000,
    }
    with Deployment(config, env=env) as deployment:
        deployment.start(jobs=7)
        deployment.other_api = deployment.start_api()
        yield deployment


@pytest.fixture
def url(deployment):
    return deployment.url


def metric(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"lg_api_{name}" and sample.labels.items() >= labels.items()
    )


def lines(process):
    return [
        json.loads(line) for line in process.log.splitlines(keepends=True) if line.endswith("}\n")
    ]


def test_either_api_process_reports_the_whole_deployment(deployment, client, http):
    other = deployment.http(deployment.other_api.url)
    for each in (http, other, other):
        each.post("/runs/wait", json={"assistant_id": "failing", "input": {}})
    for each in (http, other):
        eventually(
            lambda each=each: metric(each, "runs_total", graph="failing", status="error") == 3
        )
        eventually(
            lambda each=each: (
                metric(each, "http_requests_total", path="/runs/wait", status="200") == 3
            )
        )
    assert metric(http, "redis_pool_max", role="api") == 32
    assert metric(http, "run_duration_count", graph="failing") == 3
    assert metric(http, "run_queue_wait_time_1st_attempt_bucket", graph="failing", le="+Inf") == 3
    assert metric(http, "http_requests_latency_sum", path="/runs/wait") > 0
    assert (metric(http, "workers_max"), metric(http, "pg_pool_max", role="api")) == (7, 20)


def test_labels_never_come_from_the_request(http):
    marker = uuid4().hex
    http.get(f"/threads/{marker}")
    http.get(f"/{marker}")
    assert metric(http, "http_requests_total", path="/threads/{thread_id}", status="404") == 1
    assert metric(http, "http_requests_total", path="other", status="404") == 1
    assert marker not in http.get("/metrics").text


def test_disconnects_webhooks_and_crons_are_counted(client, http, thread_id, receiver):
    with http.stream("GET", f"/threads/{thread_id}/stream"):
        pass
    cron = client.crons.create("steps", schedule="* * * * * *", input={}, webhook=receiver.url)
    eventually(lambda: metric(http, "webhook_attempts_total", outcome="delivered"))
    client.crons.delete(cron["cron_id"])
    eventually(lambda: metric(http, "cron_firings_total", outcome="started"))
    assert metric(http, "stream_disconnects_total", path="/threads/{thread_id}/stream") == 1


def test_one_trace_runs_from_the_client_to_the_worker(client, thread_id, receiver):
    trace_id = uuid4().hex
    client.runs.wait(
        thread_id, "steps", input={}, headers={"traceparent": f"00-{trace_id}-{'1' * 16}-01"}
    )

    def both():
        spans = {span.name: span for span in receiver.spans if span.trace_id.hex() == trace_id}
        return {"run steps", "POST /threads/{thread_id}/runs/wait"} <= spans.keys() and spans

    spans = eventually(both)
    assert spans["run steps"].parent_span_id == spans["POST /threads/{thread_id}/runs/wait"].span_id
    nodes = [span for name, span in spans.items() if name.startswith("node ")]
    assert nodes and {span.parent_span_id for span in nodes} == {spans["run steps"].span_id}
    wanted = {"runs", "run_duration", "http_requests", "pg_pool_size", "num_pending_runs"}
    eventually(lambda: {f"lg_api_{name}" for name in wanted} <= receiver.metrics)


def test_steps_are_spans_under_the_genai_conventions(client, thread_id, receiver):
    trace_id = uuid4().hex
    client.runs.create(
        thread_id,
        "agent",
        input={"messages": ["weather Nowhere"]},
        context={"model": "gpt-5"},
        headers={"traceparent": f"00-{trace_id}-{'1' * 16}-01"},
    )

    def whole_trace():
        spans = {span.name: span for span in receiver.spans if span.trace_id.hex() == trace_id}
        return "run agent" in spans and spans

    def attributes(span):
        return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}

    spans = eventually(whole_trace)
    run, model, tool = spans["run agent"], spans["chat gpt-5"], spans["execute_tool forecast"]
    for step, node in ((model, spans["node model"]), (tool, spans["node tools"])):
        assert (step.parent_span_id, node.parent_span_id) == (node.span_id, run.span_id)
    assert attributes(run)["gen_ai.operation.name"] == "invoke_agent"
    assert attributes(model).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.request.model", "gpt-5"),
        ("gen_ai.usage.input_tokens", 11),
        ("gen_ai.usage.output_tokens", 7),
        ("gen_ai.conversation.id", thread_id),
    }
    assert attributes(tool).items() >= {
        ("gen_ai.tool.name", "forecast"),
        ("error.type", "LookupError"),
    }
    assert (model.status.code, tool.status.code) == (0, tool.status.STATUS_CODE_ERROR)
    assert "Nowhere" not in str(spans)


def test_log_lines_carry_ids_and_only_the_listed_headers(deployment, client, http, thread_id):
    headers = {
        "x-request-id": "request-9",
        "x-team": "red",
        "x-team-pin": "pin-1",
        "x-other": "other-1",
    }
    http.get("/feedback/tokens/secret-token")
    client.runs.wait(thread_id, "steps", input={}, headers=headers)
    run_id = client.runs.list(thread_id)[0]["run_id"]

    def of_request(process):
        return eventually(
            lambda: [line for line in lines(process) if line.get("request_id") == "request-9"]
        )[0]

    request, run = of_request(deployment.api), of_request(deployment.worker)
    assert (request["thread_id"], request["headers"]) == (thread_id, {"x-team": "red"})
    assert (run["thread_id"], run["run_id"], run["level"]) == (thread_id, run_id, "info")
    assert not [text for text in ("pin-1", "other-1", "secret-token") if text in deployment.api.log]


def test_a_run_that_lost_its_worker_counts_as_requeued_and_retried(
    deployment, client, http, thread_id
):
    run_id = client.runs.create(thread_id, "steps", input={"delay": 600})["run_id"]
    eventually(lambda: client.runs.get(thread_id, run_id)["status"] == "running")
    deployment.worker.kill()
    deployment.worker = deployment.start_worker(jobs=7)
    eventually(lambda: metric(http, "run_requeues_total", cause="lost_lease"))
    eventually(lambda: metric(http, "run_retries_total", graph="steps"))
    assert metric(http, "num_running_runs") >= 1
    client.runs.cancel(thread_id, run_id)


def test_health_and_metrics_show_that_redis_is_down(deployment, http):
    assert http.get("/ok?check_db=1&check_redis=1").status_code == 200
    deployment.valkey.stop()
    try:
        assert [http.get(path).status_code for path in ("/ok", "/ok?check_redis=1")] == [200, 503]
        assert (metric(http, "redis_up"), metric(http, "postgres_up")) == (0, 1)
    finally:
        deployment.valkey.start()
