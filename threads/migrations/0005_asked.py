from django.db import migrations

import agentserver.db.fields


class Migration(migrations.Migration):
    dependencies = [("threads", "0004_waiting_index")]

    operations = [
        migrations.AddField(
            model_name="thread", name="asked", field=agentserver.db.fields.JsonField(null=True)
        )
    ]
