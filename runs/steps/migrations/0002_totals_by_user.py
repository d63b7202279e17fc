from django.contrib.postgres.indexes import HashIndex
from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("run_steps", "0001_initial")]

    operations = [
        AddIndexConcurrently("usagetotal", HashIndex(fields=["user_id"], name="total_of_user"))
    ]
