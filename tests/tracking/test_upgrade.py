"""`sync` on the runs and models that commit 73d894c stored."""

import sqlite3
from contextlib import closing

from formats.test_format_1 import expected  # noqa: F401

from searchlab import open_sweep
from searchlab.cli.mlflow import sync_mlflow
from searchlab.registry.client import fetch_model
from searchlab.registry.evaluation_log import read_evaluations
from searchlab.tracking.client import create_client
from searchlab.tracking.links import DESCRIPTION_TAG


def read_values(home):
    tables = ["metrics", "params", "tags", "model_version_tags", "model_versions"]
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        return {table: set(database.execute(f"SELECT * FROM {table}")) for table in tables}


def test_sync_adds_links_and_test_scores_to_format_1_and_loses_nothing(home):
    client = create_client()
    before = read_values(home)
    card_lines = set(client.get_model_version("finished", "1").description.splitlines())

    for name in ("finished", "confirmed"):
        sync_mlflow(name)

    after = read_values(home)
    assert before["metrics"] < after["metrics"] and before["params"] <= after["params"]
    assert {key for key, _, _ in before["tags"] - after["tags"]} == {"mlflow.runName"}
    (record,) = [record for record in read_evaluations() if record.model == "finished/1"]
    version = client.get_model_version("finished", "1")
    assert record.headline in version.description
    assert record.headline in fetch_model("finished").read_card()
    (removed_line,) = card_lines - set(version.description.splitlines())
    assert "`searchlab evaluate` gives that" in removed_line
    assert "#/models/finished/versions/1" in client.get_run(version.run_id).data.tags[DESCRIPTION_TAG]

    trial_run_id = open_sweep("confirmed").read_run_ids()["0"]
    (retrained, *_) = client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()], "run_name LIKE 'confirmed-000-seed-%'"
    )
    assert trial_run_id in retrained.data.tags[DESCRIPTION_TAG]
    assert f"#/experiments/{retrained.info.experiment_id}/" in client.get_run(trial_run_id).data.tags[DESCRIPTION_TAG]

    after = read_values(home)
    sync_mlflow("finished")
    assert read_values(home) == after
