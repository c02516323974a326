import os
import pickle

import pytest

import hylock
from rig import PATIENCE


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"name": ""}, "0 bytes long"),
        ({"name": "é" * 128}, "256 bytes long"),
        ({"name": "job", "mode": "wri\nte"}, r'a mode cannot be "wri\\nte"'),
        ({"name": "job", "timeout": -1}, 'a timeout cannot be "-1"'),
        ({"name": "job", "timeout": float("nan")}, "a timeout cannot be"),
    ],
)
def test_a_bad_request_names_its_cause_and_remedy(space, arguments, complaint):
    with pytest.raises(hylock.BadArgument, match=complaint + ".*\nhelp: "):
        space.lock(**arguments)


def test_wrong_types_and_sizes_spare_the_lock(space):
    with space.lock("any\0text\n" + "é" * 123) as held:
        for call in (
            lambda: space.lock(b"job"),
            lambda: space.lock("job", timeout="5"),
            lambda: held.set_value("text"),
            lambda: held.set_value(7),
            lambda: pickle.dumps(held),
        ):
            with pytest.raises(TypeError):
                call()
        with pytest.raises(UnicodeError):
            space.lock("\ud800")
        with pytest.raises(hylock.BadArgument, match="65 bytes long"):
            held.set_value(bytes(65))
        assert (held.valid, held.value) == (True, b"")


@pytest.mark.parametrize("call", [hylock.open, hylock.status])
def test_a_bad_path_is_refused_and_left_as_it_was(rig, call):
    (rig.folder / "notes").write_bytes(b"notes" * 10_000)
    os.mkfifo("pipe")
    for path in ("notes", "pipe", "."):
        with pytest.raises(hylock.BadLockspace, match="help: "):
            call(path)
    with pytest.raises(hylock.NotFound):
        call("missing")
    with pytest.raises(hylock.Error):
        call("nul\0")
    assert (rig.folder / "notes").read_bytes() == b"notes" * 10_000
    assert not (rig.folder / "missing").exists()


def test_bad_options_and_variables_are_refused(bare, monkeypatch):
    with pytest.raises(hylock.BadArgument, match="host's name"):
        bare.open(host="")
    with pytest.raises(hylock.BadArgument):
        hylock.create("new.locks", hosts=1_000_000)
    with pytest.raises(hylock.NotFound):
        hylock.create("unmounted/new.locks")
    monkeypatch.setenv("HYLOCK_LISTEN", "nonsense")
    with pytest.raises(hylock.BadArgument, match="HYLOCK_LISTEN"):
        bare.open()


def test_a_lockspace_that_may_not_be_written_is_denied(bare):
    script = bare.script("""
        space.close()
        os.chmod("test.locks", 0o400)
        if os.geteuid() == 0:
            os.setuid(65534)
        try:
            hylock.open("test.locks")
        except hylock.Denied as error:
            print(isinstance(error, PermissionError))
    """)
    assert script.communicate(timeout=PATIENCE)[0] == "True\n"


def test_a_full_table_says_so(bare):
    bare.format("--hosts 2 --locks 1")
    with bare.open() as space:
        held = []
        with pytest.raises(hylock.Full, match="--locks"):
            held.extend(space.lock(f"{index:0255}") for index in range(10_000))
        for lock in held:
            lock.release()


def test_exceptions_match_their_builtin_kinds_and_cross_processes():
    assert issubclass(hylock.TimedOut, TimeoutError)
    assert issubclass(hylock.BadArgument, ValueError)
    assert issubclass(hylock.NotFound, FileNotFoundError)
    lost = pickle.loads(pickle.dumps(hylock.Lost("gone", "lease")))
    assert (type(lost), str(lost), lost.reason) == (hylock.Lost, "gone", "lease")
