import threading
from queue import SimpleQueue

from agentserver.core.pool import Pool
from tests.harness import eventually


def test_jobs_past_the_limit_wait_and_keep_their_order():
    pool, release, done = Pool(1, "test"), threading.Event(), SimpleQueue()
    assert pool.put(release.wait)
    assert not any(pool.put(lambda number=number: done.put(number)) for number in range(20))
    assert (pool.threads, pool.busy) == (1, 1)
    release.set()
    assert [done.get(timeout=60) for _ in range(20)] == list(range(20))


def test_one_job_at_a_time_stays_on_one_thread():
    pool, together, threads = Pool(3, "test"), threading.Barrier(3), []
    for _ in range(3):
        pool.put(together.wait)
    for _ in range(6):
        eventually(lambda: pool.busy == 0)
        pool.put(lambda: threads.append(threading.get_ident()))
    eventually(lambda: len(threads) == 6)
    assert (pool.threads, len(set(threads))) == (3, 1)


def test_it_makes_do_when_the_system_allows_no_more_threads(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    pool, release, done = Pool(5, "test"), threading.Event(), threading.Event()
    pool.put(release.wait)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert not pool.put(done.set)
    release.set()
    assert done.wait(60)
