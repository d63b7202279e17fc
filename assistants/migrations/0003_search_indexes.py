from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models

import agentserver.db.keys


class Migration(migrations.Migration):
    atomic = False
    dependencies = [
        ("assistants", "0002_registry_tools"),
    ]

    operations = [
        AddIndexConcurrently(
            model_name="assistant",
            index=models.Index(
                agentserver.db.keys.ShortId("assistant_id"), name="assistant_short_id"
            ),
        ),
    ]
