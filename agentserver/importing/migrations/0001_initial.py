from django.db import migrations, models

KINDS = [
    ("assistant", "Assistant"),
    ("thread", "Thread"),
    ("cron", "Cron"),
    ("store item", "Item"),
]


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Imported",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "kind",
                        "row_id",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("kind", models.TextField(choices=KINDS)),
                ("row_id", models.UUIDField()),
                ("source", models.UUIDField(help_text="A digest of the source's address.")),
                (
                    "version",
                    models.UUIDField(help_text="A digest that changes when the source's row does."),
                ),
                (
                    "choices",
                    models.UUIDField(help_text="A digest of the options that shaped our row."),
                ),
                ("mark", models.UUIDField(help_text="A digest that changes when our row does.")),
                (
                    "updated_at",
                    models.DateTimeField(help_text="That of our row, as the import left it."),
                ),
                ("is_whole", models.BooleanField()),
                (
                    "seen_at",
                    models.DateTimeField(help_text="When the last import that met it began."),
                ),
            ],
            options={"default_permissions": ()},
        ),
    ]
