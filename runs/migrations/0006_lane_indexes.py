from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("runs", "0005_lanes")]

    operations = [
        migrations.AddField(
            model_name="lease", name="depth", field=models.SmallIntegerField(null=True)
        ),
        migrations.AddField(
            model_name="lease",
            name="claim_number",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="workerprocess",
            name="graphs",
            field=models.JSONField(
                help_text="Null from an earlier release, which takes any.", null=True
            ),
        ),
        AddIndexConcurrently(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "pending")),
                fields=["fairness_group"],
                name="run_backlog",
            ),
        ),
        AddIndexConcurrently(
            model_name="run",
            index=models.Index(
                condition=models.Q(("parent_run_id__isnull", False)),
                fields=["parent_run_id"],
                name="run_children",
            ),
        ),
    ]
