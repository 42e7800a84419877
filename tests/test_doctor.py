import os
import socket

import pytest

from searchlab import cmdstan, doctor
from searchlab.tracking.client import create_client


def get_states(report):
    return {check["name"]: check["state"] for check in report["checks"]}


def test_a_working_machine_passes_without_cmdstan_and_probes_are_deleted(cli, tmp_path):
    environment = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "CMDSTAN": "", "CUDA_VISIBLE_DEVICES": ""}
    report = cli("doctor", "--storage", tmp_path / "shared", "--json", env=os.environ | environment)
    assert report["ok"]
    assert get_states(report) == {
        **dict.fromkeys(["workspace", "mlflow", "storage", "ray"], "ok"),
        **dict.fromkeys(["gpus", "cmdstan"], "absent"),
    }
    assert "install-cmdstan" in report["checks"][-1]["remedy"]
    assert not list((tmp_path / "shared").iterdir())
    client = create_client()
    assert not client.search_runs([client.get_experiment_by_name(doctor.EXPERIMENT_NAME).experiment_id])


def test_each_failed_check_has_a_hint_and_no_password(cli, tmp_path):
    (tmp_path / "file").touch()
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed_port.getsockname())
        broken = {
            "SEARCHLAB_HOME": str(tmp_path / "file"),
            "MLFLOW_TRACKING_URI": f"http://me:hunter2@{address}",
            "CMDSTAN": str(tmp_path),
        }
        options = ["--address", address, "--storage", tmp_path / "file" / "x", "--json"]
        report = cli("doctor", *options, code=1, env=os.environ | broken)
    failed = [check for check in report["checks"] if check["state"] == "failed"]
    assert [check["name"] for check in failed] == ["workspace", "mlflow", "storage", "ray", "cmdstan"]
    assert all(check["remedy"] for check in failed)
    assert "hunter2" not in str(report)


def test_a_gpu_that_torch_cannot_use_is_a_failure(tmp_path, monkeypatch):
    import torch

    if torch.cuda.is_available():
        pytest.skip("torch can use a GPU here")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Fake'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert next(check for check in doctor.run_diagnostics() if check.name == "gpus").state == "failed"


def test_the_cmdstan_check_builds_and_runs_a_model():
    try:
        version = cmdstan.find_cmdstan().version
    except doctor.UserError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    assert version in doctor._check_cmdstan()
