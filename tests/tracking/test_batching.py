import math
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from searchlab.tracking.batching import BatchingClient

KEYS = st.sampled_from("ab")
VALUES = st.sampled_from([0.0, -1.5, 2, math.nan, math.inf, -math.inf])
METRICS = st.lists(st.tuples(KEYS, VALUES, st.integers(1, 2), st.integers(0, 2)), max_size=6)
TAGS = st.dictionaries(KEYS | st.just("mlflow.runName"), st.sampled_from(["x", "é"]))


def write_run(client, batches):
    from mlflow.entities import Metric, Param, RunTag

    run_id = client.create_run("0", 5, {"a": "first"}, "name").info.run_id
    for metrics, tags in batches:
        run_tags = [RunTag(*tag) for tag in tags.items()]
        client.log_batch(run_id, [Metric(*metric) for metric in metrics], [Param("p", "1")], run_tags, synchronous=True)
    client.set_terminated(run_id, "FAILED", 9)
    return client.get_run(run_id).info.run_id


def read_rows(path, run_id):
    """Return the run's rows in every table that has any, without its id."""
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE c.name = 'run_uuid'"
        return sorted(
            f"{table} {row}".replace(run_id, "")
            for (table,) in database.execute(query).fetchall()
            for row in database.execute(f"SELECT * FROM {table} WHERE run_uuid = ?", [run_id])
        )


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(batches=st.lists(st.tuples(METRICS, TAGS), min_size=1, max_size=3))
def test_batched_rows_equal_those_of_mlflow(client, home, batches):
    expected = read_rows(home / "mlflow.db", write_run(client, batches))

    assert read_rows(home / "mlflow.db", write_run(BatchingClient(client), batches)) == expected
    assert len(expected) >= 4


def test_nothing_is_written_to_a_deleted_experiment(client):
    experiment_id = client.create_experiment("deleted")
    batching_client = BatchingClient(client)
    batching_client.create_run(experiment_id, 5, {}, "name")
    client.delete_experiment(experiment_id)

    with pytest.raises(LookupError, match="deleted"):
        batching_client.flush_writes()

    client.restore_experiment(experiment_id)
    assert not client.search_runs([experiment_id])
