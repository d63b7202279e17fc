"""The ASGI application. `agentserver api` serves it under Daphne; Uvicorn can serve it too."""

from django.apps import apps

from agentserver import startup

if not apps.ready:
    startup.set_up()

from agentserver.serving.routing import asgi_application

application = asgi_application()
