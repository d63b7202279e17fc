from django.db import migrations

import agentserver.core.fields


class Migration(migrations.Migration):
    dependencies = [("assistants", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="assistant",
            name="registry_tools",
            field=agentserver.core.fields.JsonField(default=list),
        ),
    ]
