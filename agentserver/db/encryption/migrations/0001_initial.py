from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="DataKey",
            fields=[
                (
                    "id",
                    models.TextField(
                        help_text="What a sealed value names it by, in hex.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("context", models.TextField(unique=True)),
                ("wrapped", models.BinaryField()),
            ],
        ),
    ]
