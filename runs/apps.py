from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        from assistants.signals import deleting as assistant_deleting
        from runs import callbacks, operations, signals, telemetry
        from threads.signals import deleting as threads_deleting

        threads_deleting.connect(operations.delete_with_threads)
        threads_deleting.connect(callbacks.forget_webhooks)
        assistant_deleting.connect(operations.delete_threads_of)
        signals.ended.connect(callbacks.queue_webhook)
        signals.ended.connect(telemetry.count_ending)
