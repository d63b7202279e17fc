from django.db import migrations, models

import agentserver.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("threads", "0005_asked"),
    ]

    operations = [
        migrations.AddField(
            model_name="thread",
            name="next_depth",
            field=models.SmallIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="next_graph",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="next_group",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="next_priority",
            field=models.SmallIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="next_suspect",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="priority_settings",
            field=agentserver.db.fields.JsonField(null=True),
        ),
    ]
