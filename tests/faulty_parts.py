"""Parts for `benchmarks.gpu`, in a module that its subprocesses can import."""

import os
import time

from benchmarks.gpu_workload import Result


def crash_process(workload):
    yield Result("Before the crash", 1)
    os._exit(1)


def hang_process(workload, wait_for_gpu):
    time.sleep(600)
