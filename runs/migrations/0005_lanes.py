from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0004_private_keys"),
        ("threads", "0006_lanes"),
    ]

    operations = [
        migrations.CreateModel(
            name="ClaimCounter",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField(choices=[("graph", "Graph"), ("group", "Group")])),
                ("name", models.TextField()),
                ("staff", models.TextField()),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Wait",
            fields=[
                ("request_id", models.UUIDField(primary_key=True, serialize=False)),
                ("waiter_id", models.UUIDField(db_index=True)),
                ("depth", models.SmallIntegerField()),
                ("attempt", models.IntegerField()),
                ("waiter_thread_id", models.UUIDField()),
                ("run_id", models.UUIDField()),
                ("thread_id", models.UUIDField(db_index=True)),
            ],
        ),
        migrations.AddField(
            model_name="run",
            name="fairness_group",
            field=models.TextField(default="default", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="parent_run_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="priority",
            field=models.SmallIntegerField(default=0, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="suspect",
            field=models.BooleanField(null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="cancel_reason",
            field=models.TextField(
                choices=[
                    ("user", "User"),
                    ("staff", "Staff"),
                    ("cron", "Cron"),
                    ("worker", "Worker"),
                    ("strategy", "Superseded"),
                    ("disconnect", "Disconnect"),
                    ("timeout", "Timeout"),
                    ("lost_lease", "Lost Lease"),
                    ("shutdown", "Shutdown"),
                    ("parent", "Parent stopped"),
                ],
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="transition",
            name="cause",
            field=models.TextField(
                choices=[
                    ("user", "User"),
                    ("staff", "Staff"),
                    ("cron", "Cron"),
                    ("worker", "Worker"),
                    ("strategy", "Superseded"),
                    ("disconnect", "Disconnect"),
                    ("timeout", "Timeout"),
                    ("lost_lease", "Lost Lease"),
                    ("shutdown", "Shutdown"),
                    ("parent", "Parent stopped"),
                ]
            ),
        ),
        migrations.AddConstraint(
            model_name="pause",
            constraint=models.UniqueConstraint(fields=("kind", "name"), name="one_pause"),
        ),
    ]
