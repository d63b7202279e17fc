"""The ASGI application. `agentserver api` serves it under Daphne; Uvicorn can serve it too."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "agentserver.settings")
django.setup(set_prefix=False)

from agentserver.serving.routing import asgi_application  # noqa: E402

application = asgi_application()
