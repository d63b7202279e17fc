"""Which web pages and host names are trusted when the project names none."""

import ipaddress
import logging
import re

from django.conf import settings
from django.http.request import split_domain_port, validate_host
from starlette.datastructures import Headers

from agentserver.api.errors import Forbidden
from agentserver.auth import apikeys, callers
from agentserver.project import env

logger = logging.getLogger(__name__)

# LangChain's Studio, in each of its regions, and its chat UI.
_HOSTED = re.compile(r"https://((\w+\.)?smith\.langchain\.com|agentchat\.vercel\.app)")
_LOCAL_NAMES = [".localhost", "host.docker.internal"]


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else validate_host(host, [".localhost"])


def is_familiar(origin: str) -> bool:
    """Whether a page is on the user's own machine, or is one of LangChain's hosted tools."""
    host, _ = split_domain_port(origin.partition("://")[2])
    return is_loopback(host) or bool(_HOSTED.fullmatch(origin))


def is_own(origin: str, headers: Headers) -> bool:
    """Whether a page came from this server, under a name that is known to be the server's."""
    host = headers.get("host", "")
    same = origin.partition("://")[2] == host and _is_own_host(host)
    return same or origin in settings.CSRF_TRUSTED_ORIGINS


def is_open_dev_server() -> bool:
    """Whether all that protects the server is that `agentserver dev` listens on loopback."""
    on_loopback = is_loopback(env.text("AGENTSERVER_DEV_HOST"))
    return on_loopback and not (callers.config().path or apikeys.required)


def dev_refusal(headers: Headers) -> Forbidden | None:
    """Why an open development server must not answer a request, which any web page can send."""
    host, origin = headers.get("host"), headers.get("origin")
    if host is not None and not _is_own_host(host):
        reason = f"the host name {host!r}. To allow it, add it to AGENTSERVER_ALLOWED_HOSTS."
    elif origin is not None and not (is_familiar(origin) or is_own(origin, headers)):
        reason = (
            f"pages from {origin!r}. To allow them, add that origin to CORS_ALLOW_ORIGINS "
            "or to http.cors.allow_origins."
        )
    else:
        return None
    message = f"This development server has no authentication, so it does not answer {reason}"
    logger.warning(message)  # A browser does not show the page the answer.
    return Forbidden(message)


def _is_own_host(header: str) -> bool:
    """Whether a `Host` is one that a stranger's DNS cannot have pointed at this server."""
    host, _ = split_domain_port(header)
    public, _ = split_domain_port(settings.PUBLIC_URL.partition("://")[2].partition("/")[0])
    named = [name for name in settings.ALLOWED_HOSTS if name != "*"]
    anything = "*" in env.items("AGENTSERVER_ALLOWED_HOSTS")
    return anything or bool(_address(host)) or validate_host(host, [*_LOCAL_NAMES, *named, public])


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None
