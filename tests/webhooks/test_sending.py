"""Single attempts, against the test's own listener and with its own resolver."""

import asyncio
import base64
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from standardwebhooks import Webhook, WebhookVerificationError

from tests.webhooks.receiver import Receiver
from webhooks import sending
from webhooks.models import Delivery

LOOPBACK = {"require_https": False, "disable_loopback": False}


def attempt(url):
    async def to_loopback(host):
        return ["127.0.0.1"]

    return asyncio.run(sending.attempt(Delivery(url=url, payload={"text": "é"}), to_loopback))


def by_name(receiver):
    return receiver.url.replace("127.0.0.1", "hooks.test")


def test_name_that_leads_to_loopback_is_refused_on_connecting(configure, receiver):
    configure()
    outcome = attempt(by_name(receiver))
    assert "loopback" in outcome.error and not outcome.retriable
    assert receiver.calls.empty()

    configure(url=LOOPBACK)
    assert attempt(by_name(receiver)).delivered
    assert receiver.next().headers["host"] == f"hooks.test:{receiver.server_port}"


def test_certificate_is_checked_against_the_name(configure, monkeypatch, tmp_path):
    pem = self_signed("hooks.test", tmp_path)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(pem)
    monkeypatch.setattr(sending, "_tls", lambda: ssl.create_default_context(cafile=pem))
    configure(url=LOOPBACK)
    with Receiver(tls=serving) as receiver:
        assert attempt(f"https://hooks.test:{receiver.server_port}/").delivered
        assert "mismatch" in attempt(f"https://other.test:{receiver.server_port}/").error


def self_signed(host, directory):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={host}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1)
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, directory / "both.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(private + certificate.public_bytes(pem))
    return path


def test_each_secret_verifies_the_signature(configure, receiver, monkeypatch):
    old, new, other = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in range(3))
    monkeypatch.setenv("AGENTSERVER_WEBHOOK_SECRET", f"{new},{old}")
    configure(url=LOOPBACK)
    attempt(receiver.url)
    call = receiver.next()
    for secret in (old, new):
        assert Webhook(secret).verify(call.raw, dict(call.headers))["text"] == "é"
    with pytest.raises(WebhookVerificationError):
        Webhook(other).verify(call.raw, dict(call.headers))


@pytest.mark.parametrize(
    ("status", "delivered", "retriable"),
    [(204, True, False), (307, False, False), (400, False, False), (429, False, True)],
)
def test_what_a_status_means(configure, receiver, status, delivered, retriable):
    configure(url=LOOPBACK)
    receiver.statuses = [status]
    receiver.reply_headers["location"] = receiver.url
    outcome = attempt(receiver.url)
    assert (outcome.delivered, outcome.retriable) == (delivered, retriable)
    assert (outcome.status_code, receiver.calls.qsize()) == (status, 1)


def test_reply_is_bounded_in_size_and_time(configure, receiver):
    configure(url=LOOPBACK, timeout_seconds=60)
    receiver.reply_headers = {"content-length": str(2**40)}
    assert attempt(receiver.url).delivered
    receiver.reply_headers = {"padding": "x" * 2**20}
    assert "ProtocolError" in attempt(receiver.url).error

    configure(url=LOOPBACK, timeout_seconds=0.2)
    receiver.answering.clear()
    assert attempt(receiver.url) == sending.Outcome(None, "No answer within 0.2 s", retriable=True)


def test_relative_url_calls_the_servers_own_url(configure, receiver, monkeypatch):
    monkeypatch.setenv("AGENTSERVER_SELF_URL", receiver.url)
    configure(url={"disable_loopback": False})
    assert attempt("/done").delivered
    assert receiver.next().path == "/hook/done"
