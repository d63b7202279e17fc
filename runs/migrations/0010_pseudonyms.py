from django.db import migrations

REFUSE = "RAISE EXCEPTION 'audit rows cannot be changed';"
FUNCTION = """
    CREATE OR REPLACE FUNCTION runs_refuse_audit_update() RETURNS trigger LANGUAGE plpgsql AS $$
    {}
    $$
"""
UNLESS_ERASING = f"""
    DECLARE personal text[] := '{{user_id,actor,thread_id,assistant_id,subject,note}}';
    BEGIN
        IF current_setting('agentserver.erasing', true) = 'on'
            AND to_jsonb(NEW) - personal = to_jsonb(OLD) - personal
        THEN RETURN NEW; END IF;
        {REFUSE}
    END
"""


class Migration(migrations.Migration):
    dependencies = [("runs", "0009_search_indexes")]

    operations = [
        migrations.RunSQL(
            [FUNCTION.format(UNLESS_ERASING)], [FUNCTION.format(f"BEGIN {REFUSE} END")]
        )
    ]
