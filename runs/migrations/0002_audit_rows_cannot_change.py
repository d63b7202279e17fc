from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("runs", "0001_initial")]

    operations = [
        migrations.RunSQL(
            [
                """
                CREATE FUNCTION runs_refuse_audit_update() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN RAISE EXCEPTION 'audit rows cannot be changed'; END $$
                """,
                """
                CREATE TRIGGER append_only BEFORE UPDATE ON runs_transition
                FOR EACH ROW EXECUTE FUNCTION runs_refuse_audit_update()
                """,
            ],
            "DROP FUNCTION runs_refuse_audit_update CASCADE",
        )
    ]
