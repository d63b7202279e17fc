from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("console", "0002_pause_queue"),
    ]

    operations = [
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "digest",
                    models.TextField(
                        help_text="Of the form's address and fields.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("subject", models.TextField()),
                ("staff", models.TextField()),
                ("at", models.DateTimeField(db_index=True)),
                ("url", models.TextField(help_text="The page that showed the result.")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="staffaction",
            name="transition_id",
            field=models.BigIntegerField(null=True),
        ),
    ]
