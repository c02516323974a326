"""Making and opening a lockspace, and asking for its locks."""

from __future__ import annotations

import weakref
from contextlib import AbstractContextManager, nullcontext, suppress
from os import PathLike
from pathlib import Path

from hylock import _native
from hylock._awaiting import Pending, finish
from hylock._errors import Error
from hylock._lock import Lock, Mode


def create(path: str | PathLike[str], *, hosts: int = 64, locks: int | None = None) -> bool:
    """Makes a lockspace in a new file, unless something is there, and says whether it did.

    Any number of hosts may call this at once. `hosts` can be members at a time, and each can
    hold `locks` locks: about 10,000 by default.
    """
    return _native.create(path, hosts, locks).wait()


async def create_async(
    path: str | PathLike[str], *, hosts: int = 64, locks: int | None = None
) -> bool:
    """`create`, for asyncio."""
    return await finish(_native.create(path, hosts, locks))


def open(
    path: str | PathLike[str],
    *,
    timeout: float | None = None,
    host: str | None = None,
    state_dir: str | PathLike[str] | None = None,
    socket: str | PathLike[str] | None = None,
    daemon: bool = True,
    wait_for_slot: bool = False,
) -> Space:
    """Joins the lockspace at `path`: through the daemon if one runs, or else as a host.

    It never creates one. `host`, `state_dir` and `socket` beat `HYLOCK_HOST`, `HYLOCK_STATE_DIR`
    and `HYLOCK_SOCKET`. With `daemon=False` the process is a host even beside a daemon. With
    `wait_for_slot`, it waits instead of raising `Full` while live hosts fill every slot.
    """
    return Space(_native.open(path, timeout, host, state_dir, socket, daemon, wait_for_slot).wait())


def open_async(
    path: str | PathLike[str],
    *,
    timeout: float | None = None,
    host: str | None = None,
    state_dir: str | PathLike[str] | None = None,
    socket: str | PathLike[str] | None = None,
    daemon: bool = True,
    wait_for_slot: bool = False,
) -> Pending[Space]:
    """`open`, for `await` or `async with`."""
    call = _native.open(path, timeout, host, state_dir, socket, daemon, wait_for_slot)

    async def opening() -> Space:
        return Space(await finish(call))

    return Pending(opening())


def _close_quietly(native: _native.Space) -> None:
    with suppress(Error):
        native.close().wait()


class Space:
    """An open lockspace, from `hylock.open`. Open it once, and share it among threads and tasks."""

    def __init__(self, native: _native.Space) -> None:
        self._native = native
        # This runs at exit too. A host that does not leave counts as killed.
        weakref.finalize(self, _close_quietly, native)

    @property
    def path(self) -> Path:
        """Where it is, as an absolute path."""
        return self._native.path

    def lock(
        self,
        name: str,
        mode: Mode = "exclusive",
        *,
        blocking: bool = True,
        timeout: float | None = None,
        label: str | None = None,
        kill_on_loss: bool = False,
        evict: bool = False,
    ) -> Lock:
        """Takes the lock called `name`, which is any text of 1 to 255 bytes. It is not reentrant.

        Waiters are served in order. It raises `TimedOut` after `timeout`, and with
        `blocking=False` it raises `Busy` instead of queueing. `label` shows in the status.
        `kill_on_loss` has this process killed if the lock is lost, before anyone else gets it.
        `evict` goes ahead of every waiter, and has the holders told to stop.
        """
        call = self._native.lock(name, mode, blocking, timeout, label, kill_on_loss, evict)
        return Lock(call.wait(), name, self)

    def lock_async(
        self,
        name: str,
        mode: Mode = "exclusive",
        *,
        blocking: bool = True,
        timeout: float | None = None,
        label: str | None = None,
        kill_on_loss: bool = False,
        evict: bool = False,
    ) -> Pending[Lock]:
        """`lock`, for `await` or `async with`. Cancelling it withdraws the request."""
        call = self._native.lock(name, mode, blocking, timeout, label, kill_on_loss, evict)

        async def locking() -> Lock:
            return Lock(await finish(call), name, self)

        return Pending(locking())

    def close(self) -> None:
        """Leaves the lockspace. Requests that wait, and later ones, raise `Closed`.

        Locks that are held stay good: it then raises `StillHeld`, and the last release leaves.
        """
        self._native.close().wait()

    async def close_async(self) -> None:
        """`close`, for asyncio."""
        await finish(self._native.close())

    def __enter__(self) -> Space:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with _sparing(kind):
            self.close()

    async def __aenter__(self) -> Space:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with _sparing(kind):
            await self.close_async()

    def __repr__(self) -> str:
        return f"<hylock.Space {str(self.path)!r}>"


def _sparing(raised: type[BaseException] | None) -> AbstractContextManager[None]:
    """Keeps a failure to close from replacing the exception that is on its way."""
    return nullcontext() if raised is None else suppress(Error)
