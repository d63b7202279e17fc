"""The Helm chart, as Helm renders it and as Kubernetes's schemas judge it."""

import json
import subprocess

import kubernetes_validate
import pytest
import yaml
from django.core.management import load_command_class

from agentserver.embedded.programs import fetched
from agentserver.serving.monitoring import gauges
from tests.harness import ROOT

CHART = ROOT / "charts/agentserver"
NEEDED = {"image": {"repository": "example.com/agent", "tag": 20260101}, "secret": "agent"}
SCALING = {"enabled": True, "prometheusUrl": "http://prometheus:9090"}


def helm(*arguments, values):
    command = [fetched("helm", ["kubernetes-helm"]) / "bin/helm", *arguments, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(**values):
    """The chart's objects by kind and name, once the schemas have passed them."""
    result = helm("template", "shop", CHART, "--namespace", "live", values=NEEDED | values)
    assert result.returncode == 0, result.stderr
    objects = list(yaml.safe_load_all(result.stdout))
    for each in objects:
        if each["kind"] != "ScaledObject":  # KEDA's own kind.
            kubernetes_validate.validate(each, kubernetes_validate.latest_version(), strict=True)
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def pod(workload):
    return workload["spec"]["template"]["spec"]


def test_it_runs_every_process_with_probes_and_time_to_stop():
    assert helm("lint", "--strict", CHART, values=NEEDED).returncode == 0
    objects = render(env={"LIMIT": 5000000, "TEXT": "a: $(b)"}, worker={"shutdownGraceSeconds": 60})
    assert "pre-upgrade" in objects["Job/shop-migrate"]["metadata"]["annotations"]["helm.sh/hook"]
    for name in ("api", "worker", "scheduler"):
        (container,) = pod(objects[f"Deployment/shop-{name}"])["containers"]
        assert {"startupProbe", "livenessProbe"} <= set(container) and container["args"][0] == name
        assert container["image"] == "example.com/agent:20260101"
        parser = load_command_class("agentserver", name).create_parser("agentserver", name)
        parser.parse_args(container["args"][1:])

    worker = pod(objects["Deployment/shop-worker"])
    variables = {each["name"]: each["value"] for each in worker["containers"][0]["env"]}
    assert (variables["LIMIT"], variables["TEXT"]) == ("5000000", "a: $$(b)")
    assert variables["BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS"] == "60"
    assert worker["terminationGracePeriodSeconds"] >= 80
    api = objects["Deployment/shop-api"]["spec"]["template"]["metadata"]["labels"]
    assert objects["Service/shop-api"]["spec"]["selector"] == api


def test_workers_scale_on_the_slots_that_the_queue_wants():
    objects = render(worker={"slots": 40, "autoscaling": SCALING}, migrate={"checkDeploy": True})
    scaler = objects["ScaledObject/shop-worker"]["spec"]
    assert "replicas" not in objects[f"Deployment/{scaler['scaleTargetRef']['name']}"]["spec"]
    trigger = scaler["triggers"][0]["metadata"]
    assert trigger["threshold"] == "40"
    assert 'lg_api_queue_slots_wanted{namespace="live"}' in trigger["query"]
    assert "queue_slots_wanted" in gauges.OF_QUEUE
    job = pod(objects["Job/shop-migrate"])
    steps = [each["args"] for each in job["initContainers"] + job["containers"]]
    assert steps == [["migrate"], ["check-deploy"]]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": {}}, "image.repository"),
        ({"secret": ""}, "DATABASE_URI"),
        ({"worker": {"slot": 5}}, "slot"),
        ({"worker": {"autoscaling": {"enabled": True}}}, "prometheusUrl"),
        ({"env": {"N_JOBS_PER_WORKER": 5}}, "N_JOBS_PER_WORKER"),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(values, named):
    result = helm("template", "shop", CHART, values=NEEDED | values)
    assert result.returncode and named in result.stderr
