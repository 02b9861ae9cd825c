"""An event loop on virtual time, whose callbacks belong to processes that can be frozen or killed."""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque

START = 1_800_000_000.0
PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    """A simulated process. Once it is dead, none of its code runs again, not even a `finally`."""

    dead = False
    frozen_until = 0.0

    def context(self):
        context = contextvars.Context()
        context.run(PROCESS.set, self)
        return context


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = START
        self.errors = []
        self.is_runaway = False
        """Set this to give up on a schedule that will never go quiet."""
        self._ready, self._timers, self._order = deque(), [], itertools.count()
        # Tasks are kept to the end, so that the garbage collector cannot run their cleanup at a random moment.
        self._tasks = {}

    def time(self):
        return self.now

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def is_running(self):
        return True

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        task = asyncio.Task(coro, loop=self, name=name, context=context)
        self._tasks[task] = PROCESS.get() if context is None else context.get(PROCESS)
        return task

    def call_soon(self, callback, *args, context=None):
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def outside(self, delay, callback, *args):
        """Schedules a callback that runs even if the calling process dies or freezes."""
        self.call_at(self.now + delay, callback, *args, context=contextvars.Context())

    def run_in_executor(self, executor, function, *args):
        future = self.create_future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def call_exception_handler(self, context):
        self.errors.append(context.get("exception") or context["message"])

    def run_until_quiet(self, max_callbacks=400_000):
        """Runs until nothing is scheduled. Returns False if that takes more than `max_callbacks`."""
        ready, timers, outer = self._ready, self._timers, asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            for _ in range(max_callbacks):
                if self.is_runaway:
                    break
                if ready:
                    when, handle = self.now, ready.popleft()
                elif timers:
                    when, _, handle = heapq.heappop(timers)
                else:
                    return True
                process = handle._context.get(PROCESS)
                if handle._cancelled or (process and process.dead):
                    continue
                self.now = max(self.now, when)
                if process and process.frozen_until > self.now:
                    heapq.heappush(timers, (process.frozen_until, next(self._order), handle))
                else:
                    handle._run()
            return False
        finally:
            asyncio._set_running_loop(outer)

    def complete(self, coro):
        task = self.create_task(coro, context=contextvars.Context())
        self.run_until_quiet()
        return task.result()

    def unheard_errors(self):
        unheard = [(task.exception(), process) for task, process in self._tasks.items() if task._log_traceback]
        return [*self.errors, *(error for error, process in unheard if not (process and process.dead))]

    def close(self):
        for task in self._tasks:
            if not task.done():
                task._log_destroy_pending = False
                task.get_coro().close()
        self._tasks.clear()
        self._ready.clear()
        self._timers.clear()
