from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("console", "0003_receipts"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="staffaction",
            options={
                "default_permissions": ("view",),
                "permissions": [
                    ("answer_interrupt", "Can answer an interrupt"),
                    ("cancel_run", "Can cancel a run"),
                    ("retry_run", "Can retry a run"),
                    ("rollback_run", "Can roll back a run"),
                    ("review_run", "Can mark an interrupted run as reviewed"),
                    ("switch_version", "Can switch an assistant's version"),
                    ("pause_cron", "Can pause and resume a cron"),
                    ("pause_queue", "Can pause and resume a graph or a group"),
                    ("fire_cron", "Can fire a cron"),
                    ("redeliver_webhook", "Can redeliver a webhook"),
                    ("export_user", "Can export all data of a user"),
                    ("erase_user", "Can erase all data of a user"),
                ],
            },
        ),
    ]
