"""The driver's wait for the MLflow mirror, once a sweep has stopped."""

import logging
import time

from searchlab.study.sweep import Sweep

FIRST_LOG_DELAY_SECONDS = 3.0
LOG_INTERVAL_SECONDS = 10.0

logger = logging.getLogger("searchlab")


class SyncProgressLogger:
    """Logs nothing if the mirror catches up within FIRST_LOG_DELAY_SECONDS."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._next_log_time = time.monotonic() + FIRST_LOG_DELAY_SECONDS

    def log_progress(self, synced_count: int) -> None:
        """`synced_count` is 0 until the mirror has started, even if MLflow already has trials."""
        if time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
            progress = f", which has {synced_count} of {len(self._sweep.trials)} trials" if synced_count else ""
            logger.warning("Waiting for MLflow%s. After Ctrl-C, `searchlab sync` copies the rest.", progress)
