"""URLs and addresses are judged as values: nothing here resolves or connects."""

from ipaddress import ip_address

import pytest

from agentserver.api.errors import Invalid
from agentserver.project.env import ConfigError
from webhooks import policy


def refusal(url):
    try:
        policy.checked_url(url)
    except Invalid as error:
        return str(error.detail)
    return ""


@pytest.mark.parametrize(
    "host",
    [
        *["127.0.0.1", "127.1", "0x7f000001", "2130706433", "localhost", "LOCALHOST.", "[::1]"],
        *["a.localhost", "0.0.0.0", "0", "[::]", "[::ffff:127.0.0.1]", "[::127.0.0.1]"],
        *["10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1", "224.0.0.1"],
        *["[fe80::1]", "[fd00::1]", "[fec0::1]", "[64:ff9b::a00:1]", "[2002:a00:1::]"],
        "example.com@10.0.0.1",
    ],
)
def test_only_public_addresses_are_allowed_by_default(configure, host):
    configure()
    assert "address" in refusal(f"http://{host}/hook")


@pytest.mark.parametrize(
    "url",
    [
        *["", "hook", "//example.com", "ftp://example.com", "http://", "http://a:b", "http://[x"],
        *["http://example.com:0", "http://example.com:70000", "http://a..b", "http://a\nb"],
        *["http://xn--/", "http://[fe80::1%25lo]/", "/ok", f"http://example.com/{'a' * 2048}"],
    ],
)
def test_malformed_url_is_refused(configure, url):
    configure()
    assert refusal(url).startswith("webhook: ")


def test_https_is_required_once_there_are_url_rules(configure):
    configure()
    assert not refusal("http://example.com")
    configure(url={})
    assert "require_https" in refusal("http://example.com")
    assert not refusal("https://example.com")


def test_domains_and_ports(configure):
    domains = ["*.example.com", "Example.org", "bücher.example"]
    configure(url={"allowed_domains": domains, "allowed_ports": [443]})
    for host in ["a.example.com", "a.b.example.com:443", "EXAMPLE.org.", "bücher.example"]:
        assert not refusal(f"https://{host}/")
    for host in ["example.com", "badexample.com", "a.example.org", "example.org@example.net"]:
        assert "allowed_domains" in refusal(f"https://{host}/")
    assert "allowed_ports" in refusal("https://example.org:8443/")


@pytest.mark.parametrize(
    ("rules", "host"),
    [
        ({"disable_loopback": False}, "127.0.0.1"),
        ({"allowed_domains": ["127.0.0.1"]}, "127.0.0.1"),
        ({"allowed_domains": ["localhost"]}, "localhost"),
        ({"allowed_networks": ["10.1.0.0/16"]}, "10.1.2.3"),
    ],
)
def test_opting_in_allows_no_more_than_was_named(configure, rules, host):
    configure(url=rules)
    assert not refusal(f"https://{host}/")
    assert refusal("https://10.2.0.1/")


def test_listed_name_may_not_lead_to_a_private_address(configure):
    configure(url={"allowed_domains": ["example.com"]})
    for address in ["10.0.0.1", "127.0.0.1"]:
        with pytest.raises(Invalid):
            policy.check_address(ip_address(address), "example.com")


def test_relative_url_needs_opting_in_and_the_servers_own_url(configure, monkeypatch):
    configure(url={"disable_loopback": False})
    assert "AGENTSERVER_SELF_URL" in refusal("/hook")
    monkeypatch.setenv("AGENTSERVER_SELF_URL", "http://api.example/prefix/")
    configure(url={"disable_loopback": False})
    assert policy.checked_url("/hook?a=1") == "http://api.example/prefix/hook?a=1"
    configure()
    assert "disable_loopback" in refusal("/hook")


@pytest.mark.parametrize(
    ("section", "named"),
    [
        ({"headers": {"A": "${{ env.LG_WEBHOOK_ABSENT }}"}}, "LG_WEBHOOK_ABSENT is not set"),
        ({"headers": {"A": "${{ env.PATH }}"}}, "env_prefix"),
        ({"headers": {"A": "${{ other }}"}}, "only env.NAME"),
        ({"headers": {"A": "two\nlines"}}, "one line"),
        ({"headers": {"Host": "x"}}, "headers.Host"),
        ({"url": {"allowed_networks": ["near"]}}, "allowed_networks"),
    ],
)
def test_bad_config_is_named(configure, section, named):
    with pytest.raises(ConfigError, match=named):
        configure(**section)


def test_bad_secret_is_named_but_not_shown(configure, monkeypatch):
    monkeypatch.setenv("AGENTSERVER_WEBHOOK_SECRET", "hunter2")
    with pytest.raises(ConfigError, match="AGENTSERVER_WEBHOOK_SECRET") as raised:
        configure()
    assert "hunter2" not in str(raised.value)
