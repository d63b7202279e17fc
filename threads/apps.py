from django.apps import AppConfig

from threads import config


class ThreadsConfig(AppConfig):
    name = "threads"

    def ready(self) -> None:
        config.ttl()  # A wrong setting stops start-up, not the first request.
