from django.db import migrations

import agentserver.db.fields


class Migration(migrations.Migration):
    dependencies = [("threads", "0002_admin_indexes")]

    operations = [
        migrations.AddField(
            model_name="thread", name="error", field=agentserver.db.fields.JsonField(null=True)
        )
    ]
