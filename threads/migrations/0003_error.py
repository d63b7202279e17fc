from django.db import migrations

import agentserver.core.fields


class Migration(migrations.Migration):
    dependencies = [("threads", "0002_admin_indexes")]

    operations = [
        migrations.AddField(
            model_name="thread", name="error", field=agentserver.core.fields.JsonField(null=True)
        )
    ]
