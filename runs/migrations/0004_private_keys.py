from django.db import migrations

import agentserver.db.fields


class Migration(migrations.Migration):
    dependencies = [("runs", "0003_admin_indexes")]

    operations = [
        migrations.AddField(
            model_name="run",
            name="private_keys",
            field=agentserver.db.fields.JsonField(null=True),
        )
    ]
