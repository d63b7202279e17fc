import uuid

from django.db import migrations, models

import agentserver.core.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Chat",
            fields=[
                (
                    "thread_id",
                    models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False),
                ),
                ("staff", models.TextField()),
                ("assistant_id", models.UUIDField()),
                ("version", models.IntegerField()),
                ("config", agentserver.core.fields.JsonTextField(default=dict)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "verbose_name": "playground chat",
                "permissions": [("use_playground", "Can chat in the playground")],
                "default_permissions": ("view",),
                "indexes": [models.Index(fields=["staff", "created_at"], name="chat_of_staff")],
            },
        ),
    ]
