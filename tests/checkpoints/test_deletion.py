from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from agentserver import db
from tests.checkpoints.graphs import heard, new_thread, rows_of, say, thread_of
from threads.checkpoints import api, deletion
from threads.checkpoints.tasks import delete_queued_checkpoints

DEFER = '{"enabled": true, "batchSize": 2, "batchSleepMs": 0}'
WORKER_ONLY = '{"enabledWorkerOnly": true}'
NOTHING = [0, 0, 0]


def deleted_thread():
    config = new_thread()
    say(config, "old" * 100)
    api.delete_threads([thread_of(config)])
    return config


def test_a_queue_removes_the_rows_batch_by_batch(sql, configure):
    configure(LS_CHECKPOINT_DELETE=DEFER)
    threads = [deleted_thread() for _ in range(5)]
    assert all(all(rows_of(sql, config)) for config in threads)
    delete_queued_checkpoints()
    assert [rows_of(sql, config) for config in threads] == [NOTHING] * 5


@pytest.mark.parametrize("afterwards", [WORKER_ONLY, "{}"])
def test_the_queue_drains_without_growing_once_deferral_is_off(sql, configure, afterwards):
    configure(LS_CHECKPOINT_DELETE=DEFER)
    queued = deleted_thread()
    configure(LS_CHECKPOINT_DELETE=afterwards)
    assert rows_of(sql, deleted_thread()) == NOTHING
    delete_queued_checkpoints()
    assert rows_of(sql, queued) == NOTHING


def test_a_thread_made_again_sees_nothing_old_and_loses_nothing_new(configure):
    configure(LS_CHECKPOINT_DELETE=DEFER)
    config = deleted_thread()
    with transaction.atomic(), ThreadPoolExecutor() as pool:
        api.start_afresh(thread_of(config))
        assert pool.submit(db.call, deletion.work_off, 100).result(60) == 0
    say(config, "new")
    delete_queued_checkpoints()
    assert heard(config) == ["new", "new"]
