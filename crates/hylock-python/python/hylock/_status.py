"""Who is in a lockspace and what they hold, from the disk alone."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal

from hylock import _native
from hylock._awaiting import finish
from hylock._lock import Mode


@dataclass(frozen=True)
class Claimant:
    """A host's part in a lock. `since` is as `time.time()` was on that host."""

    host: str
    slot: int
    mode: Mode
    since: float | None
    pid: int | None
    label: str


@dataclass(frozen=True)
class LockStatus:
    """A lock. Its `owners` have released it, and could take it again without asking."""

    name: str
    state: Literal["free", "requested", "locked", "managed"]
    holders: list[Claimant]
    waiters: list[Claimant]
    owners: list[Claimant]
    abandoned: bool
    damaged: bool
    value: bytes


@dataclass(frozen=True)
class HostStatus:
    """A slot's latest host. `heartbeat` is as `time.time()` was on that host."""

    name: str
    slot: int
    state: str
    pid: int | None
    daemon: bool
    overloaded: bool
    heartbeat: float | None


@dataclass(frozen=True)
class Status:
    """A lockspace as its hosts last published it, with its locks by name."""

    slots: int
    free_slots: int
    hosts: list[HostStatus]
    locks: dict[str, LockStatus]
    damage: list[str]


def status(
    path: str | PathLike[str], name: str | None = None, *, timeout: float | None = None
) -> Status:
    """Reads every host, and every lock that is claimed, is abandoned or has a value.

    With `name` it reads that lock alone, even if it is free. It needs only read access. What it
    shows may be a beat old, so never use it to decide that a lock is safe to ignore.
    """
    return _status(_native.status(path, name, timeout).wait())


async def status_async(
    path: str | PathLike[str], name: str | None = None, *, timeout: float | None = None
) -> Status:
    """`status`, for asyncio."""
    return _status(await finish(_native.status(path, name, timeout)))


def _status(fields: dict[str, Any]) -> Status:
    for lock in fields["locks"]:
        for role in ("holders", "waiters", "owners"):
            lock[role] = [Claimant(**claimant) for claimant in lock[role]]
    fields["locks"] = {lock["name"]: LockStatus(**lock) for lock in fields["locks"]}
    fields["hosts"] = [HostStatus(**host) for host in fields["hosts"]]
    return Status(**fields)
