from django.db import migrations

import agentserver.db.fields


class Migration(migrations.Migration):
    dependencies = [
        ("webhooks", "0003_search_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="reply",
            field=agentserver.db.fields.JsonTextField(
                help_text="How the body of a refusal began.", null=True
            ),
        ),
    ]
