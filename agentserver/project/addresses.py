"""Which PostgreSQL and Redis the environment names, and how to connect to them.

An app may use names such as DATABASE_URI for itself. Ours begin with AGENTSERVER_, and win.
The drivers are imported only to check a URI, since `dev` itself usually has none to check.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from agentserver.project.env import ConfigError

EMBEDDED = "embedded"

_POSTGRES_URI = re.compile(r"[^:]+://(?P<user>[^/?]*@)?(?P<hosts>[^/?]*)(?P<rest>.*)", re.DOTALL)
# Django and psycopg take these for themselves. Every other option goes to libpq.
_NOT_FOR_LIBPQ = {"assume_role", "isolation_level", "pool", "server_side_binding"}
_NOT_FOR_LIBPQ |= {"prepare_threshold"}
# Without these, a server that vanishes holds every request for minutes.
_POSTGRES_TIMEOUTS = {"connect_timeout": 3, "keepalives_idle": 30, "tcp_user_timeout": 15_000}

_REDIS_OPTIONS = {"db", "username", "password", "client_name", "health_check_interval"}
_REDIS_OPTIONS |= {"socket_timeout", "socket_connect_timeout", "socket_keepalive"}
_REDIS_OPTIONS |= {"socket_read_size", "retry_on_timeout"}
# These shape the app's own client. Ours reads bytes, in RESP2, through pools of its own size.
_FOR_THE_APPS_CLIENT = {"decode_responses", "encoding", "encoding_errors", "protocol"}
_FOR_THE_APPS_CLIENT |= {"max_connections", "timeout", "retry_on_error", "legacy_responses"}


class Address(NamedTuple):
    """A server's URI, and the variable that gave it."""

    variable: str
    uri: str
    """Empty if no variable names a server."""
    skipped: tuple[str, ...] = ()
    """Why each variable that was left to the app is not used."""


@dataclass(frozen=True)
class ServiceKind:
    """PostgreSQL or Redis, and the variables that can name one."""

    name: str
    plain: str
    others: tuple[str, ...]
    """Names that an app may also use, in order of precedence."""
    scheme: str
    check: Callable[[str], Any]

    @property
    def ours(self) -> str:
        return f"AGENTSERVER_{self.plain}"

    def find(self, environ: Mapping[str, str], *, lenient: bool = False) -> Address:
        """The first variable that names such a server.

        One that names something else, such as SQLite, is the app's. If `lenient`, so is one
        that has the right scheme and cannot be read.
        """
        skipped: list[str] = []
        for variable in (self.ours, *self.others):
            uri = environ.get(variable, "").strip()
            if variable == self.ours and uri == EMBEDDED:
                break
            if not uri:
                continue
            if not (right_scheme := re.match(self.scheme, uri)):
                problem = f"{variable} is not the URI of a {self.name} server"
            else:
                try:
                    self.check(uri)
                    return Address(variable, uri, tuple(skipped))
                except ValueError as error:
                    problem = f"{variable} cannot be used: {error}"
            if variable == self.ours:
                raise ConfigError(problem)
            if right_scheme and not lenient:
                raise ConfigError(f"{problem}. If it is the app's own, set {self.ours}.")
            skipped.append(problem)
        return Address(self.plain, "", tuple(skipped))

    def missing(self, address: Address) -> str:
        """What to tell an operator when there is no address."""
        if address.skipped:
            return f"{'; '.join(address.skipped)}. Set {self.ours}, or use `agentserver dev`."
        return f"{self.plain} is not set. Set it or {self.ours}, or use `agentserver dev`."


