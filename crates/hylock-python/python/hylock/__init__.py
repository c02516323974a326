"""Locks for Linux hosts that share a disk.

    with hylock.open("demo.locks") as space, space.lock("job", timeout=5) as held:
        print(held.token, held.abandoned)

Every call that may wait lets other threads run, answers Ctrl-C, and has a twin for asyncio whose
name ends in `_async`. Times are in seconds.
"""

from hylock import _native
from hylock._awaiting import Pending
from hylock._errors import (
    BadArgument,
    BadLockspace,
    Busy,
    Closed,
    DaemonError,
    Deadlock,
    Denied,
    Error,
    Forked,
    Full,
    Lost,
    Misuse,
    NotFound,
    Released,
    StillHeld,
    StorageError,
    TimedOut,
)
from hylock._lock import Lock, Mode
from hylock._space import Space, create, create_async, open, open_async
from hylock._status import Claimant, HostStatus, LockStatus, Status, status, status_async

__version__: str = _native.VERSION

__all__ = [
    "BadArgument",
    "BadLockspace",
    "Busy",
    "Claimant",
    "Closed",
    "DaemonError",
    "Deadlock",
    "Denied",
    "Error",
    "Forked",
    "Full",
    "HostStatus",
    "Lock",
    "LockStatus",
    "Lost",
    "Misuse",
    "Mode",
    "NotFound",
    "Pending",
    "Released",
    "Space",
    "Status",
    "StillHeld",
    "StorageError",
    "TimedOut",
    "create",
    "create_async",
    "open",
    "open_async",
    "status",
    "status_async",
]
