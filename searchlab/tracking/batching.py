"""Writing many runs to an SQLite database in one transaction.

MLflow's API takes about ten transactions for one short trial, which is slower than a sweep can run such trials.
tests/tracking/test_batching.py checks that both write the same rows.
"""

import math
import sqlite3
import sys
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from searchlab.tracking.database import BUSY_TIMEOUT_SECONDS

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, Run, RunTag

MAX_PENDING_METRICS = 20_000
"""Bounds the time for which a transaction blocks the UI."""
RUN_NAME_TAG = "mlflow.runName"
METRIC_ROW = "(run_uuid, key, step, timestamp, value, is_nan) VALUES (?, ?, ?, ?, ?, ?)"
STATEMENTS = {
    "runs": [
        "INSERT INTO runs (run_uuid, experiment_id, name, start_time, artifact_uri, status, lifecycle_stage, user_id, "
        "source_type, source_name, source_version, entry_point_name) "
        "VALUES (?, ?, ?, ?, ?, 'RUNNING', 'active', 'unknown', 'UNKNOWN', '', '', '')"
    ],
    "tags": ["INSERT OR REPLACE INTO tags (run_uuid, key, value) VALUES (?, ?, ?)"],
    "params": ["INSERT OR IGNORE INTO params (run_uuid, key, value) VALUES (?, ?, ?)"],
    "metrics": [
        f"INSERT OR IGNORE INTO metrics {METRIC_ROW}",
        f"INSERT INTO latest_metrics {METRIC_ROW} ON CONFLICT (key, run_uuid) DO UPDATE "
        "SET (step, timestamp, value, is_nan) = (excluded.step, excluded.timestamp, excluded.value, excluded.is_nan) "
        "WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)",
    ],
    "statuses": ["UPDATE runs SET status = ?2, end_time = ?3 WHERE run_uuid = ?1"],
}
"""Each row starts with its run's id."""
ACTIVE_RUN_QUERY = (
    "SELECT 1 FROM runs JOIN experiments USING (experiment_id) "
    "WHERE run_uuid = ? AND runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'"
)


class BatchingClient:
    """An MlflowClient that defers three methods until `flush_writes`, or until any other method is used."""

    def __init__(self, client: "MlflowClient") -> None:
        self._client = client
        self._artifact_locations: dict[str, str] = {}
        self._rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in STATEMENTS}

    def __getattr__(self, name: str) -> Any:
        self.flush_writes()
        return getattr(self._client, name)

    def create_run(self, experiment_id: str, start_time: int, tags: dict[str, str], run_name: str) -> "Run":
        from mlflow.entities import Run, RunData, RunInfo
        from mlflow.utils.uri import append_to_uri_path

        if experiment_id not in self._artifact_locations:
            self._artifact_locations[experiment_id] = self._client.get_experiment(experiment_id).artifact_location
        run_id = uuid.uuid4().hex
        artifact_uri = append_to_uri_path(self._artifact_locations[experiment_id], run_id, "artifacts")
        self._rows["runs"].append((run_id, int(experiment_id), run_name, start_time, artifact_uri))
        self._rows["tags"] += [(run_id, *tag) for tag in (tags | {RUN_NAME_TAG: run_name}).items()]
        return Run(RunInfo(run_id, experiment_id, "unknown", "RUNNING", start_time, None, "active"), RunData())

    def log_batch(
        self,
        run_id: str,
        metrics: Sequence["Metric"],
        params: Sequence["Param"],
        tags: Sequence["RunTag"],
        **options: Any,
    ) -> None:
        if any(tag.key == RUN_NAME_TAG for tag in tags) or any(metric.model_id for metric in metrics):
            self.flush_writes()  # MLflow also writes these to other tables
            self._client.log_batch(run_id, metrics, params, tags, **options)
            return
        if len(self._rows["metrics"]) > MAX_PENDING_METRICS:
            self.flush_writes()
        self._rows["tags"] += [(run_id, tag.key, tag.value) for tag in tags]
        self._rows["params"] += [(run_id, param.key, param.value) for param in params]
        self._rows["metrics"] += [
            (run_id, metric.key, metric.step, metric.timestamp, *_encode_value(metric.value)) for metric in metrics
        ]

    def set_terminated(self, run_id: str, status: str, end_time: int) -> None:
        self._rows["statuses"].append((run_id, status, end_time))

    def flush_writes(self) -> None:
        """As MLflow does, write nothing to a deleted run or experiment: raise LookupError instead."""
        run_ids = {row[0] for rows in self._rows.values() for row in rows}
        if not run_ids:
            return
        path = get_sqlite_path(self._client.tracking_uri)
        assert path
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as database, database:
            for name, statements in STATEMENTS.items():
                for statement in statements:
                    database.executemany(statement, self._rows[name])
            for run_id in run_ids:
                if not database.execute(ACTIVE_RUN_QUERY, [run_id]).fetchall():
                    raise LookupError(f"MLflow's run {run_id} or its experiment has been deleted.")
        for rows in self._rows.values():
            rows.clear()


def get_sqlite_path(uri: str) -> Path | None:
    path = Path(uri.removeprefix("sqlite:///"))
    return path if uri.startswith("sqlite:///") and path.is_file() else None


def _encode_value(value: float) -> tuple[float, bool]:
    """Return the columns `value` and `is_nan`. MLflow stores an infinity as the largest float."""
    if math.isnan(value):
        return 0.0, True
    return min(max(value, -sys.float_info.max), sys.float_info.max), False
