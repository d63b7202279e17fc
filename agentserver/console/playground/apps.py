from django.apps import AppConfig


class PlaygroundConfig(AppConfig):
    name = "agentserver.console.playground"

    def ready(self) -> None:
        from agentserver.console.playground.models import forget_chats
        from threads.signals import deleting

        deleting.connect(forget_chats)
