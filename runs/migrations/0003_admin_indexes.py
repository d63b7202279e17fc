import django.contrib.postgres.indexes
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0002_audit_rows_cannot_change"),
        ("threads", "0002_admin_indexes"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status__in", ["error", "timeout", "interrupted"])),
                fields=["status", "created_at"],
                name="run_unsuccessful",
            ),
        ),
        migrations.AddIndex(
            model_name="transition",
            index=models.Index(
                condition=models.Q(
                    (
                        "status__in",
                        ["error", "timeout", "interrupted", "cancelling", "rollback", "deleted"],
                    )
                ),
                fields=["status", "at"],
                name="transition_unusual",
            ),
        ),
        migrations.AddIndex(
            model_name="transition",
            index=models.Index(
                condition=models.Q(
                    ("status__in", ["interrupted", "rollback", "timeout", "deleted"]),
                    ("cause__in", ["lost_lease", "shutdown"]),
                    _connector="OR",
                ),
                fields=["at"],
                name="stop_time",
            ),
        ),
        migrations.AddIndex(
            model_name="transition",
            index=models.Index(
                condition=models.Q(
                    ("status__in", ["interrupted", "rollback", "timeout", "deleted"]),
                    ("cause__in", ["lost_lease", "shutdown"]),
                    _connector="OR",
                ),
                fields=["cause", "at"],
                name="stop_cause",
            ),
        ),
        migrations.AddIndex(
            model_name="transition",
            index=models.Index(
                condition=models.Q(
                    ("status__in", ["interrupted", "rollback", "timeout", "deleted"]),
                    ("cause__in", ["lost_lease", "shutdown"]),
                    _connector="OR",
                ),
                fields=["assistant_id", "at"],
                name="stop_assistant",
            ),
        ),
        migrations.AddIndex(
            model_name="transition",
            index=django.contrib.postgres.indexes.HashIndex(
                condition=models.Q(
                    models.Q(
                        ("status__in", ["interrupted", "rollback", "timeout", "deleted"]),
                        ("cause__in", ["lost_lease", "shutdown"]),
                        _connector="OR",
                    ),
                    models.Q(("user_id", ""), _negated=True),
                ),
                fields=["user_id"],
                name="stop_user",
            ),
        ),
    ]
