import asyncio
import gc
import os
import threading

import pytest

import hylock
from rig import PATIENCE, is_free


def run(test):
    return asyncio.run(asyncio.wait_for(test(), PATIENCE))


def test_every_call_has_a_twin(rig):
    async def test():
        assert await hylock.create_async("new.locks", hosts=2, locks=10)
        async with hylock.open_async("new.locks") as space:
            async with space.lock_async("job", "shared") as held:
                await held.convert_async("exclusive")
                await held.set_value_async(b"v1")
                assert await held.wait_lost_async(0.01) is None
                assert not await held.wait_wanted_async(0)
            assert not held.valid
            assert (await hylock.status_async("new.locks")).locks["job"].value == b"v1"
        with pytest.raises(hylock.Closed):
            await space.lock_async("job")

    run(test)


def test_many_tasks_wait_in_order_with_no_thread_and_one_descriptor(space):
    async def take(index):
        async with space.lock_async("job"):
            order.append(index)
            await asyncio.sleep(0)
            order.append(index)

    async def test():
        async with space.lock_async("job"):
            threads, descriptors = threading.active_count(), len(os.listdir("/proc/self/fd"))
            tasks = [asyncio.create_task(take(index)) for index in range(2000)]
            await asyncio.sleep(0)
            assert threading.active_count() <= threads
            # The library's own threads open a few for moments.
            assert len(os.listdir("/proc/self/fd")) < descriptors + 10
        await asyncio.gather(*tasks)

    order = []
    run(test)
    assert order == sorted([*range(2000)] * 2)


def test_tries_and_timeouts_fail_as_they_do_when_blocking(space, rival):
    async def test():
        with pytest.raises(hylock.Busy):
            await space.lock_async("job", blocking=False)
        with pytest.raises(hylock.TimedOut):
            await space.lock_async("job", timeout=0.01)
        async with space.lock_async("job", "shared") as held:
            with pytest.raises(hylock.TimedOut):
                await held.convert_async("exclusive", timeout=0.01)
            assert held.mode == "shared"

    with rival.lock("job", "shared"):
        run(test)


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_cancelled_request_is_withdrawn_even_once_granted(space, is_granted):
    async def test():
        held = await space.lock_async("job")
        waiter = asyncio.create_task(space.lock_async("job"))
        await held.wait_wanted_async()
        if is_granted:
            held.abandon()
            assert not is_free(space, "job")
        waiter.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiter
        held.abandon()
        async with space.lock_async("job") as held:
            assert held.abandoned

    run(test)


def test_a_cancelled_conversion_leaves_the_lock_as_it_was(space, rival):
    async def test():
        async with space.lock_async("job", "shared") as held:
            async with rival.lock_async("job", "shared") as obstacle:
                conversion = asyncio.create_task(held.convert_async("exclusive"))
                await obstacle.wait_wanted_async()
                conversion.cancel()
                await asyncio.wait([conversion])
                assert held.mode == "shared"
            await held.convert_async("exclusive")

    run(test)


def test_a_cancelled_holder_abandons_and_a_task_hears_of_loss(space, rival):
    async def hold():
        async with space.lock_async("job") as held:
            holding.set_result(held)
            await asyncio.Event().wait()

    async def test():
        nonlocal holding
        holding = asyncio.get_running_loop().create_future()
        holder = asyncio.create_task(hold())
        await holding
        holder.cancel()
        held = await space.lock_async("job")
        assert held.abandoned
        evictor = asyncio.create_task(rival.lock_async("job", evict=True))
        assert (await held.wait_lost_async()).reason == "evicted"
        held.abandon()
        (await evictor).release()

    holding = None
    run(test)


def test_a_loop_that_is_closed_under_a_request_withdraws_it(space):
    with space.lock("job") as held:
        loop = asyncio.new_event_loop()
        waiter = loop.create_task(space.lock_async("job"))
        loop.run_until_complete(held.wait_wanted_async())
        loop.close()
        del waiter
        gc.collect()
    space.lock("job", timeout=PATIENCE).release()
