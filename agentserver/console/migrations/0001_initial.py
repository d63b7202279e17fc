import django.db.models.functions.datetime
from django.db import migrations, models

import agentserver.core.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [("runs", "0002_audit_rows_cannot_change")]

    operations = [
        migrations.CreateModel(
            name="RunTally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("start", models.DateTimeField()),
                ("status", models.TextField()),
                ("runs", models.IntegerField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("start", "status"), name="one_tally_per_status")
                ],
            },
        ),
        migrations.CreateModel(
            name="StaffAction",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("staff", models.TextField()),
                ("action", models.TextField()),
                ("subject", models.TextField(help_text="What was acted on.")),
                ("thread_id", models.UUIDField(null=True)),
                ("run_id", models.UUIDField(null=True)),
                ("note", agentserver.core.fields.JsonTextField(default=str)),
            ],
            options={
                "permissions": [
                    ("answer_interrupt", "Can answer an interrupt"),
                    ("cancel_run", "Can cancel a run"),
                    ("retry_run", "Can retry a run"),
                    ("rollback_run", "Can roll back a run"),
                    ("review_run", "Can mark an interrupted run as reviewed"),
                    ("switch_version", "Can switch an assistant's version"),
                    ("pause_cron", "Can pause and resume a cron"),
                    ("fire_cron", "Can fire a cron"),
                    ("redeliver_webhook", "Can redeliver a webhook"),
                ],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["at"], name="staffaction_time"),
                    models.Index(fields=["run_id"], name="staffaction_of_run"),
                    models.Index(fields=["staff", "at"], name="staffaction_of_staff"),
                ],
            },
        ),
        migrations.RunSQL(
            """
            CREATE TRIGGER append_only BEFORE UPDATE ON console_staffaction
            FOR EACH ROW EXECUTE FUNCTION runs_refuse_audit_update()
            """,
            migrations.RunSQL.noop,
        ),
    ]
