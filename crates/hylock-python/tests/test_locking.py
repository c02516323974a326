"""Modes, tries, timeouts, values and the ways that a hold ends."""

import asyncio
import gc
import os
import signal
import typing

import pytest

import hylock
from rig import PATIENCE, beside, is_free

MODES = typing.get_args(hylock.Mode)
CONFLICTS = ["......", ".....x", "...xxx", "..x.xx", "..xxxx", ".xxxxx"]


def test_it_is_the_daemons_client_if_one_runs_and_is_wanted(rig, space):
    assert [host.daemon for host in hylock.status(rig.path).hosts] == [rig.daemon is not None]
    with rig.open(daemon=False, host="own"):
        assert [it.daemon for it in hylock.status(rig.path).hosts if it.name == "own"] == [False]


def test_a_socket_beats_the_state_folder(bare):
    bare.start_daemon()
    with bare.open(state_dir="elsewhere", socket="here/hylock.sock"):
        assert [host.daemon for host in hylock.status(bare.path).hosts] == [True]


def test_modes_conflict_as_the_table_says(space, rival):
    for mode, row in zip(MODES, CONFLICTS):
        with space.lock("job", mode) as held:
            assert (held.name, held.mode) == ("job", mode)
            for other in (space, rival):
                assert "".join(".x"[not is_free(other, "job", it)] for it in MODES) == row


def test_threads_and_hosts_take_turns_under_rising_tokens(space, rival):
    def count(space):
        for _ in range(50):
            with space.lock("counter") as held:
                held.set_value(b"%d" % (int(held.value or 0) + 1))
                tokens.append(held.token)

    tokens = []
    for counter in [beside(count, it) for it in (space, space, rival, rival)]:
        counter.result(PATIENCE)
    assert tokens == sorted(set(tokens))
    with space.lock("counter", "shared") as held:
        assert held.value == b"200"


def test_a_try_or_a_timeout_fails_and_leaves_no_request_behind(space, rival):
    with rival.lock("job"):
        with pytest.raises(hylock.Busy):
            space.lock("job", blocking=False)
        for timeout in (0, 0.01, 0.25):
            with pytest.raises(hylock.TimedOut):
                space.lock("job", timeout=timeout)
    space.lock("job", timeout=PATIENCE).release()


@pytest.mark.parametrize("timeout", [0, float("inf"), 1e18])
def test_extreme_timeouts_get_a_free_lock(space, timeout):
    with space.lock("job", timeout=timeout) as held:
        assert held.valid


def test_a_timeout_holds_while_the_daemon_is_frozen(bare):
    bare.start_daemon()
    with bare.open() as space:
        bare.daemon.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, bare.daemon.pid, os.WSTOPPED)
            with pytest.raises(hylock.TimedOut):
                space.lock("job", timeout=0.01)
            with pytest.raises(hylock.TimedOut):
                bare.open(timeout=0.01)
        finally:
            bare.daemon.send_signal(signal.SIGCONT)
        space.lock("job", timeout=PATIENCE).release()


def test_a_blocked_call_lets_other_threads_run_and_keeps_its_place(space):
    def first():
        with space.lock("job"):
            order.append("first")

    async def second():
        async with space.lock_async("job"):
            order.append("second")

    async def test():
        with space.lock("job") as held:
            beside(first)
            held.wait_wanted()
            task = asyncio.create_task(second())
            # Several of the slices in which a call blocks.
            await asyncio.sleep(0.35)
        await task

    order = []
    asyncio.run(test())
    assert order == ["first", "second"]


def test_a_holder_learns_that_it_is_wanted_but_not_of_a_try(space, rival):
    with space.lock("job") as held:
        assert not is_free(rival, "job")
        assert not held.wanted
        assert not held.wait_wanted(0.01)
        waiter = beside(rival.lock, "job")
        assert held.wait_wanted()
        assert held.wanted
    waiter.result(PATIENCE).release()


def test_a_value_reaches_other_hosts_and_needs_a_sole_writer(space, rival):
    with space.lock("job", "protected-write") as held:
        assert held.value == b""
        held.set_value(bytearray(range(64)))
        assert held.value == bytes(range(64))
    with rival.lock("job", "shared") as held:
        with pytest.raises(hylock.Misuse, match="exclusive or protected-write"):
            held.set_value(b"no")
        assert held.value == bytes(range(64))


def test_an_exception_abandons_the_lock_until_a_writer_ends_normally(space, rival):
    with pytest.raises(ZeroDivisionError), space.lock("job"):
        raise ZeroDivisionError
    for mode, abandoned in [("shared", True), ("exclusive", True), ("exclusive", False)]:
        with rival.lock("job", mode) as held:
            assert held.abandoned == abandoned
    space.lock("job").abandon()
    with rival.lock("job") as held:
        assert held.abandoned


def test_a_released_lock_says_so_and_a_second_release_spares_the_next_holder(space):
    with space.lock("job") as held:
        watcher = beside(held.wait_lost)
        held.release()
        successor = space.lock("job")
    assert watcher.result(PATIENCE) is None
    assert (held.valid, successor.valid, is_free(space, "job")) == (False, True, False)
    assert repr(held) == "<hylock.Lock 'job': not held>"
    for call in (held.check, held.__enter__, held.wait_wanted, lambda: held.set_value(b"")):
        with pytest.raises(hylock.Released):
            call()
    successor.release()


def test_closing_refuses_waiters_and_keeps_held_locks_good(rig, rival):
    space = rig.open()
    held = space.lock("job")
    waiter = beside(space.lock, "job")
    held.wait_wanted()
    with pytest.raises(hylock.StillHeld):
        space.close()
    assert isinstance(waiter.exception(PATIENCE), hylock.Closed)
    with pytest.raises(hylock.Closed):
        space.lock("other")
    assert held.valid
    assert not is_free(rival, "job")
    held.release()
    space.close()
    with rival.lock("job") as held:
        assert not held.abandoned


def test_a_lockspace_that_is_collected_is_left_but_not_under_a_lock(bare):
    held = bare.open().lock("job")
    gc.collect()
    held.set_value(b"still open")
    held.release()
    del held
    gc.collect()
    assert [host.state for host in hylock.status(bare.path).hosts] == ["left"]


def test_a_failure_to_close_does_not_hide_an_exception(bare):
    space = bare.open()
    held = space.lock("job")
    with pytest.raises(ZeroDivisionError), space:
        raise ZeroDivisionError
    held.release()


def test_an_open_can_wait_for_a_slot(bare):
    bare.format("--hosts 2 --locks 10 --beat 100ms")
    with bare.open():
        with bare.open():
            with pytest.raises(hylock.Full):
                bare.open()
            with pytest.raises(hylock.TimedOut):
                bare.open(wait_for_slot=True, timeout=0.05)
            third = beside(bare.open, wait_for_slot=True)
        third.result(PATIENCE).close()
