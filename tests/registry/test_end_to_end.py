"""Through the command line, real Ray, an MLflow server and MLflow's own model server."""

import shutil
import urllib.error

import media
import numpy as np
import pandas as pd
import pytest
from inline import invoke_command, run_inline
from mlflow_server import configure_authentication, post_request, run_mlflow_server
from PIL import Image

from searchlab import Failure, UserError, evaluate, predict, promote
from searchlab.registry.client import fetch_model
from searchlab.store import Store
from searchlab.video.data import Description, Video
from searchlab.video.ingest.images import resize_image


def test_cli_confirms_promotes_evaluates_and_predicts(run_sweep, cli, tmp_path):
    sweep = run_sweep({"blur": 0.1, "memory": 0.6})
    confirmed = cli("confirm", "--seeds", 3, "--json")
    assert confirmed["winner"] == "trial 1"
    assert confirmed["verdict"] in invoke_command("confirm")

    promoted = invoke_command("promote", "--json")
    assert (promoted["version"], promoted["trial"], promoted["confirmed"]["seeds"]) == (1, 1, 3)
    assert "evaluation 1 on these test videos" in cli("evaluate", "s").stdout

    np.save(tmp_path / "v.npy", sweep.open_dataset().videos("test")[0].inputs)
    assert cli("predict", "s/1", tmp_path / "v.npy", "--out", tmp_path / "v.csv", "--json")["frames"] == 60
    assert "champion" in invoke_command("models")
    assert "There is no model named 'nothing'" in cli("rollback", "nothing", code=2).stderr


def test_model_is_registered_on_a_server_and_served_without_searchlab(
    publish_dataset, purge_experiment, home, tmp_path, monkeypatch
):
    publish_dataset()
    server = tmp_path / "server"
    server.mkdir()
    shutil.copy(home / "mlflow.db", server)
    inputs = np.random.default_rng(0).normal(size=(500, 4))  # longer than any training video
    password = "correct-horse-battery"
    options = ["--backend-store-uri", f"sqlite:///{server}/mlflow.db", "--app-name", "basic-auth"]
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)
    with run_mlflow_server("server", *options, cwd=server, **configure_authentication(server, password)) as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        sweep = run_inline("sahc", overrides={"data": "d", "trials": 1, "epochs": 1})
        assert [check.outcome for check in promote(model="phases").manifest.checks[:4]] == ["passed"] * 4
        expected = sweep.load_best().predict(inputs)
        np.testing.assert_array_equal(fetch_model("phases").load_model().predict(inputs), expected)
        (fetch_model("phases").path / "weights" / "weights.safetensors").write_text("a corrupt cached copy")
        np.testing.assert_array_equal(fetch_model("phases").load_model().predict(inputs), expected)
        assert promote(model="phases").replaced == 1
        headline = evaluate("phases", note=pytest.fail).record.headline
        assert headline in fetch_model("phases").read_card()
        shutil.rmtree(home / "models")
        assert headline in (fetch_model("phases").path / "README.md").read_text()
        files = [file for root in (home, server) for file in root.rglob("*") if file.is_file()]
        assert not [file for file in files if password.encode() in file.read_bytes()]
        purge_experiment(sweep, f"sqlite:///{server}/mlflow.db")
        shutil.rmtree(home)

        isolated = tmp_path / "isolated"
        isolated.mkdir()
        (isolated / "sitecustomize.py").write_text("import sys\nsys.modules['searchlab'] = sys.modules['ray'] = None\n")
        serve = ["models", "serve", "-m", "models:/phases@champion", "--env-manager", "local"]
        with run_mlflow_server(*serve, cwd=isolated, PYTHONPATH=str(isolated)) as server_uri:
            for frames in (1, 500):
                table = post_request(server_uri, {"inputs": inputs[:frames].tolist()})
                np.testing.assert_allclose(table[["a", "b", "c"]], expected[:frames], atol=1e-5)
                assert table["Phase"].tolist() == ["abc"[index] for index in expected[:frames].argmax(1)]
            with pytest.raises(urllib.error.HTTPError) as raised:
                post_request(server_uri, {"inputs": inputs[:, :3].tolist()})
            assert "shape [frames, 4]" in raised.value.read().decode()

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(Failure, match=f"MLflow at {uri} failed"):
        fetch_model("phases")


def test_vae_returns_encodings_and_with_a_detector_tool_probabilities(tmp_path):
    from mlflow import pyfunc
    from safetensors.numpy import save_file

    from searchlab.trainables.vae import serve

    rng = np.random.default_rng(0)
    videos = [
        Video(split, split, np.arange(48), rng.integers(0, 256, (48, 64, 64, 3), np.uint8), tools=np.eye(48, 8))
        for split in ("train", "val", "test")
    ]
    Store().publish_dataset("frames", Description(tool_names=[*"abcdefgh"], fps=1), videos)
    space = {"trainable": "vae", "data": "frames", "metric": "val/ap_direct", "mode": "max", "epochs": 1, "trials": 1}
    sweep = run_inline(space | {"params": {"wide": 16, "narrow": 8, "latent": 2}, "assess": False})
    checks = {check.name: check.outcome for check in promote(model="vae").manifest.checks}
    assert (checks["score"], checks["causality"], checks["prediction"]) == ("passed", "passed", "not made")
    assert evaluate("vae").record.scores["metrics"]["ap_chance"] == pytest.approx(1 / 6)
    served = pyfunc.load_model(str(fetch_model("vae").path))
    assert served.predict(videos[0].inputs.astype(np.int64), params={"encode": True}).shape == (48, 2)
    frames = media.write_frames(tmp_path / "frames", range(3))
    out = tmp_path / "out.csv"
    with pytest.raises(UserError, match="no tool probability"):
        predict("vae", frames, out)
    assert not out.exists()

    detector = {"centre": np.zeros(2), "axes": np.eye(2), "slopes": np.ones((1, 4)), "intercepts": np.zeros(1)}
    save_file(detector, sweep.fetch_checkpoint(sweep.best) / serve.DETECTOR_FILE)
    promote(model="assessed")
    predict("assessed", frames, out)
    pixels = np.array([resize_image(Image.fromarray(media.create_frame(index)), (64, 64)) for index in range(3)])
    table = pd.read_csv(out)
    assert list(table) == ["Frame", "Tool"]
    np.testing.assert_allclose(table[["Tool"]], sweep.load_best().predict(pixels), atol=1e-6)
    predict("assessed", frames, out, stream=True)
    np.testing.assert_allclose(pd.read_csv(out), table, atol=1e-4)
