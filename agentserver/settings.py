"""Django settings, all from the environment. docs/configuration.md describes each variable."""

import copy
import secrets

from agentserver import __version__, project
from agentserver.project import addresses, devservices, env, http, nameclashes
from agentserver.telemetry import logs

nameclashes.import_server_apps()
project.apply_env()
devservices.restore_test_addresses()

# Runs

N_JOBS_PER_WORKER = env.integer("N_JOBS_PER_WORKER", 10, least=0)
BG_JOB_TIMEOUT_SECS = env.seconds("BG_JOB_TIMEOUT_SECS", 86400)
BG_JOB_MAX_RETRIES = env.integer("BG_JOB_MAX_RETRIES", 3, least=0)
BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS = env.seconds(
    "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS", 180, least=0, most=3600
)
BG_JOB_ISOLATED_LOOPS = env.flag("BG_JOB_ISOLATED_LOOPS")
LEASE_SECONDS = env.seconds("AGENTSERVER_LEASE_SECONDS", 10, least=1)
WORKER_PROCESSES = env.text("AGENTSERVER_WORKER_PROCESSES")
WORKER_GRAPHS = env.items("AGENTSERVER_WORKER_GRAPHS")
MAX_SUSPECTS = env.integer("AGENTSERVER_MAX_SUSPECTS", 10)
MAX_MEMORY_MB = env.integer("AGENTSERVER_MAX_MEMORY_MB", 0, least=0)
STALL_SECONDS = env.seconds("AGENTSERVER_STALL_SECONDS", 120, least=0)
CLOSE_DANGLING_TOOL_CALLS = env.flag("AGENTSERVER_CLOSE_DANGLING_TOOL_CALLS")
IDEMPOTENCY_TTL_SECONDS = env.seconds("AGENTSERVER_IDEMPOTENCY_TTL_SECONDS", 86400)

# Streams

RESUMABLE_STREAM_TTL_SECONDS = env.seconds("RESUMABLE_STREAM_TTL_SECONDS", 120, least=1)
KEEP_ALIVE_SECONDS = env.seconds("AGENTSERVER_KEEP_ALIVE_SECONDS", 5)

# Feedback

FEEDBACK_TTL_SECONDS = env.seconds("AGENTSERVER_FEEDBACK_TTL_SECONDS", 3 * 3600, least=1)
PUBLIC_URL = env.text("AGENTSERVER_PUBLIC_URL").rstrip("/")
if PUBLIC_URL and not PUBLIC_URL.startswith(("http://", "https://")):
    raise env.ConfigError("AGENTSERVER_PUBLIC_URL must begin with http:// or https://")

# Invocations

TRUST_USER_HEADER = env.flag("AGENTSERVER_TRUST_USER_HEADER")
INVOCATIONS_SESSION_ID = env.text("FOUNDRY_AGENT_SESSION_ID")

# Other protocols

DEFAULT_A2A_ASSISTANT_ID = env.text("DEFAULT_A2A_ASSISTANT_ID")

# The admin

AUDIT_RETENTION_DAYS = env.integer("AGENTSERVER_AUDIT_RETENTION_DAYS", 365, least=0, most=36500)
# Behind a proxy that ends TLS, the browser's origin is not the one that this server sees.
CSRF_TRUSTED_ORIGINS = ["/".join(PUBLIC_URL.split("/")[:3])] if PUBLIC_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https://")
CSRF_FAILURE_VIEW = "agentserver.console.refusals.stale_form"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]

# Steps

STEP_RETENTION_DAYS = env.integer("AGENTSERVER_STEP_RETENTION_DAYS", 30, least=0, most=36500)

# Limits

MAX_BODY_BYTES = env.integer("AGENTSERVER_MAX_BODY_BYTES", 50 * 2**20)
MAX_JSON_DEPTH = env.integer("AGENTSERVER_MAX_JSON_DEPTH", 100, least=8, most=190)
MAX_BATCH_SIZE = env.integer("AGENTSERVER_MAX_BATCH_SIZE", 1000)
MAX_PAGE_SIZE = env.integer("AGENTSERVER_MAX_PAGE_SIZE", 1000)
MAX_PENDING_RUNS = env.integer("AGENTSERVER_MAX_PENDING_RUNS", 5000)
MAX_THREAD_EVENT_BYTES = env.integer("AGENTSERVER_MAX_THREAD_EVENT_BYTES", 256 * 2**20)
REQUESTS_PER_MINUTE = env.integer("AGENTSERVER_REQUESTS_PER_MINUTE", 0, least=0)
DATA_UPLOAD_MAX_MEMORY_SIZE = MAX_BODY_BYTES

# PostgreSQL and Redis

DATABASE_ADDRESS = devservices.address(addresses.POSTGRES)
REDIS_ADDRESS = devservices.address(addresses.REDIS)
DATABASE_URI = DATABASE_ADDRESS.uri
REDIS_URI = addresses.redis_uri(REDIS_ADDRESS.uri) if REDIS_ADDRESS.uri else ""
REDIS_KEY_PREFIX = env.text("REDIS_KEY_PREFIX")
POSTGRES_POOL_SIZE = env.integer("LANGGRAPH_POSTGRES_POOL_MAX_SIZE", 10)
PREPARED_STATEMENTS = env.flag("AGENTSERVER_PREPARED_STATEMENTS", True)

