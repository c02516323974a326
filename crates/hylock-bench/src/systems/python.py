"""The driver of python.rs: it takes and releases locks as it is told, and times each call."""

import os
import struct
import sys
from time import perf_counter_ns
from typing import Any, Callable

LOCK, LOCK_SHARED, TRY, TRY_SHARED, UNLOCK, GREET = range(6)
REFUSED, GRANTED = range(2)
WORDS = struct.Struct("QQ")

# From a name, whether it is shared and whether to wait, to the answer and the lock.
Take = Callable[[str, bool, bool], tuple[int, Any]]


def with_hylock(path: str, socket: str) -> Take:
    import hylock

    space = hylock.open(path, socket=socket)

    def take(name: str, is_shared: bool, blocking: bool) -> tuple[int, Any]:
        try:
            lock = space.lock(name, "shared" if is_shared else "exclusive", blocking=blocking)
        except hylock.Busy:
            return REFUSED, None
        return GRANTED + lock.token, lock

    return take


def with_redis(host: str, port: str) -> Take:
    import redis

    client = redis.Redis(host, int(port))
    client.ping()

    def take(name: str, _: bool, blocking: bool) -> tuple[int, Any]:
        # By default, a waiter sleeps for 0.1 s between tries.
        lock = client.lock(name, timeout=60, sleep=0)
        return GRANTED if lock.acquire(blocking=blocking) else REFUSED, lock

    return take


def serve(take: Take) -> None:
    held: list[Any] = []
    while order := os.read(0, WORDS.size):
        verb, number = WORDS.unpack(order)
        name, answer = f"00000000-0000-0000-0000-{number:012x}", REFUSED
        started = perf_counter_ns()
        if verb == UNLOCK:
            held.pop().release()
        elif verb != GREET:
            answer, lock = take(name, verb in (LOCK_SHARED, TRY_SHARED), verb < TRY)
            if answer != REFUSED:
                held.append(lock)
        os.write(0, WORDS.pack(answer, perf_counter_ns() - started))


serve({"hylock": with_hylock, "redis": with_redis}[sys.argv[1]](*sys.argv[2:]))
