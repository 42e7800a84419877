"""Keep the driver responsive when Ray dies. A call into Ray would then block for a minute and abort the process."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from searchlab.errors import Failure, UserError

MONITORED_METHODS = ("step", "count_slots")
CHECK_INTERVAL_SECONDS = 1.0


class MonitoredExecutor:
    """A proxy that runs the executor's MONITORED_METHODS on a helper thread, which it abandons if Ray dies.

    `check_ray(is_blocked)` raises Failure if Ray is dead. It runs before each call, and periodically during one.
    """

    def __init__(self, executor: object, check_ray: Callable[[bool], None]) -> None:
        self._executor = executor
        self._check_ray = check_ray
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        # Not a ThreadPoolExecutor, because the interpreter would wait for its blocked thread on exit.
        self._thread = threading.Thread(target=self._run_calls, daemon=True)
        self._thread.start()

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._executor, name)
        if name in MONITORED_METHODS and threading.current_thread() is not self._thread:
            return partial(self._call_method, attribute)
        return attribute

    def close(self) -> None:
        self._calls.put(None)
        self._thread.join(CHECK_INTERVAL_SECONDS)

    def _call_method(self, method: Callable[..., Any], *arguments: Any) -> Any:
        self._check_ray(False)
        future: Future[Any] = Future()
        self._calls.put((partial(method, *arguments), future))
        while not wait([future], CHECK_INTERVAL_SECONDS).done:
            self._check_ray(True)
        if not isinstance(future.exception(), UserError | Failure | None):
            time.sleep(CHECK_INTERVAL_SECONDS)  # Ray's death may be the cause, and takes a moment to detect.
            self._check_ray(True)
        return future.result()

    def _run_calls(self) -> None:
        threadpool_limits(1, user_api="openmp")  # OpenMP's limit is per thread, and the sampler runs on this one.
        for function, future in iter(self._calls.get, None):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
