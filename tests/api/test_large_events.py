"""Redis holds what a thread's large events have in common once, and clients notice nothing."""

import secrets
from contextlib import closing
from itertools import islice

from tests.api.support import events, script
from tests.harness import eventually

MB = 1_000_000


def turn(client, thread_id, **given):
    return list(client.runs.stream(thread_id, "script", input=given))


def replay(client, thread_id, live, after="-1"):
    return list(client.runs.join_stream(thread_id, live[0].data["run_id"], last_event_id=after))


def key(thread_id, suffix=""):
    return f"events:{{{thread_id}}}{suffix}"


def held(deployment, thread_id):
    keys = deployment.redis.keys(key(thread_id, "*"))
    return sum(deployment.redis.memory_usage(each, samples=0) or 0 for each in keys)


def test_turns_and_edits_share_one_copy_and_each_replays_whole(deployment, client, thread_id):
    kept = secrets.token_hex(MB)
    turns = [turn(client, thread_id, kept=kept)]
    # `text` comes before `kept`, so each turn moves all the rest.
    turns += [turn(client, thread_id, text="é" * n) for n in range(1, 5)]
    client.threads.update_state(thread_id, {"text": "edited"})

    assert held(deployment, thread_id) < 1.4 * len(kept)
    for count, live in enumerate(turns, 1):
        assert events(live) == ["metadata", "values", "values"]
        assert (live[-1].data["kept"], live[-1].data["log"]) == (kept, ["done"] * count)
        assert replay(client, thread_id, live) == live
    assert replay(client, thread_id, turns[-1], turns[-1][1].id) == turns[-1][2:]
    edits = client.threads.join_stream(thread_id, stream_mode="state_update", last_event_id="-")
    with closing(edits):
        assert next(edits).data["state"]["values"]["kept"] == kept


def test_large_and_small_events_keep_their_order(client, thread_id):
    steps = script(*[{"emit": 2, "size": 300_000}, {"emit": 20}] * 10)
    _, *parts = client.runs.stream(thread_id, "script", input=steps, stream_mode="custom")
    assert [part.data["n"] for part in parts] == list(range(220))
    assert [len(part.data["pad"]) for part in parts] == ([300_000] * 2 + [0] * 20) * 10


def test_a_lost_piece_is_a_gap_and_the_next_event_brings_it_back(deployment, client, thread_id):
    first = turn(client, thread_id, kept=secrets.token_hex(100_000))
    deployment.redis.delete(key(thread_id, ":pieces"))
    assert events(replay(client, thread_id, first)) == ["metadata", "gap"]
    assert turn(client, thread_id, text="again")[-1].data["kept"] == first[-1].data["kept"]


def test_a_rollback_takes_its_own_pieces_and_no_others(deployment, client, thread_id, gate):
    first = turn(client, thread_id, kept=secrets.token_hex(100_000))
    pieces = deployment.redis.hgetall(key(thread_id, ":pieces"))
    given = {**script({"gate": gate}), "text": secrets.token_hex(100_000)}
    with closing(client.runs.stream(thread_id, "script", input=given)) as parts:
        metadata, _ = islice(parts, 2)
    client.runs.cancel(thread_id, metadata.data["run_id"], action="rollback", wait=True)

    eventually(lambda: deployment.redis.hgetall(key(thread_id, ":pieces")) == pieces)
    assert replay(client, thread_id, first) == first


def test_pieces_expire_and_are_deleted_with_the_log(deployment, client, thread_id):
    turn(client, thread_id, kept=secrets.token_hex(100_000))
    keys = deployment.redis.keys(key(thread_id, "*"))
    eventually(lambda: all(0 < deployment.redis.ttl(each) <= 120 for each in keys))
    client.threads.delete(thread_id)
    eventually(lambda: not deployment.redis.exists(*keys))


def test_a_reader_from_the_first_release_gets_whole_events_or_a_gap(deployment, client, thread_id):
    def bodies():
        return [fields[b"b"] for _, fields in deployment.redis.xrange(key(thread_id))]

    kept = secrets.token_hex(100_000)
    turn(client, thread_id, kept=kept)
    assert bodies().count(b'gap\n{"reason":"expired"}') == 2

    with deployment.redis.pubsub() as old_process:
        old_process.subscribe(key("none"))
        assert old_process.get_message(timeout=30)
        live = turn(client, thread_id, text="again")
    assert b"".join(bodies()).count(kept.encode()) == 2
    assert replay(client, thread_id, live) == live
