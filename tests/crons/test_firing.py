"""Real schedulers. Tests make a yearly cron due by moving its due time back."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from tests.harness import Deployment, eventually

FAR_OFF = f"0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"


@pytest.fixture(scope="module")
def deployment():
    with Deployment() as deployment:
        api, deployment.scheduler = deployment.start_api(wait=False), deployment.start_scheduler()
        api.wait_until_ready()
        yield deployment


@pytest.fixture
def url(deployment):
    return deployment.url


@pytest.fixture
def make(client):
    def create(thread_id=None, **options):
        thread_id = thread_id or client.threads.create()["thread_id"]
        return client.crons.create_for_thread(thread_id, "echo", schedule=FAR_OFF, **options)

    return create


@pytest.fixture
def make_due(deployment):
    def move(*crons, ago=timedelta()):
        query = "UPDATE crons_cron SET next_run_date = now() - %s WHERE cron_id = ANY(%s::uuid[])"
        deployment.sql(query, [ago, [cron["cron_id"] for cron in crons]])

    return move


@pytest.fixture
def advanced(http):
    """Waits until a cron is no longer due, and reads it."""

    def read(cron):
        found = http.get(f"/runs/crons/{cron['cron_id']}").json()
        return found["next_run_date"] in (None, cron["next_run_date"]) and found

    return lambda cron: eventually(lambda: read(cron))


def runs_of(client, cron):
    return client.runs.list(cron["thread_id"])


def test_after_downtime_it_fires_once(client, make, make_due, advanced):
    cron = make()
    make_due(cron, ago=timedelta(days=2000))
    assert [advanced(cron)["last_run_id"]] == [run["run_id"] for run in runs_of(client, cron)]


def test_time_missed_before_a_past_end_time_is_dropped(
    deployment, client, make, make_due, advanced
):
    cron = make(end_time=datetime.now(UTC) - timedelta(hours=1))
    assert cron["next_run_date"] is None
    make_due(cron, ago=timedelta(hours=2))
    assert advanced(cron)["last_fired_at"] is None
    assert runs_of(client, cron) == []
    assert client.crons.update(cron["cron_id"], end_time=None)["next_run_date"]


def test_enabling_does_not_make_up_for_missed_times(client, make, make_due):
    cron = make(enabled=False)
    make_due(cron)
    enabled = client.crons.update(cron["cron_id"], enabled=True)
    assert (enabled["next_run_date"], enabled["last_fired_at"]) == (cron["next_run_date"], None)


def test_a_disabled_cron_is_never_next_due_in_the_past(http, make, make_due):
    cron = make(enabled=False)
    make_due(cron)
    assert http.get(f"/runs/crons/{cron['cron_id']}").json() == cron


def test_broken_cron_keeps_its_error_and_holds_up_no_other(
    deployment, client, make, make_due, advanced
):
    rejected, corrupt, sound = make(multitask_strategy="reject"), make(), make()
    blocker = client.runs.create(rejected["thread_id"], "echo")
    deployment.sql("UPDATE crons_cron SET payload = '7' WHERE cron_id = %s", [corrupt["cron_id"]])
    make_due(rejected, corrupt, sound)
    assert advanced(sound)["last_error"] is None
    assert "multitask_strategy is reject" in advanced(rejected)["last_error"]
    query = "DELETE FROM crons_cron WHERE last_error LIKE 'TypeError%' RETURNING cron_id::text"
    assert deployment.sql(query) == [(corrupt["cron_id"],)]

    client.runs.cancel(rejected["thread_id"], blocker["run_id"])
    make_due(rejected)
    assert advanced(rejected)["last_error"] is None


def test_locked_thread_delays_only_its_own_cron(deployment, client, make, make_due, advanced):
    held, free = make(), make()
    with psycopg.connect(deployment.database_uri) as holder:
        query = "SELECT 1 FROM threads_thread WHERE thread_id = %s FOR NO KEY UPDATE"
        holder.execute(query, [held["thread_id"]])
        make_due(held, free)
        assert advanced(free)["last_run_id"]
        assert runs_of(client, held) == []
    assert advanced(held)["last_run_id"]


def test_scheduler_killed_on_a_tick_gives_one_run(deployment, client, make, make_due, advanced):
    cron = make()
    with psycopg.connect(deployment.database_uri) as holder:
        # This lets the scheduler lock the cron and insert the run, but not advance the schedule.
        deployment.sql(
            """
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
            CREATE TRIGGER stall BEFORE UPDATE OF last_run_id ON crons_cron
                FOR EACH ROW EXECUTE FUNCTION stall()
            """
        )
        holder.execute("SELECT pg_advisory_xact_lock(7)")
        make_due(cron)
        stalled = """
            SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory'
                AND datname = current_database() AND query LIKE 'UPDATE "crons_cron" %'
        """
        eventually(lambda: deployment.sql(stalled))
        deployment.scheduler.kill()
    deployment.sql("DROP FUNCTION stall CASCADE")
    assert runs_of(client, cron) == []
    deployment.scheduler = deployment.start_scheduler()
    assert [advanced(cron)["last_run_id"]] == [run["run_id"] for run in runs_of(client, cron)]


def test_two_schedulers_start_one_run_for_each_due_time(deployment, client, make, make_due):
    second = deployment.start_scheduler(wait=False)
    shared = client.threads.create()["thread_id"]
    crons = [make(shared) for _ in range(30)]
    crons += [client.crons.create("echo", schedule=FAR_OFF) for _ in range(30)]
    second.wait_until_ready()
    for _ in range(3):
        make_due(*crons)
        due = "SELECT 1 FROM crons_cron WHERE enabled AND next_run_date <= now()"
        eventually(lambda due=due: not deployment.sql(due))
    counts = dict(deployment.sql("SELECT metadata->>'cron_id', count(*) FROM runs_run GROUP BY 1"))
    assert {counts[cron["cron_id"]] for cron in crons} == {3}


def test_a_time_zone_that_cannot_be_loaded_only_puts_the_firing_off(
    deployment, client, http, make, make_due
):
    cron = make(timezone="Europe/Berlin")
    move = "UPDATE crons_cron SET timezone = %s WHERE cron_id = %s"

    def read():
        return http.get(f"/runs/crons/{cron['cron_id']}").json()

    deployment.sql(move, ["Europe/Atlantis", cron["cron_id"]])
    make_due(cron)
    assert "Atlantis" in eventually(lambda: read()["last_error"])
    retry = datetime.fromisoformat(read()["next_run_date"])
    assert retry <= datetime.now(UTC) + timedelta(minutes=1)
    assert client.crons.update(cron["cron_id"], enabled=False)["enabled"] is False

    deployment.sql(move, ["Europe/Berlin", cron["cron_id"]])
    client.crons.update(cron["cron_id"], enabled=True)
    make_due(cron)
    eventually(lambda: read()["last_run_id"])
    assert (len(runs_of(client, cron)), read()["last_error"]) == (1, None)


def test_an_ambiguous_schedule_is_refused_but_a_stored_one_goes_on(
    deployment, client, http, make, make_due
):
    cron, ambiguous = make(), "0 0 1 1 1 1"
    path = f"/runs/crons/{cron['cron_id']}"
    created = http.post("/runs/crons", json={"assistant_id": "echo", "schedule": ambiguous})
    for refused in (created, http.patch(path, json={"schedule": ambiguous})):
        assert (refused.status_code, "ambiguous" in refused.text) == (422, True)

    store = "UPDATE crons_cron SET schedule = %s WHERE cron_id = %s"
    deployment.sql(store, [ambiguous, cron["cron_id"]])
    assert http.patch(path, json={"schedule": ambiguous, "timezone": "Asia/Tokyo"}).is_success
    make_due(cron)
    eventually(lambda: runs_of(client, cron))
    assert http.get(path).json()["next_run_date"]