DATABASES = {
    "default": addresses.django_database(
        DATABASE_URI or "postgresql:///none?host=/DATABASE_URI-is-not-set"
    )
}
MIGRATION_MODULES = {"core": "agentserver.core.migrations"}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CACHES = {
    "default": {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": REDIS_URI or "unix:///REDIS_URI-is-not-set",
        "KEY_PREFIX": f"{REDIS_KEY_PREFIX}cache",
        "OPTIONS": {
            "IGNORE_EXCEPTIONS": True,
            "SOCKET_CONNECT_TIMEOUT": 1,
            "SOCKET_TIMEOUT": 1,
            "CONNECTION_POOL_CLASS": "agentserver.redis.Pool",
        },
    }
}

# Django

DEBUG = False
# Serving processes replace the random key with the deployment's own, kept in the database.
RANDOM_SECRET_KEY = secrets.token_urlsafe(48)
SECRET_KEY = env.text("AGENTSERVER_SECRET_KEY", RANDOM_SECRET_KEY)
ALLOWED_HOSTS = env.items("AGENTSERVER_ALLOWED_HOSTS", "*")
MOUNT_PREFIX = http.mount_prefix()
if env.flag("AGENTSERVER_BEHIND_TLS_PROXY"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = env.integer("AGENTSERVER_HSTS_SECONDS", 365 * 86400, least=0)
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = env.flag("AGENTSERVER_HSTS_PRELOAD")
ROOT_URLCONF = "agentserver.urls"
ASGI_APPLICATION = "agentserver.asgi.application"
TEST_RUNNER = "agentserver.management.testing.Runner"
USE_I18N = False
USE_TZ = True
TIME_ZONE = "UTC"

INSTALLED_APPS = [
    "agentserver",
    "agentserver.auth",
    "agentserver.db.encryption",
    "agentserver.store",
    "assistants",
    "threads",
    "threads.checkpoints",
    "webhooks",
    "runs",
    "runs.feedback",
    "runs.steps",
    "crons",
    "agentserver.protocols.invocations",
    "agentserver.console",
    "agentserver.console.playground",
    "agentserver.console.search",
    "agentserver.console.tools",
    "agentserver.importing",
    "agentserver.console.apps.SiteConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]

# For the admin and static files alone: API routes pass through no Django middleware.
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
SESSION_ENGINE = "django.contrib.sessions.backends.cached_db"
STATIC_URL = f"{MOUNT_PREFIX}/static/"
WHITENOISE_STATIC_PREFIX = "/static/"
WHITENOISE_USE_FINDERS = True

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": [],
    "DEFAULT_THROTTLE_CLASSES": (
        ["agentserver.api.throttle.PerCaller"] if REQUESTS_PER_MINUTE else []
    ),
    "DEFAULT_PARSER_CLASSES": ["agentserver.api.parsers.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "agentserver.api.parsers.AlwaysJson",
    "DEFAULT_SCHEMA_CLASS": "agentserver.api.schema.RouteSchema",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "agentserver.api.errors.error_response",
    "UNAUTHENTICATED_USER": None,
    "DATETIME_FORMAT": None,
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}

SPECTACULAR_SETTINGS = {
    "TITLE": "Agent Server",
    "VERSION": __version__,
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/",
    "POSTPROCESSING_HOOKS": [],
    "SERVE_INCLUDE_SCHEMA": False,
}

METRIC_PREFIX = env.text("METRIC_PREFIX", "lg_api_")
if not (METRIC_PREFIX.isidentifier() and METRIC_PREFIX.isascii()):
    env.ignore("METRIC_PREFIX", "letters, digits and underscores")
    METRIC_PREFIX = "lg_api_"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"ours": {"()": logs.formatter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "ours"}},
    "root": {"handlers": ["stderr"], "level": logs.level()},
    "loggers": {
        **{
            name: {"level": "WARNING"}
            for name in ("celery", "daphne", "httpx", "kombu", "watchfiles")
        },
        # The server reports an outage itself, where the pool would at every attempt.
        "psycopg.pool": {"level": "ERROR"},
        # Whatever LOG_LEVEL is, a process says that it is ready: `dev` waits for that line.
        "agentserver.serving": {"level": "INFO"},
    },
}

# A project's settings may add to these, and start-up checks that they take nothing away.
AGENTSERVER_NEEDS = copy.deepcopy(
    {
        "INSTALLED_APPS": INSTALLED_APPS,
        "MIDDLEWARE": MIDDLEWARE,
        "DATABASES": DATABASES,
        "MIGRATION_MODULES": MIGRATION_MODULES,
        "CACHES": CACHES,
        "REST_FRAMEWORK": REST_FRAMEWORK,
        "ROOT_URLCONF": ROOT_URLCONF,
        "DEFAULT_AUTO_FIELD": DEFAULT_AUTO_FIELD,
        "USE_TZ": USE_TZ,
    }
)
