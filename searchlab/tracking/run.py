"""One MLflow run, with a cache of its contents so that only changes are sent."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from searchlab.tracking.text import sanitize_value

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric


@dataclass
class MirroredRun:
    client: "MlflowClient"
    run_id: str
    status: str = "RUNNING"
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest value of each key."""
    end_time: int | None = None
    """In milliseconds."""
    epoch_count: int = 0
    """The number of the journal's epochs that the run is known to have."""

    def log_changes(
        self,
        tags: Mapping[str, str],
        params: Mapping[str, str],
        summary: Mapping[str, float],
        history: Sequence["Metric"] = (),
    ) -> None:
        """Send `history`, and the other values that the run lacks. `summary` is logged at step 0."""
        from mlflow.entities import Metric, Param, RunTag

        now = to_milliseconds(time.time())
        # The summary comes first, because the UI's comparison page plots the first metric that was logged.
        metrics = [Metric(key, value, now, 0) for key, value in summary.items() if self.metrics.get(key) != value]
        metrics += history
        new_params = {key: sanitize_value(value) for key, value in params.items() if key not in self.params}
        tags = {key: sanitize_value(value) for key, value in tags.items()}
        self.client.log_batch(
            self.run_id,
            metrics,
            [Param(key, value) for key, value in new_params.items()],
            [RunTag(key, value) for key, value in tags.items() if self.tags.get(key) != value],
            synchronous=True,
        )
        self.metrics.update((metric.key, metric.value) for metric in metrics)
        self.params.update(new_params)
        self.tags.update(tags)

    def set_status(self, status: str, end_time: float | None = None) -> None:
        if self.status != status or (end_time and to_milliseconds(end_time) != self.end_time):
            self.end_time = to_milliseconds(end_time or time.time())
            self.client.set_terminated(self.run_id, status, self.end_time)
            self.status = status


def to_milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
