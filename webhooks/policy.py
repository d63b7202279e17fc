"""The rules for where a webhook may go. Nothing here touches the network."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from agentserver.api.errors import Invalid
from webhooks import config
from webhooks.config import UrlRules

Address = IPv4Address | IPv6Address

DEFAULT_PORTS = {"http": 80, "https": 443}
_NAT64 = ip_network("64:ff9b::/96")
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")  # Older Pythons take most of it for global.


class Refused(Invalid):
    """The rules do not allow a webhook's URL or address."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"webhook: {reason}")


def checked_url(url: str) -> httpx.URL:
    """Return the absolute URL to call, or raise `Refused`.

    A host name's addresses are checked later, on connecting.
    """
    rules = config.current().rules
    if len(url) > rules.max_url_length:
        raise Refused(f"longer than {rules.max_url_length} characters (max_url_length)")
    if is_relative(url):
        return _on_this_server(url, rules)
    parsed = _parsed(url)
    if rules.require_https and parsed.scheme != "https":
        raise Refused("must use https (webhooks.url.require_https)")
    if rules.allowed_ports is not None and port_of(parsed) not in rules.allowed_ports:
        raise Refused(f"port {port_of(parsed)} is not in webhooks.url.allowed_ports")
    _check_host(parsed, rules)
    return parsed


def is_relative(url: str) -> bool:
    return url.startswith("/") and not url.startswith("//")


def port_of(url: httpx.URL) -> int:
    return DEFAULT_PORTS[url.scheme] if url.port is None else url.port


def check_address(address: Address, host: str) -> None:
    """Raise `Refused` unless the rules allow this address of `host`."""
    rules, address = config.current().rules, _unwrapped(address)
    if _is_public(address) or any(address in network for network in rules.allowed_networks):
        return
    listed = {_canonical(domain) for domain in rules.allowed_domains or ()}
    if str(address) in listed:
        return
    if not address.is_loopback:
        raise Refused(f"{address} is not a public address, nor in webhooks.url.allowed_networks")
    if rules.disable_loopback and not (_canonical(host) == "localhost" and "localhost" in listed):
        raise Refused(f"{address} is a loopback address (webhooks.url.disable_loopback)")


def _on_this_server(path: str, rules: UrlRules) -> httpx.URL:
    if rules.disable_loopback:
        raise Refused("a relative URL calls this server (webhooks.url.disable_loopback)")
    if not (base := config.current().self_url):
        raise Refused("a relative URL needs AGENTSERVER_SELF_URL to be set")
    return _parsed(base + path)


def _parsed(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
        host = parsed.host
        parsed.raw_host.decode("ascii").encode("idna")  # As the resolver will.
    except (httpx.InvalidURL, ValueError) as error:
        raise Refused(f"not a valid URL: {error}") from None
    if parsed.scheme not in DEFAULT_PORTS or not host:
        raise Refused("must be an http or https URL with a host")
    if "%" in host or not 0 < port_of(parsed) < 2**16:
        raise Refused("not a valid host and port")
    return parsed


def _check_host(url: httpx.URL, rules: UrlRules) -> None:
    host = _canonical(url.raw_host.decode())
    if rules.allowed_domains is not None and not any(
        _matches(spelling, _canonical(pattern))
        for pattern in rules.allowed_domains
        for spelling in (host, _canonical(url.host))
    ):
        raise Refused(f"{host} is not in webhooks.url.allowed_domains")
    if (address := _literal_address(host)) is not None:
        check_address(address, host)


def _canonical(host: str) -> str:
    return host.lower().strip("[]").removesuffix(".")


def _matches(host: str, pattern: str) -> bool:
    return host.endswith(pattern[1:]) if pattern.startswith("*.") else host == pattern


def _literal_address(host: str) -> Address | None:
    """The address that a host spells out, with no DNS lookup."""
    if host == "localhost" or host.endswith(".localhost"):
        return IPv4Address("127.0.0.1")
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError):
        return IPv4Address(socket.inet_aton(host))  # Forms such as 127.1 and 0x7f000001.
    return None


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: Address) -> bool:
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    special = address.is_multicast or address.is_reserved or address in _PROTOCOL_ASSIGNMENTS
    return address.is_global and not special and not site_local
