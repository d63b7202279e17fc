"""`langgraph_sdk.cache` in process, on a real Redis."""

import asyncio
from datetime import date, timedelta
from uuid import uuid4

import pytest
from django.core.cache import cache
from django_redis import get_redis_connection
from langgraph_sdk.cache import SWRResult, cache_get, cache_set, swr
from pydantic import BaseModel

from agentserver.runtime import sdk_cache
from tests.harness import eventually

pytestmark = pytest.mark.anyio

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
AGES = {"fresh_for": MINUTE, "max_age": 3 * MINUTE}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def key():
    return uuid4().hex


class Loader:
    """Gives the number of the call, once `open` is set."""

    def __init__(self):
        self.calls, self.entered, self.open = 0, asyncio.Event(), asyncio.Event()
        self.open.set()

    async def __call__(self):
        self.calls = call = self.calls + 1
        self.entered.set()
        await self.open.wait()
        return call

    def hold(self):
        self.entered.clear()
        self.open.clear()


@pytest.fixture
def loader():
    return Loader()


def age(key, by):
    redis, name = get_redis_connection(), sdk_cache._redis_key("swr", key)
    redis.pexpire(name, timedelta(milliseconds=redis.pttl(name)) - by)


async def read(key, loader, **options):
    result = await swr(key, loader, **AGES | options)
    assert isinstance(result, SWRResult)
    return result.value, result.status


async def refreshes():
    await asyncio.gather(*sdk_cache._loads.values(), return_exceptions=True)


async def waiting_for_a_load(call):
    """Starts the call, and gives its task once it has read the cache and waits for a loader."""
    task = asyncio.create_task(call)

    def innermost():
        inner = task.get_coro()
        while hasattr(inner, "cr_code") and inner.cr_code.co_name != "load_shared":
            inner = inner.cr_await
        return hasattr(inner, "cr_code")

    await asyncio.to_thread(eventually, innermost)
    return task


@pytest.mark.parametrize("value", [None, 0, False, "", '{"a": 1}', "a\0", [1.5, {"b": None}]])
async def test_a_json_value_comes_back(key, value):
    assert await cache_get(key) is None
    await cache_set(key, "older")
    await cache_set(key, value)
    assert repr(await cache_get(key)) == repr(value)


@pytest.mark.parametrize("value", [{1}, b"x", {1: 2}, object()])
async def test_other_values_are_refused(key, value):
    with pytest.raises(TypeError):
        await cache_set(key, value)


@pytest.mark.parametrize(
    ("ttl", "kept"),
    [(None, DAY), (0 * DAY, DAY), (9 * DAY, DAY), (MINUTE, MINUTE)],
)
async def test_a_ttl_is_at_most_and_by_default_a_day(key, ttl, kept):
    await cache_set(key, 1, ttl=ttl)
    left = get_redis_connection().ttl(sdk_cache._redis_key("value", key))
    assert left == pytest.approx(kept.total_seconds(), abs=20)


async def test_a_value_expires(key):
    await cache_set(key, 1, ttl=timedelta(microseconds=1))
    await asyncio.sleep(0.01)
    assert await cache_get(key) is None


async def test_a_ttl_that_has_passed_removes_the_entry(key):
    await cache_set(key, "valid")
    await cache_set(key, "expired", ttl=-MINUTE)
    assert await cache_get(key) is None


async def test_keys_are_apart_from_the_servers_and_from_those_of_swr(key, loader):
    cache.set(key, "the server's")
    assert await cache_get(key) is None
    await cache_set(key, "the app's")
    assert await read(key, loader) == (1, "miss")
    assert (cache.get(key), await cache_get(key)) == ("the server's", "the app's")


async def test_a_slow_redis_does_not_block_the_loop(key):
    get_redis_connection().client_pause(300)
    writing = asyncio.create_task(cache_set(key, 1))
    await asyncio.sleep(0.01)
    assert not writing.done()
    await writing


async def test_an_entry_is_fresh_then_stale_then_expired(key, loader):
    assert await read(key, loader) == (1, "miss")
    assert await read(key, loader) == (1, "fresh")
    age(key, 2 * MINUTE)
    loader.hold()
    assert [await read(key, loader) for _ in range(3)] == [(1, "stale")] * 3
    loader.open.set()
    await refreshes()
    assert await read(key, loader) == (2, "fresh")
    age(key, 4 * MINUTE)
    assert await read(key, loader) == (3, "expired")
    assert await read(key, loader) == (3, "fresh")


async def test_by_default_every_hit_is_stale(key, loader):
    assert [(await swr(key, loader)).status for _ in range(2)] == ["miss", "stale"]
    await refreshes()
    assert loader.calls == 2


async def test_callers_share_a_load_and_outlive_the_one_that_started_it(key, loader):
    loader.hold()
    first, *others = [await waiting_for_a_load(read(key, loader)) for _ in range(4)]
    await loader.entered.wait()
    assert loader.calls == 1
    loader.hold()
    first.cancel()
    await loader.entered.wait()
    loader.open.set()
    assert await asyncio.gather(*others) == [(2, "miss")] * 3


async def test_a_failed_load_is_raised_and_a_failed_refresh_is_logged(key, loader, caplog):
    async def broken():
        raise KeyError("the directory is down")

    with pytest.raises(KeyError):
        await read(key, broken)
    assert await read(key, loader) == (1, "miss")
    age(key, 2 * MINUTE)
    for _ in range(2):
        assert await read(key, broken) == (1, "stale")
        await refreshes()
    assert caplog.text.count("KeyError: 'the directory is down'") == 2


async def test_mutate_sets_or_reloads_and_an_older_refresh_does_not_undo_it(key, loader):
    await read(key, loader)
    age(key, 2 * MINUTE)
    loader.hold()
    result = await swr(key, loader, **AGES)
    await loader.entered.wait()
    assert await result.mutate(None) is result.value is None
    loader.open.set()
    await refreshes()
    assert await read(key, loader) == (None, "fresh")
    assert await result.mutate() == result.value == 3
    assert await read(key, loader) == (3, "fresh")


async def test_a_model_is_stored_as_json_and_comes_back(key):
    class Plan(BaseModel):
        ends: date

    async def load():
        return plan

    plan = Plan(ends=date(2030, 1, 2))
    assert await read(key, load, model=Plan) == (plan, "miss")
    assert await read(key, load, model=Plan) == (plan, "fresh")
    assert await read(key, load) == ({"ends": "2030-01-02"}, "fresh")


async def test_an_entry_that_the_model_no_longer_fits_is_loaded_again(key, loader):
    class Plan(BaseModel):
        seats: int

    async def load():
        return Plan(seats=3)

    await read(key, loader)
    assert await read(key, load, model=Plan) == (Plan(seats=3), "miss")
    assert await read(key, load, model=Plan) == (Plan(seats=3), "fresh")


@pytest.mark.parametrize(
    "bad", [{"fresh_for": -MINUTE}, {"fresh_for": DAY}, {"max_age": 0 * DAY}, {"max_age": 60}]
)
async def test_impossible_ages_are_refused_by_name(key, loader, bad):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(bad))} must"):
        await read(key, loader, **bad)
