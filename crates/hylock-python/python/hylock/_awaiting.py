"""Calls on an asyncio loop, with no thread and one descriptor for all of them."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from hylock import _native

T = TypeVar("T")
Managed = TypeVar("Managed", bound="AbstractAsyncContextManager[Any, None]")


class _Listener:
    """Passes the bell on to a loop's calls, for as long as it has any."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _native.Bell()
        self.calls: dict[int, asyncio.Event] = {}
        loop.add_reader(self.bell.fileno(), self._hear)

    def _hear(self) -> None:
        for key in self.bell.take():
            if key in self.calls:
                self.calls[key].set()


# Weak, so that the calls of a loop that was closed under them are collected, and so withdrawn.
_listeners: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Listener]
_listeners = weakref.WeakValueDictionary()


async def finish(call: _native.Call[T]) -> T:
    """Awaits a call. Cancelling this withdraws it, even if it has just been granted."""
    loop = asyncio.get_running_loop()
    listener = _listeners.get(loop)
    if listener is None:
        listener = _listeners[loop] = _Listener(loop)
    key = id(call)
    news = listener.calls[key] = asyncio.Event()
    timer = None if call.timeout is None else loop.call_later(call.timeout, call.expire)
    try:
        while not call.poll(listener.bell, key):
            await news.wait()
            news.clear()
        return call.result()
    finally:
        call.give_up()
        if timer is not None:
            timer.cancel()
        del listener.calls[key]
        if not listener.calls:
            _listeners.pop(loop, None)
            loop.remove_reader(listener.bell.fileno())


class Pending(Coroutine[Any, Any, Managed]):
    """A coroutine that can also be used in `async with`, without `await`."""

    def __init__(self, coroutine: Coroutine[Any, Any, Managed]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, Any, Managed]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> Managed:
        self._entered = await self._coroutine
        await self._entered.__aenter__()
        return self._entered

    async def __aexit__(self, *exception: Any) -> None:
        await self._entered.__aexit__(*exception)
