"""Signals, forks, exits and the GIL, each in a program of its own."""

import signal

import pytest

import hylock
from rig import PATIENCE, is_free


def said(script):
    return script.stdout.readline().strip()


@pytest.mark.parametrize(
    "wait",
    [
        "space.lock('job')",
        "space.lock('job', timeout=1000)",
        "mine.convert('exclusive')",
        "asyncio.run(awaited())",
    ],
)
def test_ctrl_c_ends_a_wait_and_withdraws_it(rig, rival, wait):
    with rival.lock("job") as held:
        script = rig.script(f"""
            import asyncio, signal
            async def awaited():
                # A loop with no handler of its own misses a signal that comes as it goes to sleep.
                asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, print)
                await space.lock_async("job")
            signal.signal(signal.SIGINT, signal.default_int_handler)
            mine = space.lock("job", "null")
            try:
                {wait}
            except KeyboardInterrupt:
                print("interrupted", mine.mode)
            sys.stdin.readline()
        """)
        held.wait_wanted()
        script.send_signal(signal.SIGINT)
        assert said(script) == "interrupted null"
    # A request that was left behind would now be granted, and never released.
    for _ in range(2):
        rival.lock("job", timeout=PATIENCE).release()


def test_a_grant_that_comes_with_an_interrupt_is_given_back_unrepaired(rig, rival):
    held = rival.lock("job")
    # The handler runs within the wait. By the time that it raises, the grant is on its way.
    script = rig.script("""
        import signal
        def interrupt(*_):
            print("handling")
            sys.stdin.readline()
            raise KeyboardInterrupt
        signal.signal(signal.SIGUSR1, interrupt)
        try:
            space.lock("job")
        except KeyboardInterrupt:
            sys.stdin.readline()
    """)
    held.wait_wanted()
    script.send_signal(signal.SIGUSR1)
    held.abandon()
    assert said(script) == "handling"
    print(file=script.stdin, flush=True)
    with rival.lock("job", timeout=PATIENCE) as held:
        assert held.abandoned


def test_a_handler_that_returns_lets_the_wait_go_on(rig, rival):
    with rival.lock("job") as held:
        script = rig.script("""
            import signal
            signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
            with space.lock("job"):
                print("granted")
        """)
        held.wait_wanted()
        script.send_signal(signal.SIGUSR1)
        assert said(script) == "handled"
    assert said(script) == "granted"


def test_an_idle_lock_is_handed_over_while_its_process_never_lets_go_of_the_gil(rig, rival):
    script = rig.script("""
        import ctypes
        space.lock("job").release()
        libc = ctypes.PyDLL(None)  # its calls keep the GIL
        sys.setswitchinterval(1000)
        libc.write(1, b"stuck\\n", 6), libc.pause()
    """)
    assert said(script) == "stuck"
    with rival.lock("job", timeout=PATIENCE) as held:
        assert not held.abandoned


def test_a_forked_child_holds_nothing_and_releases_nothing(rig, rival):
    script = rig.script("""
        def refused(call):
            try:
                call()
            except hylock.Forked:
                return True

        with space, space.lock("job") as held:
            if os.fork() == 0:
                calls = [held.check, held.release, held.abandon, held.wait_lost, held.__enter__]
                calls += [lambda: held.token, lambda: held.convert("null")]
                calls += [lambda: held.set_value(b""), lambda: space.lock("other")]
                print(held.valid, all(map(refused, calls)), repr(held))
                with hylock.open("test.locks") as own, own.lock("other"):
                    try:
                        own.lock("job", blocking=False)
                    except hylock.Busy:
                        sys.exit(7)  # through both blocks, and the handlers at exit
            print(os.waitstatus_to_exitcode(os.wait()[1]), held.valid)
            sys.stdin.readline()
    """)
    assert said(script) == "False True <hylock.Lock 'job': not held>"
    assert said(script) == "7 True"
    assert not is_free(rival, "job")
    script.communicate("\n", PATIENCE)
    assert script.returncode == 0
    with rival.lock("job") as held:
        assert not held.abandoned


def test_a_lock_whose_object_is_dropped_is_held_until_the_exit(rig, rival):
    script = rig.script("""
        import gc
        space.lock("job")
        del space
        gc.collect()
        print("dropped")
        sys.stdin.readline()
    """)
    assert said(script) == "dropped"
    assert not is_free(rival, "job")
    script.communicate("\n", PATIENCE)
    assert script.returncode == 0
    with rival.lock("job", timeout=PATIENCE) as held:
        assert held.abandoned


def test_an_exit_leaves_the_lockspace_even_with_a_thread_still_waiting(rig, rival):
    with rival.lock("busy") as obstacle:
        script = rig.script("""
            import contextlib, threading
            def wait():
                with contextlib.suppress(hylock.Closed):
                    space.lock("busy")
            space.lock("job").release()
            threading.Thread(target=wait, daemon=True).start()
            sys.stdin.readline()
        """)
        obstacle.wait_wanted()
        script.communicate("\n", PATIENCE)
    assert script.returncode == 0
    assert {host.state for host in hylock.status(rig.path).hosts} <= {"live", "silent", "left"}
    with rival.lock("job") as held:
        assert not held.abandoned


def test_a_killed_holders_lock_passes_on_as_abandoned(rig, rival):
    script = rig.script("""
        with space.lock("job") as held:
            held.set_value(b"step 1")
            print(held.token)
            sys.stdin.readline()
    """)
    token = int(said(script))
    script.kill()
    with rival.lock("job", timeout=PATIENCE) as held:
        assert (held.abandoned, held.value) == (True, b"step 1")
        assert held.token > token
