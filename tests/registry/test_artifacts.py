"""A registered model's files survive `mlflow gc` and a moved workspace, and are verified when they are loaded."""

import json
import shutil

import numpy as np
import pytest

from searchlab import UserError, load_registered, promote
from searchlab.registry.artifacts import EXPERIMENT_NAME
from searchlab.registry.client import fetch_model
from searchlab.tracking.client import create_client, get_tracking_uri

INPUTS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def register_run_artifact(name, package, run_id, temp_directory):
    """Register a copy of `package` as format 1 did: as a run artifact, without checksums."""
    shutil.copytree(package, temp_directory, ignore=shutil.ignore_patterns("checksums.json"))
    manifest = json.loads((temp_directory / "searchlab.json").read_text())
    del manifest["task_class"], manifest["causal"]
    (temp_directory / "searchlab.json").write_text(json.dumps(manifest | {"format": 1}))
    client = create_client()
    client.log_artifacts(run_id, str(temp_directory), name)
    client.create_registered_model(name)
    client.create_model_version(name, f"{client.get_run(run_id).info.artifact_uri}/{name}", run_id, {"code_version": 1})


def load_pyfunc(uri, monkeypatch):
    from mlflow import pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", get_tracking_uri())
    return pyfunc.load_model(uri)


def test_models_survive_the_garbage_collection_of_their_experiment(run_sweep, purge_experiment, tmp_path, monkeypatch):
    sweep = run_sweep()
    expected = sweep.load_best().predict(INPUTS)
    promotion = promote(model="v1.0")
    register_run_artifact("old", fetch_model("v1.0").path, promotion.run_id, tmp_path / "old")
    run_artifact = fetch_model("old/1").path

    purge_experiment(sweep, get_tracking_uri())
    assert not run_artifact.exists()
    for reference in ("v1.0", "old/1"):
        np.testing.assert_array_equal(load_registered(reference).predict(INPUTS), expected)
    assert fetch_model("old/1").manifest.causal
    served = load_pyfunc("models:/v1.0@champion", monkeypatch)
    np.testing.assert_array_equal(served.predict(INPUTS)[["a", "b", "c"]], expected)

    client = create_client()
    client.delete_experiment(client.get_experiment_by_name(EXPERIMENT_NAME).experiment_id)
    assert promote(model="again").version == 1


def test_moved_workspace_keeps_its_models_and_writes_nothing_to_its_old_path(run_sweep, home, tmp_path, monkeypatch):
    sweep = run_sweep({"blur": 0.2})
    promote(trial=0)
    expected = load_registered("s").predict(INPUTS)
    register_run_artifact("old", fetch_model("s").path, sweep.read_run_ids()["0"], tmp_path / "old")
    new_home = home.rename(tmp_path / "moved here")
    monkeypatch.setenv("SEARCHLAB_HOME", str(new_home))

    for reference in ("s", "old/1"):
        np.testing.assert_array_equal(load_registered(reference).predict(INPUTS), expected)
    assert promote().version == 2
    assert all(fetch_model(reference).path.is_relative_to(new_home) for reference in ("s/1", "s/2", "old/1"))
    served = load_pyfunc("models:/s/1", monkeypatch)
    np.testing.assert_array_equal(served.predict(INPUTS)[["a", "b", "c"]], expected)
    assert not home.exists()


def test_corrupt_model_is_rejected_and_can_be_replaced(run_sweep, monkeypatch):
    run_sweep()
    promote()
    path = fetch_model("s").path
    for name in ("weights/model.json", "sources.zip", "searchlab.json", "checksums.json"):
        content = (path / name).read_bytes()
        (path / name).write_bytes(content.replace(b"1", b"2", 1))
        with pytest.raises(UserError, match=r"is corrupt: .* has changed.*s/1"):
            load_registered("s")
        (path / name).unlink()
        with pytest.raises(UserError, match=f"is corrupt: {name} is missing"):
            load_registered("s")
        with pytest.raises(ValueError, match=f"is corrupt: {name} is missing"):
            load_pyfunc(str(path), monkeypatch)
        (path / name).write_bytes(content)

    shutil.rmtree(path)
    with pytest.raises(UserError, match=r"s/1, are missing or corrupt.*--replace"):
        promote()
    assert promote(replace_champion=True).version == fetch_model("s").version == 2
