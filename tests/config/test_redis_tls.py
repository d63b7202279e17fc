"""Every Redis client checks a certificate in the same way, in the newest and oldest versions."""

import json
import subprocess
import sys

import pytest

from agentserver.embedded.programs import program
from agentserver.project import addresses
from tests.harness import CONFORMANCE_CONFIG, ROOT, Process, clean_environ, free_port, scratch_dir
from tests.harness.certificates import Authority

CLIENTS = ["sync", "async", "subscription", "cache", "celery reading", "celery writing"]
PROBE = """
import asyncio, json
from agentserver import celery, redis
from django_redis import get_redis_connection

def outcome(use):
    try:
        use()
    except Exception as error:
        return "refused" if "CERTIFICATE_VERIFY_FAILED" in str(error) else repr(error)
    return "connected"

run = asyncio.new_event_loop().run_until_complete
print(json.dumps([outcome(use) for use in (
    lambda: redis.client().ping(),
    lambda: run(redis.async_client().ping()),
    lambda: run(redis.async_client().pubsub().subscribe("channel")),
    lambda: get_redis_connection().ping(),
    lambda: celery.app.connection_for_read().channel().client.ping(),
    lambda: celery.app.connection_for_write().channel().client.ping(),
)]))
"""


@pytest.fixture(scope="module")
def authority():
    return Authority()


@pytest.fixture(scope="module", params=["newest", "oldest"])
def python(request):
    if request.param == "newest":
        return sys.executable
    if not (oldest := ROOT / ".venv/oldest/bin/python").exists():
        subprocess.run([ROOT / "scripts/setup-oldest"], check=True)
    return oldest


@pytest.mark.parametrize(
    ("certified", "query", "outcome"),
    [
        ("127.0.0.1", "ssl_ca_certs={ca}", "connected"),
        ("127.0.0.1", "", "refused"),
        ("other.test", "ssl_ca_certs={ca}", "refused"),
        ("other.test", "ssl_ca_certs={ca}&ssl_check_hostname=false", "connected"),
        ("other.test", "ssl_cert_reqs=CERT_NONE", "connected"),
    ],
)
def test_all_clients_agree_on_a_certificate(python, authority, certified, query, outcome):
    pem, port = authority.issue(certified), free_port()
    command = [program("valkey-server"), "--port", "0", "--bind", "127.0.0.1", "--save", ""]
    command += ["--tls-port", str(port), "--tls-auth-clients", "no"]
    command += ["--tls-cert-file", pem, "--tls-key-file", pem]
    env = clean_environ() | {
        "AGENTSERVER_CONFIG": str(CONFORMANCE_CONFIG),
        "DATABASE_URI": "postgresql:///unused?host=/nowhere",
        "REDIS_URI": f"rediss://127.0.0.1:{port}?{query.format(ca=authority.path)}",
    }
    with Process("valkey", command, cwd=scratch_dir(), env={"LC_ALL": "C"}) as valkey:
        valkey.wait_for_log("Ready to accept connections")
        probe = subprocess.run([python, "-c", PROBE], env=env, capture_output=True, text=True)
    assert probe.returncode == 0, probe.stderr
    outcomes = json.loads(probe.stdout.splitlines()[-1])
    assert dict(zip(CLIENTS, outcomes, strict=True)) == dict.fromkeys(CLIENTS, outcome)


@pytest.mark.parametrize("option", ["ssl_cert_reqs=yes", "ssl_verify=true"])
def test_an_option_that_no_client_understands_is_named(option):
    with pytest.raises(ValueError, match=option.partition("=")[0]):
        addresses.redis_uri(f"rediss://cache?{option}")
