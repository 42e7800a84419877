"""Clean up after a supervisor that was killed. Ray's daemons die with it, but their workers and files would remain."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import psutil

# The shell costs nothing while it waits. It ignores SIGTERM, which Slurm sends to every process of a job.
WAIT_SCRIPT = 'trap "" TERM; read _; exec "$@"'


def start_guard(temp_directories: list[str]) -> "subprocess.Popen[bytes]":
    """Start a process that cleans up once the returned object's stdin closes, as it does when this process dies."""
    command = [sys.executable, "-P", "-m", __name__, *temp_directories]
    return subprocess.Popen(
        ["/bin/sh", "-c", WAIT_SCRIPT, "sh", *command], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    )


def kill_session() -> None:
    """Kill every other process in this session. Each of Ray's workers has its own process group."""
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid != os.getpid() and os.getsid(pid) == os.getsid(0):
                os.kill(pid, signal.SIGKILL)


def delete_directories(directories: list[str]) -> None:
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    kill_session()
    delete_directories(sys.argv[1:])
