"""Lets writes share items. It is apart from 0003 so that only one table is locked at a time."""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.operations import AddConstraintNotValid
from django.db import migrations, models
from django.db.models import Q


class Migration(migrations.Migration):
    dependencies = [("checkpoints", "0003_shared_items")]

    operations = [
        migrations.AddField(
            "write",
            "refs",
            ArrayField(
                models.BigIntegerField(),
                help_text="The shared items that the tree refers to.",
                null=True,
                size=None,
            ),
        ),
        migrations.AddField(
            "write",
            "tree",
            models.BinaryField(help_text="How shared items make the value.", null=True),
        ),
        migrations.AlterField(
            "write",
            "data",
            models.BinaryField(help_text="The value, unless it has a tree.", null=True),
        ),
        AddConstraintNotValid(
            "write",
            models.CheckConstraint(
                condition=Q(data__isnull=False) | Q(tree__isnull=False), name="write_has_a_value"
            ),
        ),
    ]
