"""A lock that is held."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal

from hylock import _native
from hylock._awaiting import finish
from hylock._errors import Error, Forked, Lost, Released, TimedOut

Mode = Literal[
    "null", "concurrent-read", "concurrent-write", "shared", "protected-write", "exclusive"
]


class Lock:
    """A lock, from `Space.lock`. Any thread may use it.

    It is held until it is released or the process ends, whether or not this object is kept.
    Leaving its `with` block releases it, and leaving by an exception abandons it.
    """

    __slots__ = ("_name", "_native", "_space")

    def __init__(self, native: _native.Lock, name: str, space: object) -> None:
        self._native = native
        self._name = name
        self._space = space  # which would close if it were collected

    @property
    def name(self) -> str:
        """The lock's name."""
        return self._name

    @property
    def mode(self) -> Mode:
        """The mode that it is held in."""
        return self._native.mode

    @property
    def token(self) -> int:
        """The fencing token: above that of every earlier conflicting grant, on any host."""
        return self._native.token

    @property
    def abandoned(self) -> bool:
        """Whether a writer may have died holding it, and left its work half done."""
        return self._native.abandoned

    @property
    def value(self) -> bytes:
        """Its value as of the grant, the last conversion or the last `set_value`."""
        return self._native.value

    @property
    def wanted(self) -> bool:
        """Whether another request has waited for it since the grant or the last conversion."""
        return self._native.wanted

    @property
    def valid(self) -> bool:
        """Whether this process still holds it, which is whether `check` passes."""
        try:
            self.check()
        except Error:
            return False
        return True

    def check(self) -> None:
        """Raises `Lost`, `Released` or `Forked` unless it is held. It is right after a pause."""
        self._native.check()

    def release(self) -> None:
        """Releases it, and raises `Lost` unless it was held to the end. A second does nothing."""
        self._native.release(False)

    def abandon(self) -> None:
        """Releases it as a writer that died would, so that the next holder sees `abandoned`."""
        with suppress(Lost):
            self._native.release(True)

    def convert(self, mode: Mode, *, blocking: bool = True, timeout: float | None = None) -> None:
        """Changes the mode without letting go, and renews `token`, `value` and `abandoned`.

        After `Busy`, `TimedOut` or `Deadlock`, it is held as it was. After an interrupt, `mode`
        says whether the conversion came first.
        """
        self._native.convert(mode, blocking, timeout).wait()

    async def convert_async(
        self, mode: Mode, *, blocking: bool = True, timeout: float | None = None
    ) -> None:
        """`convert`, for asyncio. After a cancel, `mode` says whether the conversion came first."""
        await finish(self._native.convert(mode, blocking, timeout))

    def set_value(self, value: bytes | bytearray) -> None:
        """Stores up to 64 bytes, durably. It needs exclusive or protected-write mode."""
        self._native.set_value(value).wait()

    async def set_value_async(self, value: bytes | bytearray) -> None:
        """`set_value`, for asyncio. After a cancel, the value may still be set."""
        await finish(self._native.set_value(value))

    def wait_lost(self, timeout: float | None = None) -> Lost | None:
        """Waits until it is lost, and says why. Returns None after the timeout or a release."""
        with suppress(Lost, Released, TimedOut):
            self._native.wait_lost(timeout).wait()
        return self._loss()

    async def wait_lost_async(self, timeout: float | None = None) -> Lost | None:
        """`wait_lost`, for asyncio."""
        with suppress(Lost, Released, TimedOut):
            await finish(self._native.wait_lost(timeout))
        return self._loss()

    def _loss(self) -> Lost | None:
        try:
            self.check()
        except Lost as loss:
            return loss
        except Released:
            pass
        return None

    def wait_wanted(self, timeout: float | None = None) -> bool:
        """Waits until it is `wanted`. Returns False after the timeout, and raises as `check`."""
        with suppress(TimedOut):
            self._native.wait_wanted(timeout).wait()
            return True
        return False

    async def wait_wanted_async(self, timeout: float | None = None) -> bool:
        """`wait_wanted`, for asyncio."""
        with suppress(TimedOut):
            await finish(self._native.wait_wanted(timeout))
            return True
        return False

    def __enter__(self) -> Lock:
        try:
            self._native.check()
        except Lost:
            # No exit will follow, and others wait until a lost lock is let go.
            self.abandon()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._native.release(False)
        else:
            with suppress(Forked):
                self.abandon()

    async def __aenter__(self) -> Lock:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def __repr__(self) -> str:
        state = f"{self.mode}, token {self.token}" if self.valid else "not held"
        return f"<hylock.Lock {self._name!r}: {state}>"
