"""How a program's processes find their trial and talk to it. Each of them imports this as it starts, so it is light."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

TRIAL_VARIABLE = "SEARCHLAB_TRIAL"
"""Holds the JSON that `Program` writes to describe its trial."""
RANK_VARIABLES = ("RANK", "LOCAL_RANK")
ACKNOWLEDGEMENT = b"\n"

thread_trial: ContextVar[str | None] = ContextVar("thread_trial", default=None)
"""Overrides TRIAL_VARIABLE in a function's own thread, because a trial's folds share one environment."""


def find_trial() -> dict[str, Any] | None:
    text = thread_trial.get() or os.environ.get(TRIAL_VARIABLE)
    return _parse_trial(text) if text else None


def is_first_rank() -> bool:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    return all(os.environ.get(name, "0") in ("0", "-1") for name in RANK_VARIABLES)


def send_request(request: Mapping[str, Any]) -> bool:
    """Block until the trial may continue, and return False if it has been stopped."""
    import socket

    trial = find_trial()
    assert trial
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(None)  # The program may have set a default.
        connection.connect(trial["socket"])
        connection.sendall(json.dumps(request).encode() + b"\n")
        return connection.recv(1) == ACKNOWLEDGEMENT
    return False


@functools.cache
def _parse_trial(text: str) -> dict[str, Any]:
    return json.loads(text)
