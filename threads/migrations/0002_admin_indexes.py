from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("threads", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="thread",
            name="waiting_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                condition=models.Q(("status", "interrupted"), ("waiting_since__isnull", False)),
                fields=["waiting_since"],
                name="thread_waiting",
            ),
        ),
    ]
