from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models

import agentserver.db.keys


class Migration(migrations.Migration):
    atomic = False
    dependencies = [
        ("assistants", "0003_search_indexes"),
        ("crons", "0001_initial"),
        ("threads", "0010_search_indexes"),
    ]

    operations = [
        AddIndexConcurrently(
            model_name="cron",
            index=models.Index(agentserver.db.keys.ShortId("cron_id"), name="cron_short_id"),
        ),
    ]
