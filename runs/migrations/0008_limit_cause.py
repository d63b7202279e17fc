from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0007_losses"),
    ]

    operations = [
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
                    ("limit", "Limit reached"),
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
                    ("limit", "Limit reached"),
                ]
            ),
        ),
    ]
