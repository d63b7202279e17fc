from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0006_lane_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="lease",
            name="loss",
            field=models.JSONField(
                help_text="A runs.losses.Loss, once it has been lost.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="lapses",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="workerprocess",
            name="pid",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="workerprocess",
            name="vouched_until",
            field=models.DateTimeField(help_text="Its supervisor knows it is alive.", null=True),
        ),
    ]
