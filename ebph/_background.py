"""Work that must not hold up the daemon's event loop."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from ebph._errors import Failure

_P = ParamSpec("_P")
_T = TypeVar("_T")
_LONGEST_SLEEP = 0.5  # An interval may be set shorter while it is waited for.


class Background:
    """One owner's tasks, and a thread that runs its blocking jobs one at a time, in order.

    The thread starts with the first job. With more `threads` there is no order, and a brief job
    that needs none can use `asyncio.to_thread`.
    """

    def __init__(self, name: str, threads: int = 1) -> None:
        self._thread = ThreadPoolExecutor(threads, name)
        self._tasks: set[asyncio.Future[object]] = set()

    def run(
        self, job: Callable[_P, _T], *arguments: _P.args, **keywords: _P.kwargs
    ) -> asyncio.Future[_T]:
        """Queues the job at once, whether or not the result is awaited."""
        call = functools.partial(job, *arguments, **keywords)
        return asyncio.get_running_loop().run_in_executor(self._thread, call)

    def spawn(self, work: Awaitable[object]) -> asyncio.Future[object]:
        """Lets the work go on by itself, until it ends or `cancel` is called."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def repeat(
        self,
        interval: Callable[[], float],
        job: Callable[[], Awaitable[object]],
        on_failure: Callable[[Failure | OSError], None],
    ) -> asyncio.Future[object]:
        """Runs the job after every pause of `interval()` seconds, also after it has failed."""

        async def loop() -> None:
            while True:
                began = time.monotonic()
                while (left := began + interval() - time.monotonic()) > 0:
                    await asyncio.sleep(min(left, _LONGEST_SLEEP))
                try:
                    await job()
                except (Failure, OSError) as error:
                    on_failure(error)
                except Exception as error:  # A bug in one run must not silently end all the rest.
                    details = {"message": "A repeated job failed", "exception": error}
                    asyncio.get_running_loop().call_exception_handler(details)

        return self.spawn(loop())

    def cancel(self) -> None:
        """Cancels the tasks. The thread still takes jobs."""
        for task in list(self._tasks):
            task.cancel()

    def close(self, wait: bool = True) -> None:
        """Cancels the tasks, and ends the thread. Without `wait`, queued jobs are dropped."""
        self.cancel()
        self._thread.shutdown(wait, cancel_futures=not wait)
