import os
import platform
import subprocess
import sys

import pytest

# Prints how many blocks glibc maps for one 16 MiB request: 1 by default, 0 with the raised mmap threshold.
COUNT_MAPPED_BLOCKS = """
import ctypes
from searchlab.trainables.common.allocator import configure_allocator

class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("arena", "ordblks", "smblks", "hblks", *"abcdef")]

libc = ctypes.CDLL(None)
libc.mallinfo.restype = MallocInfo
configure_allocator()
initial_count = libc.mallinfo().hblks
libc.malloc(1 << 24)
print(libc.mallinfo().hblks - initial_count)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is specific to glibc")
@pytest.mark.parametrize(("worker_flag", "expected_count"), [(None, 1), ("0", 1), ("1", 0)])
def test_allocator_is_configured_only_in_a_worker_process(worker_flag, expected_count):
    environment = {name: value for name, value in os.environ.items() if name != "SEARCHLAB_WORKER"}
    if worker_flag is not None:
        environment["SEARCHLAB_WORKER"] = worker_flag
    output = subprocess.check_output([sys.executable, "-c", COUNT_MAPPED_BLOCKS], env=environment)
    assert int(output) == expected_count
