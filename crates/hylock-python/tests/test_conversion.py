import pytest

import hylock
from rig import PATIENCE, beside, is_free


def test_a_conversion_renews_the_grant(space, rival):
    with space.lock("job", "null") as held:
        with rival.lock("job") as writer:
            writer.set_value(b"new")
            writer.abandon()
        held.convert("exclusive")
        assert (held.mode, held.value, held.abandoned) == ("exclusive", b"new", True)
        assert held.token > writer.token
        assert not is_free(rival, "job", "shared")
        held.convert("shared")
        assert is_free(rival, "job", "shared")


def test_a_conversion_that_fails_leaves_the_lock_as_it_was(space, rival):
    with space.lock("job", "shared") as held:
        token = held.token
        with rival.lock("job", "shared"):
            with pytest.raises(hylock.Busy):
                held.convert("exclusive", blocking=False)
            with pytest.raises(hylock.TimedOut):
                held.convert("exclusive", timeout=0.01)
        assert (held.mode, held.token) == ("shared", token)
        assert not is_free(rival, "job")
        held.convert("exclusive")


def test_the_later_of_two_conversions_is_a_deadlock(space):
    with space.lock("job", "shared") as earlier:
        with space.lock("job", "shared") as later:
            conversion = beside(earlier.convert, "exclusive")
            later.wait_wanted()
            with pytest.raises(hylock.Deadlock):
                later.convert("exclusive")
        conversion.result(PATIENCE)
        assert earlier.mode == "exclusive"


def test_other_threads_can_watch_and_release_a_lock_that_is_being_converted(space, rival):
    with rival.lock("job", "shared") as obstacle:
        held = space.lock("job", "shared")
        conversion = beside(held.convert, "exclusive")
        obstacle.wait_wanted()
        assert (held.valid, held.mode) == (True, "shared")
        with pytest.raises(hylock.Misuse, match="one such call at a time"):
            held.convert("null")
        held.release()
        assert isinstance(conversion.exception(PATIENCE), hylock.Released)
    rival.lock("job", timeout=PATIENCE).release()
