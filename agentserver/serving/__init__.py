"""What turns the apps into processes: the ASGI middleware, Daphne and Celery."""
