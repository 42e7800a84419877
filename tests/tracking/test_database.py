"""The workspace's mlflow.db, after an upgrade of MLflow and after a move."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from searchlab import Failure
from searchlab.tracking.client import create_client, get_or_create_experiment

OLD_REVISION = "cbc13b556ace"
CRASH_DURING_MIGRATION = """
import os
from alembic.operations import Operations
from searchlab.tracking.client import create_client
create_table = Operations.create_table
Operations.create_table = lambda *args, **kwargs: (create_table(*args, **kwargs), os._exit(9))
create_client()
"""
READ_EXPERIMENT = """
from searchlab.tracking.client import create_client
print(create_client().get_experiment(1).name)
"""


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def dump_database(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


def list_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def create_old_database(path):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base
    from sqlalchemy import create_engine

    path.parent.mkdir()
    engine = create_engine(f"sqlite:///{path}")
    Base.metadata.create_all(engine)
    config = _get_alembic_config(str(engine.url))
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, OLD_REVISION)
    engine.dispose()
    execute_sql(path, "INSERT INTO experiments VALUES (1, 'old', '/none', 'active', 1, 1)")


def test_an_older_schema_is_migrated_once_despite_a_crash_and_concurrent_processes(home):
    path = home / "mlflow.db"
    create_old_database(path)
    original = dump_database(path)

    assert subprocess.run([sys.executable, "-c", CRASH_DURING_MIGRATION]).returncode == 9
    assert dump_database(path) == original

    with closing(sqlite3.connect(path)) as open_connection:
        processes = [
            subprocess.Popen([sys.executable, "-c", READ_EXPERIMENT], stdout=subprocess.PIPE) for _ in range(2)
        ]
        assert [process.communicate()[0] for process in processes] == [b"old\n"] * 2
        with open_connection:
            open_connection.execute("UPDATE experiments SET name = 'renamed' WHERE name = 'old'")
    assert create_client().get_experiment("1").name == "renamed"
    assert [file.name for file in home.glob("*.backup")] == [f"mlflow.db.{OLD_REVISION}.backup"]
    assert dump_database(home / f"mlflow.db.{OLD_REVISION}.backup") == original
    assert not list(home.glob("*.partial"))


def test_a_newer_schema_is_refused_and_left_unchanged(client, home):
    execute_sql(home / "mlflow.db", "UPDATE alembic_version SET version_num = 'ffffffffffff'")
    original = dump_database(home / "mlflow.db")

    with pytest.raises(Failure, match=r"(?s)cannot migrate .*mlflow.db from schema ffffffffffff.*newer MLflow"):
        create_client()

    assert dump_database(home / "mlflow.db") == original


def test_a_damaged_database_is_named_and_left_unchanged(home):
    home.mkdir()
    (home / "mlflow.db").write_text("not a database" * 100)

    with pytest.raises(Failure, match=f"{home}/mlflow.db: file is not a database"):
        create_client()

    assert (home / "mlflow.db").read_text() == "not a database" * 100


@pytest.mark.parametrize("change", ["move", "copy", "artifacts left behind"])
def test_a_relocated_workspace_keeps_its_files_and_leaves_the_old_path_alone(
    client, home, tmp_path, monkeypatch, change
):
    from mlflow.artifacts import download_artifacts

    experiment_id = get_or_create_experiment(client, "sweep")
    external_id = client.create_experiment("external", (tmp_path / "disk" / "artifacts").as_uri())
    run_id = client.create_run(experiment_id).info.run_id
    client.log_text(run_id, "of the run", "file.txt")
    model = client.create_logged_model(experiment_id, "model")
    (tmp_path / "file.txt").write_text("of the model")
    client.log_model_artifact(model.model_id, tmp_path / "file.txt")
    client.create_registered_model("model")
    client.create_model_version("model", model.artifact_location)

    new_home = tmp_path / "new home é"
    shutil.copytree(home, new_home, ignore=lambda *_: ["artifacts"] if change == "artifacts left behind" else [])
    if change == "move":
        shutil.rmtree(home)
    old_tree = list_tree(home)
    monkeypatch.setenv("SEARCHLAB_HOME", str(new_home))
    client = create_client()

    for target_id in (run_id, *(client.create_run(other).info.run_id for other in (experiment_id, "0"))):
        client.log_text(target_id, "new", "new.txt")
    client.log_model_artifact(model.model_id, tmp_path / "file.txt", "new")
    assert list_tree(home) == old_tree
    shutil.rmtree(home, ignore_errors=True)
    assert Path(client.download_artifacts(run_id, "file.txt")).read_text() == "of the run"
    for uri in (
        client.get_logged_model(model.model_id).artifact_location,
        client.get_model_version("model", "1").source,
        client.get_model_version_download_uri("model", "1"),
    ):
        assert (
            Path(download_artifacts(f"{uri}/file.txt", tracking_uri=client.tracking_uri)).read_text() == "of the model"
        )
    assert client.get_experiment(external_id).artifact_location == (tmp_path / "disk" / "artifacts").as_uri()
