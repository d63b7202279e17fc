from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [
        ("feedback", "0001_initial"),
    ]

    operations = [
        AddIndexConcurrently(
            model_name="feedback",
            index=models.Index(fields=["key", "created_at"], name="feedback_of_key"),
        ),
    ]
