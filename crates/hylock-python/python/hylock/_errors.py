"""The exceptions. The compiled module raises them by these names."""

from typing import Literal


class Error(Exception):
    """The base of all. A message says what failed and then, after `help:`, what to do."""

    # Tracebacks show the names that programs use.
    __module__ = "hylock"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "hylock"


class Busy(Error):
    """A try met a holder or an earlier waiter."""


class TimedOut(Error, TimeoutError):
    """The timeout passed first."""


class Deadlock(Error):
    """Two conversions wait for each other, and this one came later. Release the lock."""


class Lost(Error):
    """The lock is no longer held, and others may soon hold it. Stop using what it protects."""

    def __init__(
        self, message: str, reason: Literal["lease", "evicted", "daemon", "replaced", "internal"]
    ) -> None:
        super().__init__(message, reason)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])


class Released(Error):
    """The lock has been released."""


class Forked(Error):
    """The lock or lockspace belongs to the process that this one was forked from."""


class Closed(Error):
    """The lockspace has been closed."""


class StillHeld(Error):
    """The lockspace was closed with locks held. They stay good until they are released."""


class Misuse(Error):
    """The call does not suit the lock's mode, or what it is doing."""


class BadArgument(Error, ValueError):
    """A name, mode, value, timeout, option or environment variable cannot be used."""


class NotFound(Error, FileNotFoundError):
    """Nothing is at the path."""


class Denied(Error, PermissionError):
    """This user may not use the path."""


class BadLockspace(Error):
    """The path holds no usable lockspace, or no longer the one that was opened."""


class StorageError(Error):
    """Reads or writes kept failing, or did not return."""


class Full(Error):
    """There is no room for another host or lock, or the daemon is at a limit."""


class DaemonError(Error):
    """The daemon cannot be used."""
