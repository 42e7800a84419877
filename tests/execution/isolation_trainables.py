"""Trainables that misbehave, and one whose score depends on every kind of process state."""

import ctypes
import fcntl
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

TABLE = np.arange(100.0)
RNG = np.random.default_rng(0)
SPLIT = [random.random(), np.random.rand(), torch.rand(1).item()]
SOURCE_FILE = Path(np.__file__).open("rb", buffering=0)  # noqa: SIM115
DAEMON = "import fcntl, time; fcntl.flock(file := open('lock', 'w'), fcntl.LOCK_EX); print(flush=True); time.sleep(600)"


def start_daemon():
    """It leaves the session, loses its parent, and holds the lock that `compute_fingerprint` needs."""
    command = ["sh", "-c", '"$@" &', "sh", sys.executable, "-I", "-S", "-c", DAEMON]
    subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True).stdout.readline()


def consume_random_numbers():
    while True:
        random.random()
        time.sleep(0.0001)


FAULTS = {
    "data": lambda: TABLE.fill(0),
    "generator": RNG.random,
    "offset": lambda: SOURCE_FILE.read(10),
    "environment": lambda: os.environ.update(SCALE="2"),
    "directory": lambda: os.chdir("/"),
    "arguments": lambda: sys.argv.append("--flag"),
    "seeds": lambda: (random.seed(1), np.random.seed(1), torch.manual_seed(1)),
    "dtype": lambda: torch.set_default_dtype(torch.float64),
    "grad": lambda: torch.set_grad_enabled(False),
    "flush": lambda: torch.set_flush_denormal(True),
    "monkeypatch": lambda: setattr(math, "sqrt", abs),
    "thread": lambda: threading.Thread(target=consume_random_numbers).start(),
    "alarm": lambda: signal.alarm(1),
    "daemon": start_daemon,
    "stdout": lambda: os.close(1),
    "raise": lambda: 1 / 0,
    "interrupt": lambda: signal.raise_signal(signal.SIGINT),
    "exit": lambda: os._exit(3),
    "segfault": lambda: ctypes.string_at(0),
    "kill-group": lambda: os.killpg(0, signal.SIGKILL),
}


def compute_fingerprint():
    with Path("lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.write(1, b"fingerprint\n")
    weights = torch.randn(3, requires_grad=True)
    weights.square().sum().backward()
    state = [
        (TABLE.sum(), RNG.random(), SPLIT, SOURCE_FILE.read(10), math.sqrt(2), list(set("abcdefgh"))),
        (os.environ.get("SCALE"), Path.cwd(), sys.argv, threading.active_count(), signal.alarm(0)),
        (random.random(), np.random.rand(), weights.grad.tolist(), torch.tensor(1e-40).mul(1).item()),
    ]
    return zlib.crc32(repr(state).encode())


class Misbehaving:
    @dataclass(frozen=True)
    class Config:
        faults: tuple[str, ...] = ()

    def __init__(self, config, context):
        self.faults = config.faults

    def step(self):
        for fault in self.faults:
            FAULTS[fault]()
        return {"loss": 0 if self.faults else compute_fingerprint()}
