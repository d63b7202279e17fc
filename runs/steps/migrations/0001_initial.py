import django.db.models.deletion
from django.db import migrations, models

import agentserver.db.fields


def cascade(table: str, column: str) -> migrations.RunSQL:
    """Have rows go with their run, whichever release deletes it."""
    return migrations.RunSQL(
        f"ALTER TABLE {table} ADD CONSTRAINT goes_with_its_run "
        f"FOREIGN KEY ({column}) REFERENCES runs_run (run_id) ON DELETE CASCADE",
        f"ALTER TABLE {table} DROP CONSTRAINT goes_with_its_run",
    )


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("runs", "0008_limit_cause"),
    ]

    operations = [
        migrations.CreateModel(
            name="InFlight",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id",
                        "attempt",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("run_id", models.UUIDField()),
                ("attempt", models.IntegerField()),
                ("at", models.DateTimeField(db_index=True)),
                ("steps", agentserver.db.fields.JsonField(help_text="By their number.")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ModelCall",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "thread_id",
                        "run_id",
                        "attempt",
                        "number",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("thread_id", models.UUIDField()),
                ("run_id", models.UUIDField()),
                ("attempt", models.IntegerField()),
                ("number", models.IntegerField()),
                (
                    "input_tokens",
                    models.BigIntegerField(help_text="Cached ones included.", null=True),
                ),
                (
                    "output_tokens",
                    models.BigIntegerField(help_text="Reasoning included.", null=True),
                ),
                ("cached_tokens", models.BigIntegerField(null=True)),
                ("reasoning_tokens", models.BigIntegerField(null=True)),
                (
                    "orphaned_at",
                    models.DateTimeField(
                        help_text="If it ended after its run had gone.", null=True
                    ),
                ),
                ("model", models.TextField()),
                ("provider", models.TextField()),
                ("cost_usd", models.DecimalField(decimal_places=12, max_digits=24, null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("orphaned_at__isnull", False)),
                        fields=["orphaned_at"],
                        name="call_orphaned",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="UsageTotal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("day", models.DateField(help_text="In UTC, when the calls ended.")),
                ("key", models.UUIDField(help_text="Stands for the six columns that follow.")),
                ("user_id", models.TextField()),
                ("fairness_group", models.TextField()),
                ("assistant_id", models.UUIDField()),
                ("graph_id", models.TextField()),
                ("model", models.TextField()),
                ("provider", models.TextField()),
                ("calls", models.BigIntegerField()),
                (
                    "unpriced_calls",
                    models.BigIntegerField(help_text="Those that `cost_usd` leaves out."),
                ),
                (
                    "unmeasured_calls",
                    models.BigIntegerField(help_text="The unpriced that reported no tokens."),
                ),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cached_tokens", models.BigIntegerField()),
                ("reasoning_tokens", models.BigIntegerField()),
                ("cost_usd", models.DecimalField(decimal_places=12, max_digits=24)),
            ],
            options={
                "default_permissions": ("view",),
                "indexes": [models.Index(fields=["fairness_group", "day"], name="total_of_group")],
                "constraints": [
                    models.UniqueConstraint(fields=("day", "key"), name="one_total_per_day")
                ],
            },
        ),
        migrations.CreateModel(
            name="Failure",
            fields=[
                ("run_id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_index=True)),
                ("thread_id", models.UUIDField()),
                ("assistant_id", models.UUIDField()),
                ("graph_id", models.TextField()),
                ("cron_id", models.UUIDField(null=True)),
                ("kind", models.TextField(help_text="The exception's class.")),
                (
                    "node",
                    models.TextField(help_text="As in outer/inner. Empty if it was in no node."),
                ),
                ("message", agentserver.db.fields.JsonTextField()),
                (
                    "traceback",
                    agentserver.db.fields.JsonTextField(
                        help_text="See runs.steps.tracebacks.", null=True
                    ),
                ),
                (
                    "kept_with",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        help_text="Empty if the run was stateless.",
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="runs.run",
                    ),
                ),
            ],
            options={
                "default_permissions": ("view",),
                "indexes": [models.Index(fields=["kept_with"], name="failure_of_run")],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id",
                        "attempt",
                        "number",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "first_token_at",
                    models.DateTimeField(help_text="Of a model call that streamed.", null=True),
                ),
                ("attempt", models.IntegerField()),
                (
                    "number",
                    models.IntegerField(help_text="From 1 in each attempt, in order of start."),
                ),
                (
                    "parent",
                    models.IntegerField(
                        help_text="The number of the step that it is in.", null=True
                    ),
                ),
                (
                    "kind",
                    models.TextField(
                        choices=[("node", "Node"), ("model", "Model"), ("tool", "Tool")]
                    ),
                ),
                ("name", models.TextField()),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("running", "Running"),
                            ("success", "Success"),
                            ("error", "Error"),
                            ("interrupted", "Interrupted"),
                        ]
                    ),
                ),
                ("error", agentserver.db.fields.JsonTextField(null=True)),
                ("tool_call_id", models.TextField(null=True)),
                ("namespace", models.TextField(null=True)),
                ("checkpoint_id", models.TextField(null=True)),
                ("task_id", models.TextField(null=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="runs.run",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("number", 1)), fields=["started_at"], name="step_first"
                    )
                ],
            },
        ),
        cascade("run_steps_step", "run_id"),
        cascade("run_steps_failure", "kept_with_id"),
    ]
