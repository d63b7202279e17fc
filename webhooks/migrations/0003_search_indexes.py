from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models

import agentserver.db.keys


class Migration(migrations.Migration):
    atomic = False
    dependencies = [
        ("webhooks", "0002_admin_indexes"),
    ]

    operations = [
        AddIndexConcurrently(
            model_name="delivery",
            index=models.Index(
                agentserver.db.keys.ShortId("delivery_id"), name="delivery_short_id"
            ),
        ),
    ]
