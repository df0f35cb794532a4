"""An event loop in virtual time, on which whole programs can be frozen or killed."""

import asyncio
import heapq
from collections import deque
from contextvars import Context, ContextVar, copy_context
from itertools import count

TICK = 1e-5  # Work takes time, so code that spins on the clock gets somewhere.
MAX_CALLBACKS = 500_000


class Incarnation:
    """One start of a program. A kill pauses it for ever, so no `finally` block runs."""

    def __init__(self):
        self.paused = False
        self.parked = []
        self.context = Context()
        self.context.run(_INCARNATION.set, self)


_INCARNATION = ContextVar("incarnation")


class Stuck(Exception):
    pass


class _Call:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments = function, arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.function = None


class _Task(asyncio.Task):
    """Task groups keep sets of tasks, whose order must not depend on addresses in memory."""

    def __init__(self, coroutine, number, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class OrderedEvent(asyncio.Event):
    """The order of a set of events must not depend on addresses in memory either."""

    def __init__(self):
        super().__init__()
        self._number = next(asyncio.get_running_loop().numbers)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.numbers = count()
        self.outside = Incarnation()  # the world itself, which never pauses
        self._incarnations = []
        self._ready = deque()
        self._timers = []
        self._tasks = []
        self._stopped = False

    def time(self):
        return self.now

    def call_soon(self, function, *arguments, context=None):
        self._ready.append(call := _Call(function, arguments, context))
        return call

    def call_at(self, when, function, *arguments, context=None):
        call = _Call(function, arguments, context)
        heapq.heappush(self._timers, (when, next(self.numbers), call))
        return call

    def call_later(self, delay, function, *arguments, context=None):
        return self.call_at(self.now + delay, function, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        self._tasks.append(task := _Task(coro, next(self.numbers), loop=self, **options))
        return task

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Ignores results that nobody fetched, since a killed program leaves those behind."""

    def after(self, delay, function, *arguments):
        """Call it later, whatever becomes of the program that asks."""
        return self.call_at(self.now + delay, function, *arguments, context=self.outside.context)

    def new_incarnation(self):
        self._incarnations.append(incarnation := Incarnation())
        return incarnation

    def resume(self, incarnation):
        incarnation.paused = False
        self._ready.extend(incarnation.parked)
        incarnation.parked.clear()

    def stop(self):
        self._stopped = True

    def run(self, main):
        """Run until `stop`, and then unwind every task, those of killed programs too."""
        asyncio._set_running_loop(self)
        try:
            self.create_task(main, context=self.outside.context)
            self._run_until_stopped()
        finally:
            self._stopped = True
            self._unwind()
            asyncio._set_running_loop(None)

    def _run_until_stopped(self):
        ready, timers = self._ready, self._timers
        for _ in range(MAX_CALLBACKS):
            if self._stopped:
                return
            if ready and (not timers or timers[0][0] > self.now):
                call = ready.popleft()
            else:
                when, _, call = heapq.heappop(timers)
                if when > self.now:
                    self.now = when
            if call.function is None:
                continue
            if (incarnation := call.context[_INCARNATION]).paused:
                incarnation.parked.append(call)
            else:
                self.now += TICK
                call.context.run(call.function, *call.arguments)
        raise Stuck(f"something spins: {MAX_CALLBACKS:,} callbacks have run")

    def _unwind(self):
        for incarnation in self._incarnations:
            self.resume(incarnation)
        while tasks := [task for task in self._tasks if not task.done()]:
            for task in tasks:
                task.cancel()
            while self._ready:
                if (call := self._ready.popleft()).function is not None:
                    call.context.run(call.function, *call.arguments)
