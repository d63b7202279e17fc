from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("checkpoints", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="PendingDeletion",
            fields=[
                (
                    "thread_id",
                    models.TextField(db_collation="C", primary_key=True, serialize=False),
                ),
                ("queued_at", models.DateTimeField(auto_now_add=True, db_index=True)),
            ],
        ),
    ]
