from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models

import agentserver.db.keys


class Migration(migrations.Migration):
    atomic = False
    dependencies = [
        ("threads", "0009_retention_index"),
    ]

    operations = [
        AddIndexConcurrently(
            model_name="thread",
            index=models.Index(agentserver.db.keys.ShortId("thread_id"), name="thread_short_id"),
        ),
    ]
