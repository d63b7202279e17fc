import asyncio
from uuid import uuid4

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from threads.checkpoints.api import Fence, for_run
from threads.checkpoints.saver import Saver


def failures(make_saver, **options):
    @checkpointer_test(name="built-in")
    async def registered():
        yield make_saver()

    results = asyncio.run(validate(registered, **options)).results
    return {name: result.failures for name, result in results.items() if not result.passed}


def test_the_saver_has_every_capability_and_passes():
    assert failures(Saver) == {}


@pytest.mark.parametrize("capability", ["put", "put_writes", "get_tuple", "list", "prune"])
def test_a_runs_saver_passes(capability):
    failed = failures(lambda: for_run(Fence(uuid4(), "SELECT 1", {})), capabilities={capability})
    assert capability not in failed
