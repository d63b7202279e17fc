"""Single attempts, against the test's own listener and with its own resolver."""

import asyncio
import base64
import ssl
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.harness.certificates import Authority
from tests.webhooks.receiver import Receiver
from webhooks import config, sending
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


def test_certificate_is_checked_against_the_authority_and_the_name(configure, monkeypatch):
    authority, serving = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(authority.issue("hooks.test"))
    monkeypatch.setattr(sending, "_tls", sending._tls.__wrapped__)
    configure(url=LOOPBACK)
    with Receiver(tls=serving) as receiver:
        url = f"https://hooks.test:{receiver.server_port}/"
        assert "CERTIFICATE_VERIFY_FAILED" in attempt(url).error
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.path))
        assert "mismatch" in attempt(url.replace("hooks", "other")).error
        assert receiver.calls.empty()
        assert attempt(url).delivered


@pytest.mark.parametrize(("size", "warned"), [(16, True), (23, True), (24, False)])
def test_a_key_below_the_standards_size_gets_a_warning(configure, monkeypatch, size, warned):
    warnings = []
    monkeypatch.setattr(config.logger, "warning", lambda *parts: warnings.append(parts))
    secret = f"whsec_{base64.b64encode(bytes(size)).decode()}"
    monkeypatch.setenv("AGENTSERVER_WEBHOOK_SECRET", secret)
    assert configure().signing_keys == [bytes(size)]
    assert bool(warnings) == warned


def test_retry_after_is_seconds_or_a_date(configure, receiver):
    configure(url=LOOPBACK)
    later = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    past = "Sun Nov  6 08:49:37 1994"
    for header, seconds in [("120", 120), (later, 3600), (past, 0), ("-5", 0), ("soon", 0)]:
        receiver.statuses, receiver.reply_headers["retry-after"] = [503], header
        outcome = attempt(receiver.url)
        assert (outcome.status_code, outcome.retry_after) == (503, pytest.approx(seconds, rel=0.1))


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
    [(204, True, False), (410, False, False)]
    + [(status, False, True) for status in (307, 400, 401, 403, 404, 429, 503)],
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
