"""SIGINT, SIGTERM, SIGHUP and `searchlab stop` as exceptions, which the driver can defer."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from searchlab.errors import Failure

POLL_INTERVAL_SECONDS = 0.2


class SignalHandler:
    """A context manager that raises KeyboardInterrupt on SIGINT and Failure on the others, in the main thread only."""

    def __init__(self) -> None:
        self.exceptions: list[BaseException] = []
        """One for each signal received."""
        self._is_deferring = False
        self._stop_exception: Failure | None = None
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # `nohup` ignores it.
                numbers.append(signal.SIGHUP)
            for number in numbers:
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *exception_info: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Append to `exceptions` without raising, so that a signal cannot interrupt an update of the journal."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False

    @contextmanager
    def poll_for_stop(self, should_stop: Callable[[], bool]) -> Iterator[None]:
        """Once `should_stop()` is true, act as on a signal. That also ends a long wait, as for a cluster's nodes."""
        has_ended = threading.Event()

        def poll_until_stop() -> None:
            while not has_ended.wait(POLL_INTERVAL_SECONDS):
                if should_stop() and not self.exceptions:
                    self._send_exception(Failure("Stopped by `searchlab stop`."))
                    return

        thread = threading.Thread(target=poll_until_stop, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def _send_exception(self, exception: Failure) -> None:
        if self._previous_handlers:
            self._stop_exception = exception
            os.kill(os.getpid(), signal.SIGINT)  # Not SIGTERM, whose handler `ray.init` replaces for a moment.
        else:
            self.exceptions.append(exception)

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGHUP and self.exceptions:
            return  # When a terminal closes, both the shell and the kernel send it. The second must not skip the save.
        name = signal.Signals(number).name
        exception = KeyboardInterrupt() if number == signal.SIGINT else Failure(f"Stopped by {name}.")
        exception = self._stop_exception or exception
        self._stop_exception = None
        self.exceptions.append(exception)
        if not self._is_deferring:
            raise exception
