"""The feedback app. It deletes feedback with its thread, and keeps tokens out of logs."""

import logging

from django.apps import AppConfig


class FeedbackConfig(AppConfig):
    name = "runs.feedback"

    def ready(self) -> None:
        from runs.feedback import operations, tokens
        from threads.signals import deleting

        deleting.connect(operations.delete_with_threads)
        # Our own server logs no paths, but the ASGI app also runs under Uvicorn.
        logging.getLogger("uvicorn.access").addFilter(tokens.hide_in_log)
