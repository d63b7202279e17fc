from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("threads", "0007_lane_indexes")]

    operations = [
        migrations.AddField("thread", "history_due_at", models.DateTimeField(null=True)),
        migrations.AddField("valuepage", "digest", models.TextField(null=True)),
    ]
