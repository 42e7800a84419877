"""A `searchlab` command in the background, and its child processes."""

import contextlib
import subprocess
import sys
import time

import psutil

from searchlab import UserError, open_sweep

PROGRAM = (sys.executable, "-m", "searchlab")


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def wait_for_sweep(condition):
    def open_if_ready():
        with contextlib.suppress(UserError):
            sweep = open_sweep()
            return sweep if condition(sweep) else None

    return wait_until(open_if_ready)


class BackgroundCommand(subprocess.Popen):
    def __init__(self, *args, prefix=(), program=PROGRAM, env=None):
        self._descendants = set()
        super().__init__(
            [*prefix, *program, *map(str, args)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=env,
            start_new_session=True,
        )

    def list_descendants(self):
        """Return the live descendants, including those that an earlier call found and that are now orphans."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._descendants.update(psutil.Process(self.pid).children(recursive=True))
        return [process for process in self._descendants if _is_alive(process)]

    def __exit__(self, *exception):
        self.kill()
        super().__exit__(*exception)


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
