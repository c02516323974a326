import signal

import pytest

import hylock
from rig import PATIENCE, beside, until


def test_an_evicted_holder_is_told_in_every_way_and_keeps_the_lock_until_it_lets_go(space, rival):
    held = space.lock("job")
    assert held.wait_lost(0) is None
    evictor = beside(rival.lock, "job", evict=True)
    assert held.wait_lost().reason == "evicted"
    assert not held.valid
    assert not evictor.done()
    for call in (held.check, held.wait_wanted, lambda: held.set_value(b"late"), held.release):
        with pytest.raises(hylock.Lost, match=r"^the lock was lost: its holder was evicted\nhelp"):
            call()
    with evictor.result(PATIENCE) as held:
        assert held.abandoned


@pytest.mark.parametrize(
    ("raised", "seen"), [(None, hylock.Lost), (ZeroDivisionError, ZeroDivisionError)]
)
def test_a_block_that_outlived_its_lock_raises(space, rival, raised, seen):
    def work():
        with space.lock("job") as held:
            evictors.append(beside(rival.lock, "job", evict=True))
            held.wait_lost()
            if raised:
                raise raised

    evictors = []
    with pytest.raises(seen):
        work()
    evictors[0].result(PATIENCE).release()


def test_a_block_is_not_entered_with_a_lost_lock(space, rival):
    held = space.lock("job")
    evictor = beside(rival.lock, "job", evict=True)
    held.wait_lost()
    with pytest.raises(hylock.Lost), held:
        pytest.fail("it ran")
    evictor.result(PATIENCE).release()


def test_removing_the_lockspace_loses_its_locks(rig, space):
    held = space.lock("job")
    rig.path.unlink()
    assert held.wait_lost(PATIENCE).reason == "replaced"
    held.abandon()
    with pytest.raises(hylock.BadLockspace):
        space.lock("job")


def test_a_client_outlives_its_daemon(bare):
    bare.start_daemon()
    with bare.open() as space:
        held = space.lock("job")
        bare.daemon.terminate()
        assert held.wait_lost(PATIENCE).reason == "daemon"
        held.abandon()
        bare.daemon.wait(PATIENCE)
        with space.lock("job") as again:
            assert again.abandoned
            assert again.token > held.token


def test_a_paused_holder_knows_at_once_that_its_lease_is_over(bare):
    bare.format("--hosts 4 --locks 10 --beat 100ms --lease 4s --grace 100ms --ride-through 4s")
    holder = bare.script("""
        held = space.lock("job")
        print(held.token)
        sys.stdin.readline()
        print(held.valid, held.wait_lost(0).reason)
    """)
    token = int(holder.stdout.readline())
    holder.send_signal(signal.SIGSTOP)
    successor = bare.script("print(space.lock('job').token)")
    assert int(successor.stdout.readline()) > token
    holder.send_signal(signal.SIGCONT)
    assert holder.communicate("\n", PATIENCE)[0] == "False lease\n"


def test_a_holder_can_ask_to_be_killed(rig, rival):
    holder = rig.script("""
        space.lock("job", kill_on_loss=True)
        print("held")
        sys.stdin.readline()
    """)
    assert holder.stdout.readline() == "held\n"
    with rival.lock("job", evict=True):
        until(lambda: holder.poll() is not None)
    assert holder.returncode in (-signal.SIGTERM, -signal.SIGKILL)
