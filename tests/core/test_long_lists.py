"""A long list is made as its client reads it, and never passes for whole when it is not."""

import asyncio

import pytest

from agentserver.api.longlists import Part, long_list


async def parts(log, fails_at=None):
    task = asyncio.current_task()
    try:
        for number in range(3):
            if number == fails_at:
                raise ValueError
            log.append(number)
            yield Part([number], is_last=number == 2)
    finally:
        log.append("closed" if asyncio.current_task() is task else "closed in another task")


def test_no_part_is_made_before_it_is_wanted_and_a_hang_up_closes_the_source():
    async def hang_up(log):
        chunks = (await long_list(parts(log))).chunks
        assert await anext(chunks) == b"[0\n"
        await chunks.aclose()
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(hang_up(log := []))
    assert log == [0, "closed"]


def test_a_failure_raises_before_the_answer_or_in_place_of_its_end():
    async def read(fails_at, received):
        async for chunk in (await long_list(parts([], fails_at))).chunks:
            received.append(chunk)

    for fails_at, expected in ((0, []), (2, [b"[0\n", b",1\n"])):
        with pytest.raises(ValueError):
            asyncio.run(read(fails_at, received := []))
        assert received == expected
