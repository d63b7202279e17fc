from django.contrib.postgres.operations import AddIndexConcurrently, RemoveIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("threads", "0006_lanes")]

    operations = [
        AddIndexConcurrently(
            model_name="thread",
            index=models.Index(fields=["state_updated_at"], name="thread_state_updated"),
        ),
        AddIndexConcurrently(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("ready_at__isnull", False)),
                fields=["next_priority", "ready_at"],
                name="thread_due",
            ),
        ),
        AddIndexConcurrently(
            model_name="thread",
            index=models.Index(
                models.F("next_graph"),
                models.F("next_suspect"),
                models.F("next_depth"),
                models.F("next_priority"),
                models.Func(
                    "next_group",
                    0,
                    function="hashtextextended",
                    output_field=models.BigIntegerField(),
                ),
                models.F("ready_at"),
                condition=models.Q(("next_graph__isnull", False), ("next_run_id__isnull", False)),
                name="thread_in_line",
            ),
        ),
        RemoveIndexConcurrently(
            model_name="thread",
            name="thread_ready",
        ),
    ]
