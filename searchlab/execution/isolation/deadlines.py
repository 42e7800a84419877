"""How long a task's calls into the user's code may take."""

import time

from searchlab.study.messages import TimeLimits, TrialFailure

IMPORT_ALLOWANCE_SECONDS = 30.0
"""Added to the limits of an import, so that a short `trial_timeout` does not count the libraries' start."""
MIN_OVERTIME_SECONDS = 10.0
OVERTIME_EPOCHS = 2
"""Once `time` has expired, a call may continue for this multiple of the longest epoch."""


class Deadlines:
    def __init__(self, limits: TimeLimits) -> None:
        self._limits = limits
        self._budget_deadline = time.monotonic() + limits.budget
        self._used_seconds = limits.used
        self._longest_call_seconds = limits.longest_epoch

    def record_call(self, seconds: float) -> None:
        self._used_seconds += seconds
        self._longest_call_seconds = max(self._longest_call_seconds, seconds)

    def get_call_limit(self) -> tuple[float, TrialFailure]:
        """Return the seconds that the next call may take, and the failure if it takes longer."""
        return self._get_limit(self._limits.timeout - self._used_seconds)

    def get_import_limit(self) -> tuple[float, TrialFailure]:
        seconds, failure = self._get_limit(self._limits.timeout)
        message = f"{failure.message} Its import had not finished {IMPORT_ALLOWANCE_SECONDS:g} s later."
        return seconds + IMPORT_ALLOWANCE_SECONDS, TrialFailure(failure.kind, message)

    def _get_limit(self, timeout_seconds: float) -> tuple[float, TrialFailure]:
        overtime_seconds = max(MIN_OVERTIME_SECONDS, OVERTIME_EPOCHS * self._longest_call_seconds)
        budget_seconds = max(0, self._budget_deadline - time.monotonic()) + overtime_seconds
        if budget_seconds < timeout_seconds:
            return budget_seconds, TrialFailure("time", f"Exceeded the sweep's `time` by {overtime_seconds:.0f} s.")
        return timeout_seconds, TrialFailure("failed", f"Exceeded trial_timeout ({self._limits.timeout:g} s).")
