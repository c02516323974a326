import os
import time

import hylock
from rig import PATIENCE, beside, until


def test_status_shows_holders_waiters_and_hosts(rig, space, rival):
    def job():
        return hylock.status(rig.path).locks.get("job")

    began = time.time()
    with rival.lock("job", "protected-write", label="backup") as held:
        held.set_value(b"\xff")
        waiter = beside(space.lock, "job", "shared")
        until(lambda: job().holders and job().waiters)
        lock, status = job(), hylock.status(rig.path)
    waiter.result(PATIENCE).release()

    (holder,) = lock.holders
    assert (lock.state, lock.value, lock.abandoned, lock.damaged) == (
        "locked",
        b"\xff",
        False,
        False,
    )
    assert (holder.host, holder.mode, holder.label) == ("rival", "protected-write", "backup")
    assert holder.pid == os.getpid()
    assert began - 1 < holder.since < time.time() + 1
    assert [it.mode for it in lock.waiters] == ["shared"]
    (host,) = [it for it in status.hosts if it.slot == holder.slot]
    assert (host.name, host.state, host.pid) == ("rival", "live", os.getpid())
    assert (status.slots, status.free_slots, status.damage) == (8, 6, [])


def test_a_lock_that_is_named_shows_even_when_free(bare):
    assert hylock.status(bare.path).locks == {}
    assert hylock.status(bare.path, "job").locks["job"].state == "free"


def test_create_makes_a_lockspace_once_and_overwrites_nothing(bare):
    assert [hylock.create("new.locks", hosts=hosts, locks=10) for hosts in (3, 5)] == [True, False]
    assert hylock.status("new.locks").slots == 3
    with hylock.open("new.locks") as space:
        assert space.path == bare.folder / "new.locks"
