"""Explain why a trial's process ended without a result."""

import contextlib
import re
import signal
from pathlib import Path

from searchlab.study.messages import TrialFailure

VMSTAT_PATH = Path("/proc/vmstat")
EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
"""These come from the kernel, a scheduler or an administrator, and so are no fault of the trial."""
STACK_PATTERN = re.compile(r"(?:Current thread|Thread|Stack) [^(\n]{0,60}\(most recent call first\):\n(?:  .*\n)+")
RUNNER_FRAME_PATTERN = re.compile(r'  File "(.*/searchlab/execution/|<string>|<frozen ).*\n')
CHILD_KILLED_PATTERN = re.compile(r"SIGKILL|signal: Killed")
"""In the errors that joblib, `subprocess` and a DataLoader raise."""
MAX_QUOTED_LINES = 30


def count_oom_kills() -> int:
    """Return how many processes the kernel has killed for lack of RAM, in any cgroup. 0 if it does not say."""
    with contextlib.suppress(OSError):
        match = re.search(r"^oom_kill (\d+)", VMSTAT_PATH.read_text(), re.MULTILINE)
        return int(match[1]) if match else 0
    return 0


def classify_exit(exit_code: int, output: bytes) -> TrialFailure:
    if exit_code >= 0:
        return TrialFailure("failed", f"{quote_last_lines(output)}Its process exited with code {exit_code}.")
    names = {member.value: member.name for member in signal.Signals}
    cause = f"{names.get(-exit_code, -exit_code)} ({signal.strsignal(-exit_code)})"
    if -exit_code in EXTERNAL_SIGNALS:
        return TrialFailure("lost", f"Its process was killed by {cause}.")
    return TrialFailure("failed", f"{extract_stacks(output)}Its process crashed with {cause}.")


def classify_oom_kill(failure: TrialFailure, previous_kill_count: int) -> TrialFailure:
    """Return a "ram" failure if the kernel killed the trial or one of its processes, and otherwise `failure`."""
    if CHILD_KILLED_PATTERN.search(failure.message) and count_oom_kills() > previous_kill_count:
        return TrialFailure("ram", f"{failure.message}\nIt was killed because the machine ran out of RAM.")
    return failure


def quote_last_lines(output: bytes) -> str:
    """Return the end of `output`, without the stacks that `faulthandler` wrote."""
    lines = STACK_PATTERN.sub("", output.decode(errors="replace")).strip().splitlines()
    return "".join(f"{line}\n" for line in lines[-MAX_QUOTED_LINES:])


def extract_stacks(output: bytes) -> str:
    """Return the stacks that `faulthandler` wrote to `output`, without searchlab's frames and its serving thread."""
    stacks = STACK_PATTERN.findall(output.decode(errors="replace"))
    return RUNNER_FRAME_PATTERN.sub("", "".join(stack for stack in stacks if " in run_or_exit\n" not in stack))
