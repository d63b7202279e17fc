from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("threads", "0008_pages_and_retention")]

    operations = [
        AddIndexConcurrently(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("history_due_at__isnull", False)),
                fields=["history_due_at"],
                name="thread_history_due",
            ),
        ),
    ]
