"""Adds the second format of checkpoints. No statement here reads or rewrites a table."""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.operations import AddConstraintNotValid
from django.db import migrations, models
from django.db.models import Q

import threads.checkpoints.models

# A 0.1.0 process that deletes a thread knows nothing of its shared items.
DELETE_WITH_THE_THREAD = """
    CREATE FUNCTION checkpoints_delete_shared_items() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE thread text;
    BEGIN
        FOR thread IN SELECT DISTINCT thread_id FROM gone LOOP
            IF NOT EXISTS (SELECT FROM checkpoints_checkpoint WHERE thread_id = thread)
                AND NOT EXISTS (SELECT FROM checkpoints_write WHERE thread_id = thread)
            THEN
                DELETE FROM checkpoints_shareditem WHERE thread_id = thread;
            END IF;
        END LOOP;
        RETURN NULL;
    END $$;
    CREATE TRIGGER delete_shared_items AFTER DELETE ON checkpoints_checkpoint
    REFERENCING OLD TABLE AS gone
    FOR EACH STATEMENT EXECUTE FUNCTION checkpoints_delete_shared_items();
"""


def refs(help_text: str) -> models.Field:
    return ArrayField(models.BigIntegerField(), help_text=help_text, null=True, size=None)


class Migration(migrations.Migration):
    dependencies = [("checkpoints", "0002_pendingdeletion")]

    operations = [
        migrations.CreateModel(
            name="SharedItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread_id", models.TextField(db_collation="C")),
                ("number", models.BigIntegerField()),
                ("refs", refs("The members of a group.")),
                ("data", models.BinaryField()),
                (
                    "digest",
                    models.TextField(
                        help_text="For a large piece, what finds it by its content.", null=True
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("thread_id", "number"), name="shared_item_key")
                ],
                "indexes": [
                    models.Index(
                        condition=Q(digest__isnull=False),
                        fields=["thread_id", "digest"],
                        name="shared_item_digest",
                    )
                ],
            },
        ),
        migrations.AddField(
            "checkpoint", "refs", refs("The shared items that the body refers to.")
        ),
        migrations.AddField(
            "checkpoint", "inherited_refs", refs("The shared items that this history refers to.")
        ),
        migrations.AlterField(
            "checkpoint",
            "items",
            threads.checkpoints.models.NumberSetField(
                help_text="In the first format, the items that it refers to.", null=True
            ),
        ),
        AddConstraintNotValid(
            "checkpoint",
            models.CheckConstraint(
                condition=Q(items__isnull=False, refs__isnull=True)
                | Q(items__isnull=True, refs__isnull=False),
                name="checkpoint_has_one_format",
            ),
        ),
        migrations.RunSQL(
            [DELETE_WITH_THE_THREAD], "DROP FUNCTION checkpoints_delete_shared_items CASCADE"
        ),
    ]
