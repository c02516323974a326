import os
import tempfile
from pathlib import Path

import pytest

from rig import Rig


@pytest.fixture
def bare(monkeypatch):
    """A lockspace and no daemon. Nothing looks for the machine's daemon, or uses its folders."""
    for name in [name for name in os.environ if name.startswith("HYLOCK_")]:
        monkeypatch.delenv(name)
    # /tmp may lack direct I/O.
    with tempfile.TemporaryDirectory(prefix="hylock-", dir="/var/tmp") as folder:
        monkeypatch.chdir(folder)
        monkeypatch.setenv("HYLOCK_STATE_DIR", f"{folder}/here")
        monkeypatch.setenv("HYLOCK_LISTEN", "127.0.0.1")
        monkeypatch.setenv("HYLOCK_WATCHDOG", "off")
        rig = Rig(Path(folder))
        try:
            yield rig
        finally:
            rig.end()


@pytest.fixture(params=["host", "client"])
def rig(request, bare):
    """Runs a test twice: as a host of its own, and as the daemon's client."""
    if request.param == "client":
        bare.start_daemon()
    return bare


@pytest.fixture
def space(rig):
    with rig.open() as space:
        yield space


@pytest.fixture
def rival(rig):
    """The same lockspace, on another machine."""
    with rig.open(host="rival", state_dir=rig.folder / "rival") as space:
        yield space
