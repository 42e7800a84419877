"""Whether a fork of this process would behave as a new process that had made the same imports."""

import contextlib
import ctypes
import fcntl
import io
import os
import stat
import sys
import threading
import time
import warnings
from pathlib import Path

from threadpoolctl import ThreadpoolController

DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
FORK_SAFE_THREAD_NAMES = ("jemalloc_bg_thd",)
OMP_PAUSE_SOFT = 1
ARROW_THREAD_COUNT = 3
"""With pools of one thread: for computation, for I/O and for signals. Arrow restarts them in a fork."""
THREAD_EXIT_TIMEOUT_SECONDS = 0.25


def find_hazard(inherited_descriptors: set[int]) -> str | None:
    """Return a predicate, such as "starts threads", for the first thing that a fork would lose or share."""
    if sys.platform != "linux":
        return "can be shared only on Linux"
    if _is_cuda_initialized():
        return "initialises CUDA"
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return "starts a process"
    for descriptor in list_descriptors() - inherited_descriptors:
        if not _can_share_descriptor(descriptor):
            return f"leaves {(DESCRIPTOR_DIRECTORY / str(descriptor)).readlink()} open for writing"
    if b" rw-s " in Path("/proc/self/maps").read_bytes():
        return "creates writable shared memory"
    if threading.active_count() > 1 or not _stop_native_threads():
        return "starts threads"
    return None


def fork_process() -> int:
    """`os.fork`, without its warning about the threads that `find_hazard` has accepted."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def list_descriptors() -> set[int]:
    paths = list(DESCRIPTOR_DIRECTORY.glob("*"))
    return {int(path.name) for path in paths if path.exists()}  # The listing's own descriptor is closed by now.


def get_read_offsets() -> dict[int, int]:
    """Return the offset of each file that is open for reading. Forks share it, so each must restore it."""
    descriptors = filter(_is_read_only_file, list_descriptors())
    return {descriptor: os.lseek(descriptor, 0, os.SEEK_CUR) for descriptor in descriptors}


def restore_read_offsets(offsets: dict[int, int]) -> None:
    for descriptor, offset in offsets.items():
        os.lseek(descriptor, offset, os.SEEK_SET)


def _is_read_only_file(descriptor: int) -> bool:
    is_read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
    return is_read_only and stat.S_ISREG(os.fstat(descriptor).st_mode)


def _can_share_descriptor(descriptor: int) -> bool:
    """Accept a file that is only read or only appended to, and a device such as /dev/null or NVML's."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    is_append_only = flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY
    return bool(_is_read_only_file(descriptor) or is_append_only or stat.S_ISCHR(os.fstat(descriptor).st_mode))


def _is_cuda_initialized() -> bool:
    """Ask the driver, so that the library makes no difference. Until `cuInit`, every call returns an error."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


def _stop_native_threads() -> bool:
    """Stop the thread pools that restart on demand, and return whether no other thread is running."""
    if not _count_native_threads():
        return True
    for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
        with contextlib.suppress(AttributeError):  # Its threads then remain. In a fork, libgomp would wait for them.
            library.dynlib.omp_pause_resource_all(OMP_PAUSE_SOFT)
    pid = fork_process()  # OpenBLAS stops its threads before a fork.
    if not pid:
        os._exit(0)
    os.waitpid(pid, 0)
    return _wait_for_thread_count(0) or _has_only_arrow_threads()


def _has_only_arrow_threads() -> bool:
    """Arrow's threads have no names and cannot be stopped, so bring them to a known number."""
    import pyarrow.csv

    cpu_count = pyarrow.cpu_count()
    io_thread_count = pyarrow.io_thread_count()
    pyarrow.csv.read_csv(io.BytesIO(b"a\n1\n"))  # starts a thread of each kind
    pyarrow.set_cpu_count(1)
    pyarrow.set_io_thread_count(1)
    result = _wait_for_thread_count(ARROW_THREAD_COUNT)
    pyarrow.set_cpu_count(cpu_count)
    pyarrow.set_io_thread_count(io_thread_count)
    return result


def _wait_for_thread_count(expected: int) -> bool:
    deadline = time.monotonic() + THREAD_EXIT_TIMEOUT_SECONDS
    while _count_native_threads() != expected:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _count_native_threads() -> int:
    """Exclude the main thread and FORK_SAFE_THREAD_NAMES."""
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has just exited.
            count += (task / "comm").read_text().strip() not in FORK_SAFE_THREAD_NAMES
    return count - 1
