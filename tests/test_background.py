"""Work off the event loop."""

import asyncio
import threading

import pytest

from ebph._background import Background
from ebph._errors import Failure

pytestmark = [pytest.mark.host_only, pytest.mark.beside]


def test_jobs_run_in_order_on_one_other_thread_even_if_nobody_waits():
    async def scenario():
        background, done = Background("test"), []
        for number in range(50):
            last = background.run(lambda n: done.append((n, threading.get_ident())), number)
        await last
        background.close()
        return done

    numbers, threads = zip(*asyncio.run(scenario()), strict=True)
    assert numbers == tuple(range(50))
    assert len(set(threads) - {threading.get_ident()}) == 1


def test_a_repeated_job_outlasts_its_failures_and_ends_when_cancelled():
    async def scenario():
        background, failures, bugs, last = Background("test"), [], [], asyncio.Event()
        errors = [Failure, KeyError, OSError]
        asyncio.get_running_loop().set_exception_handler(lambda _, c: bugs.append(c["exception"]))

        async def job():
            if errors:
                raise errors.pop(0)("no luck")
            last.set()

        task = background.repeat(lambda: 0.001, job, failures.append)
        await last.wait()
        background.close()
        await asyncio.wait([task])
        return list(map(type, failures)), list(map(type, bugs)), task.cancelled()

    assert asyncio.run(scenario()) == ([Failure, OSError], [KeyError], True)
