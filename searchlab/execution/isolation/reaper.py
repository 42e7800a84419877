"""The parent of a template. It runs no user code, so it can always end the template's process tree."""

import contextlib
import os
import shutil
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from searchlab.errors import UserError
from searchlab.execution.isolation.process_tree import adopt_orphans, wait_for_process_tree


def run_reaper(control_descriptor: int, directory: str) -> None:
    """Report the template's pid and exit code on `control_descriptor`. Delete `directory` when stdin closes."""
    if os.fork():  # An exiting Ray worker sends SIGKILL to its direct children, so the reaper must be a grandchild.
        os.wait()
        os._exit(0)
    adopt_orphans()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    control = Connection(control_descriptor)
    os.set_inheritable(control_descriptor, False)
    template_pid = os.fork()
    if not template_pid:
        _start_template(control, Path(directory))
    os.setsid()  # to outlast a kill of Ray's session. Trials stay in it, because Linux may schedule by session.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    has_exited = threading.Event()
    watcher = threading.Thread(target=_kill_on_stdin_close, args=(template_pid, has_exited))
    watcher.start()
    exit_code = wait_for_process_tree(template_pid)
    has_exited.set()
    with contextlib.suppress(OSError):
        control.send(("template-exited", exit_code))
    watcher.join()
    shutil.rmtree(directory, ignore_errors=True)


def _start_template(control: Connection, directory: Path) -> None:
    try:
        os.setpgid(0, 0)
        control.send(("importing", os.getpid()))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        from searchlab.execution.isolation.template import run_template

        run_template(control, directory)
    except UserError as error:
        print(error, file=sys.stderr)
    except BaseException:  # also in a trial's process
        traceback.print_exc()
    finally:
        os._exit(1)  # The interpreter's own exit would wait for the user's threads.


def _kill_on_stdin_close(pid: int, has_exited: threading.Event) -> None:
    os.read(0, 1)
    if not has_exited.is_set():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
