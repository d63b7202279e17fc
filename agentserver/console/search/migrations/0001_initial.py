import django.contrib.postgres.indexes
import django.contrib.postgres.search
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("store", "0001_initial"),
        ("threads", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Progress",
            fields=[
                ("table", models.TextField(primary_key=True, serialize=False)),
                (
                    "complete_until",
                    models.DateTimeField(help_text="Every earlier change is indexed.", null=True),
                ),
                (
                    "with_state",
                    models.BooleanField(help_text="Whether it may hold the words of graph state."),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ItemPassage",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "subject_id",
                        "digest",
                        "number",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "digest",
                    models.BigIntegerField(
                        help_text="Of the part's text. It is 0 where there is none."
                    ),
                ),
                ("number", models.IntegerField()),
                ("words", django.contrib.postgres.search.SearchVectorField(null=True)),
                (
                    "version",
                    models.DateTimeField(help_text="The subject's `updated_at`.", null=True),
                ),
                (
                    "subject",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="store.storeitem",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["words"], gin_pending_list_limit=64, name="itempassage_words"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ThreadPassage",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "subject_id",
                        "digest",
                        "number",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "digest",
                    models.BigIntegerField(
                        help_text="Of the part's text. It is 0 where there is none."
                    ),
                ),
                ("number", models.IntegerField()),
                ("words", django.contrib.postgres.search.SearchVectorField(null=True)),
                (
                    "version",
                    models.DateTimeField(help_text="The subject's `updated_at`.", null=True),
                ),
                (
                    "subject",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="threads.thread",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["words"], gin_pending_list_limit=64, name="threadpassage_words"
                    )
                ],
            },
        ),
        # Django cannot declare these. With them, no code that deletes need know of the index.
        migrations.RunSQL(
            """ALTER TABLE console_search_itempassage
                   ADD FOREIGN KEY (subject_id) REFERENCES store_item ON DELETE CASCADE;
               ALTER TABLE console_search_threadpassage
                   ADD FOREIGN KEY (subject_id) REFERENCES threads_thread ON DELETE CASCADE""",
            migrations.RunSQL.noop,
        ),
    ]
