import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agentserver.core.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("assistants", "0002_registry_tools"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Tool",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(unique=True)),
            ],
            options={
                "permissions": [
                    ("edit_tool", "Can add and edit a tool"),
                    ("approve_for_playground", "Can review a tool for the playground"),
                    ("approve_for_production", "Can review a tool for production"),
                    ("attach_tool", "Can attach a tool to an assistant, and detach it"),
                ],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.IntegerField()),
                ("description", models.TextField()),
                ("schema", agentserver.core.fields.JsonField()),
                ("kind", models.TextField(choices=[("custom", "Custom"), ("builtin", "Built-in")])),
                ("scopes", agentserver.core.fields.JsonField(default=list)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "editor",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "tool",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="revisions",
                        to="tools.tool",
                    ),
                ),
            ],
            options={
                "verbose_name": "tool revision",
                "ordering": ["number"],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "stage",
                    models.TextField(
                        choices=[("playground", "Playground"), ("production", "Production")]
                    ),
                ),
                (
                    "verdict",
                    models.TextField(
                        choices=[
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("withdrawn", "Withdrawn"),
                        ]
                    ),
                ),
                ("reviewer", models.TextField()),
                ("note", models.TextField(default="")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "revision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="tools.revision",
                    ),
                ),
                (
                    "tool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="reviews",
                        to="tools.tool",
                    ),
                ),
            ],
            options={
                "verbose_name": "tool review",
                "ordering": ["id"],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "stage",
                    models.TextField(
                        choices=[("playground", "Playground"), ("production", "Production")]
                    ),
                ),
                (
                    "assistant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="assistants.assistant",
                    ),
                ),
                (
                    "tool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attachments",
                        to="tools.tool",
                    ),
                ),
            ],
            options={
                "verbose_name": "tool attachment",
                "default_permissions": ("view",),
            },
        ),
        migrations.AddConstraint(
            model_name="revision",
            constraint=models.UniqueConstraint(
                fields=("tool", "number"), name="one_row_per_revision"
            ),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=models.UniqueConstraint(
                fields=("assistant", "stage", "tool"), name="attached_once"
            ),
        ),
    ]
