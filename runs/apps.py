from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        from assistants.signals import deleting_threads
        from runs import callbacks, operations, signals, telemetry
        from threads.signals import deleting as threads_deleting

        threads_deleting.connect(operations.delete_with_threads)
        threads_deleting.connect(callbacks.forget_webhooks)
        deleting_threads.connect(operations.threads_to_delete)
        signals.ended.connect(callbacks.queue_webhook)
        signals.ended.connect(telemetry.count_ending)
