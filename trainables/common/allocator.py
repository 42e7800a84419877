"""glibc allocator settings for a sweep's worker process."""

import ctypes
import os
import sys

# Parameter numbers from glibc's malloc.h.
_M_MXFAST = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def configure_allocator() -> None:
    """Keep freed memory in the process, if `SEARCHLAB_WORKER` is 1.

    By default glibc returns each step's large tensors to the kernel, so the next step page-faults on them again.
    The settings are process-wide and permanent, so any other process, such as a notebook, is left unchanged.
    """
    if os.environ.get("SEARCHLAB_WORKER") != "1" or sys.platform != "linux":
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None:
        return
    mallopt(_M_TRIM_THRESHOLD, 1 << 29)
    mallopt(_M_MMAP_THRESHOLD, 1 << 25)  # the maximum that every glibc version accepts
    mallopt(_M_MXFAST, 0)  # otherwise each large request first consolidates all the small blocks that torch freed
