import asyncio

import pytest

from nodescaler.providers.aws.pacing import PATIENCE, RETRY_AFTER, Batch, Cached, Pace
from nodescaler.providers.aws.region import PACES
from nodescaler.providers.protocol import ProviderError
from nodescaler.providers.shared_call import now

pytestmark = pytest.mark.looptime


def answering(value, after=0.0):
    async def load():
        await asyncio.sleep(after)
        if isinstance(value, Exception):
            raise value
        return value

    return load


async def test_fifty_groups_polled_twice_a_second_cost_one_describe_a_second_and_see_nothing_stale():
    calls = []

    async def describe(names):
        calls.append(started := now())
        await asyncio.sleep(0.2)
        return dict.fromkeys(names, started)

    async def poll(number):
        await asyncio.sleep(number / 100)
        while (asked := now()) < end:
            assert await batch.get(str(number)) >= asked
            await asyncio.sleep(0.5)

    batch, end = Batch(describe, Pace(*PACES["groups"]), asyncio.create_task), now() + 60
    await asyncio.gather(*map(poll, range(50)))
    assert 60 <= len(calls) <= 72


async def test_a_reader_that_gives_up_does_not_cancel_the_others():
    batch = Batch(lambda names: answering(dict.fromkeys(names, 1), after=5)(), Pace(1, 1), asyncio.create_task)
    impatient, patient = await asyncio.gather(
        asyncio.wait_for(batch.get("a"), 1), batch.get("b"), return_exceptions=True
    )
    assert (type(impatient), patient) == (TimeoutError, 1)


async def test_the_last_good_value_stands_in_while_aws_is_slow_or_failing():
    cached = Cached(100, asyncio.create_task)
    assert await cached.get(answering("first")) == await cached.get(answering("too soon")) == "first"
    await asyncio.sleep(100)
    assert await cached.get(answering(ProviderError("no"))) == "first"
    await asyncio.sleep(RETRY_AFTER)
    asked = now()
    assert await cached.get(answering("slow", after=20)) == "first"
    assert now() - asked == pytest.approx(PATIENCE)
    await asyncio.sleep(20)
    assert await cached.get(answering("too soon")) == "slow"
    assert await cached.get(answering("other"), key="another") == "other"


async def test_an_unreachable_service_delays_only_the_first_reader():
    cached, asked = Cached(100, asyncio.create_task), now()
    for _ in range(3):
        with pytest.raises(ProviderError, match="not answered yet"):
            await cached.get(answering("late", after=60), wait=5)
    assert now() - asked == pytest.approx(5)
    await asyncio.sleep(60)
    assert await cached.get(answering("too soon"), wait=5) == "late"
