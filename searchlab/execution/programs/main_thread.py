"""Lend the main thread to a function: only there can it install signal handlers, as Lightning does."""

import os
import queue
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_is_free = threading.Event()


def lend_main_thread(run_until_exit: Callable[[], NoReturn]) -> NoReturn:
    """Run `run_until_exit`, which ends the process, on another thread, and wait on this one for `start_job`."""

    def run_or_exit() -> None:
        try:
            run_until_exit()
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    _is_free.set()
    threading.Thread(target=run_or_exit, name="searchlab", daemon=True).start()
    while True:
        _jobs.get()()
        _is_free.set()


def start_job(job: Callable[[], None]) -> None:
    """Run `job` on the main thread if that is lent and free, and otherwise on a new one."""
    if _is_free.is_set():
        _is_free.clear()
        _jobs.put(job)
    else:
        threading.Thread(target=job, daemon=True).start()
