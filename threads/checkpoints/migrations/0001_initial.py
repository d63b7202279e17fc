import django.contrib.postgres.fields
from django.db import migrations, models

import agentserver.core.fields
import threads.checkpoints.models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread_id", models.TextField(db_collation="C")),
                ("namespace", models.TextField(db_collation="C")),
                ("checkpoint_id", models.TextField(db_collation="C")),
                ("parent_id", models.TextField(db_collation="C", null=True)),
                ("run_id", models.UUIDField(db_index=True)),
                ("metadata", agentserver.core.fields.JsonField()),
                (
                    "body",
                    models.BinaryField(
                        help_text="Versions, small values, and the order of the items."
                    ),
                ),
                (
                    "items",
                    threads.checkpoints.models.NumberSetField(
                        help_text="The numbers of the items that the body refers to."
                    ),
                ),
                (
                    "filled",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        help_text="The channels that have a value.",
                        size=None,
                    ),
                ),
                (
                    "inherited",
                    models.BinaryField(help_text="Delta history of deleted ancestors.", null=True),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("thread_id", "namespace", "checkpoint_id"), name="checkpoint_key"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread_id", models.TextField(db_collation="C")),
                ("namespace", models.TextField(db_collation="C")),
                ("number", models.BigIntegerField()),
                ("data", models.BinaryField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("thread_id", "namespace", "number"), name="checkpoint_item_key"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Write",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread_id", models.TextField(db_collation="C")),
                ("namespace", models.TextField(db_collation="C")),
                ("checkpoint_id", models.TextField(db_collation="C")),
                ("task_id", models.TextField(db_collation="C")),
                ("index", models.IntegerField()),
                ("run_id", models.UUIDField(db_index=True)),
                ("task_path", models.TextField()),
                ("channel", models.TextField()),
                ("data", models.BinaryField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=(
                            "thread_id",
                            "namespace",
                            "checkpoint_id",
                            "task_id",
                            "index",
                            "run_id",
                        ),
                        name="checkpoint_write_key",
                    )
                ],
            },
        ),
    ]
