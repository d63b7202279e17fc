from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models

import agentserver.db.keys


class Migration(migrations.Migration):
    atomic = False
    dependencies = [
        ("runs", "0008_limit_cause"),
        ("threads", "0010_search_indexes"),
    ]

    operations = [
        AddIndexConcurrently(
            model_name="run",
            index=models.Index(agentserver.db.keys.ShortId("run_id"), name="run_short_id"),
        ),
        AddIndexConcurrently(
            model_name="run",
            index=models.Index(
                agentserver.db.keys.NameKey("user_id"),
                models.F("created_at"),
                condition=models.Q(("user_id", ""), _negated=True),
                name="run_of_user",
            ),
        ),
        AddIndexConcurrently(
            model_name="transition",
            index=models.Index(
                agentserver.db.keys.ShortId("run_id"),
                condition=models.Q(("status", "pending")),
                name="transition_short_run",
            ),
        ),
        AddIndexConcurrently(
            model_name="transition",
            index=models.Index(
                agentserver.db.keys.ShortId("thread_id"),
                condition=models.Q(("status", "pending")),
                name="transition_short_thread",
            ),
        ),
        AddIndexConcurrently(
            model_name="transition",
            index=models.Index(
                agentserver.db.keys.NameKey("user_id"),
                models.F("at"),
                condition=models.Q(("user_id", ""), _negated=True),
                name="transition_of_user",
            ),
        ),
        AddIndexConcurrently(
            model_name="transition",
            index=models.Index(
                agentserver.db.keys.NameKey("actor"),
                models.F("at"),
                condition=models.Q(
                    models.Q(("actor", ""), _negated=True),
                    models.Q(("actor", models.F("user_id")), _negated=True),
                ),
                name="transition_of_actor",
            ),
        ),
    ]
