"""Wait for a child process, and end everything that it started."""

import contextlib
import ctypes
import os
import signal
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
TERMINATE_TIMEOUT_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 0.01


def adopt_orphans() -> None:
    """Make this process the parent of each descendant whose own parent exits, such as a daemon."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def wait_for_process_tree(child_pid: int) -> int:
    """Return the child's exit code, once it has exited and no other descendant of this process is left."""
    pid, status = os.wait()
    while pid != child_pid:
        pid, status = os.wait()
    # multiprocessing's and joblib's resource trackers ignore SIGTERM, and free shared memory once the others are gone.
    deadline = time.monotonic() + TERMINATE_TIMEOUT_SECONDS
    while _reap_children():
        _signal_descendants(signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
        time.sleep(POLL_INTERVAL_SECONDS)
    return os.waitstatus_to_exitcode(status)


def _reap_children() -> bool:
    """Return whether a child is still running."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _signal_descendants(signal_number: int) -> None:
    import psutil

    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal_number)