def django_database(uri: str) -> dict[str, Any]:
    """An entry for DATABASES. Errors never quote the URI, which may hold a password."""
    import dj_database_url
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    if not (parts := _POSTGRES_URI.fullmatch(uri)):
        raise ValueError("it is not a URI")
    # dj-database-url reads one host, and libpq reads a list of them.
    several = "," in parts["hosts"]
    one_host = "" if several else parts["hosts"]
    try:
        parsed = dj_database_url.parse(
            f"postgresql://{parts['user'] or ''}{one_host}{parts['rest']}"
        )
        hosts = conninfo_to_dict(f"postgresql://{parts['hosts']}") if several else {}
    except (ValueError, ProgrammingError):
        raise ValueError("it is malformed; percent-encode any / ? or # in its password") from None
    database: dict[str, Any] = {**parsed, **{name.upper(): hosts[name] for name in hosts}}
    options = {**_POSTGRES_TIMEOUTS, **database.get("OPTIONS", {})}
    if several:  # Otherwise libpq would settle for the first host, even if that is a standby.
        options.setdefault("target_session_attrs", "read-write")
    if ssl := options.pop("ssl", None):  # As asyncpg and JDBC spell it.
        options.setdefault("sslmode", "require" if ssl in (True, "true") else ssl)
    for name in options.keys() - _NOT_FOR_LIBPQ:
        try:
            make_conninfo("", **{name: options[name]})
        except ProgrammingError:
            raise ValueError(f"PostgreSQL has no connection option {name!r}") from None
    if not (database["NAME"] or "service" in options):
        database["NAME"] = options.get("dbname") or database["USER"] or options.get("user")
        if not database["NAME"]:
            raise ValueError("it names no database")
    return {**database, "OPTIONS": options, "DISABLE_SERVER_SIDE_CURSORS": True}


def describe_database(uri: str) -> str:
    """The database's name and place, with no password."""
    database = django_database(uri)
    host, port = (database[key] or database["OPTIONS"].get(key.lower()) for key in ("HOST", "PORT"))
    name = database["NAME"] or database["OPTIONS"]["service"]
    return f"{name} on {host or 'the default host'}" + (f", port {port}" if port else "")


def redis_uri(uri: str) -> str:
    """The URI without the options that only suit the app's own client, and with TLS spelt out."""
    from redis.asyncio import SSLConnection
    from redis.connection import parse_url

    base, _, query = uri.partition("?")
    options = {name: value for name, value in parse_qsl(query) if name not in _FOR_THE_APPS_CLIENT}
    tls = base.startswith("rediss://")
    # The synchronous client has more of these, but every client must be able to follow them.
    for_tls = {name for name in inspect.signature(SSLConnection).parameters if "ssl_" in name}
    for name in options.keys() - _REDIS_OPTIONS - (for_tls if tls else set()):
        hint = "; for TLS, begin with rediss://" if name.startswith("ssl") and not tls else ""
        raise ValueError(f"it has the unknown option {name!r}{hint}")
    if tls:
        options |= _verification(options)
    if base.startswith("unix://"):
        options.pop("socket_keepalive", None)  # Only TCP has it.
    cleaned = f"{base}?{urlencode(options)}" if options else base
    try:
        parse_url(cleaned)
    except ValueError:
        raise ValueError("its port, or the value of an option, is malformed") from None
    return cleaned


def _verification(options: Mapping[str, str]) -> dict[str, str]:
    """How to check the certificate. Left unsaid, it differs between clients and their versions."""
    from redis.connection import to_bool

    chain = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")  # As in Celery.
    if chain not in ("required", "optional", "none"):
        raise ValueError("its ssl_cert_reqs must be required, optional or none")
    name = chain != "none" and to_bool(options.get("ssl_check_hostname", "true"))
    return {"ssl_cert_reqs": chain, "ssl_check_hostname": "true" if name else "false"}


POSTGRES = ServiceKind(
    "PostgreSQL",
    "DATABASE_URI",
    ("POSTGRES_URI_CUSTOM", "DATABASE_URI", "POSTGRES_URI"),
    r"postgres(ql)?(\+\w+)?://",  # SQLAlchemy puts a driver's name after the plus.
    django_database,
)
REDIS = ServiceKind(
    "Redis", "REDIS_URI", ("REDIS_URI_CUSTOM", "REDIS_URI"), r"(rediss?|unix)://", redis_uri
)


def embedded_variables(uris: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that point the server at embedded services, and leave the app's own alone."""
    ours = {kind.ours: uris[kind.plain] for kind in (POSTGRES, REDIS) if kind.plain in uris}
    return ours | {name: uri for name, uri in uris.items() if name not in environ}
