import hashlib
import json
import os
import socket
import subprocess
import sys
from statistics import fmean

import pytest
import toy
from inline import SimulatedCrash, run_inline, use_inline_executor

from searchlab import Sweep, UserError, confirm, open_sweep, promote
from searchlab.models.confirmation import read_confirmation
from searchlab.registry.client import fetch_model
from searchlab.report.builder import build_report
from searchlab.study.origin import format_trial_number
from searchlab.tracking.client import create_client


@pytest.fixture(autouse=True)
def train_inline(monkeypatch, database):
    use_inline_executor(monkeypatch)


def test_optimistic_trial_is_detected_and_confirmed_winner_is_promoted(run_centroids, monkeypatch):
    sweep = run_centroids({"blur": 4, "fault": "lucky"}, {"blur": 0.1, "memory": 0.6}, {"blur": 3}, finalists=2)
    assert sweep.get_winner().number == 1
    assert read_confirmation(sweep) is None

    confirmation = confirm(sweep, top=2, seeds=8)

    assert [result.label for result in confirmation.configurations] == ["trial 2", "defaults", "trial 1"]
    assert not set(confirmation.seeds) & {trial.seed for trial in sweep.trials}
    assert confirmation.overstatement.mean == pytest.approx(1 - fmean(confirmation.configurations[2].values))
    assert confirmation.overstatement.low > 0.1
    assert confirmation.groups == ["d3", "d4", "d5", "d6"]
    difference = confirmation.differences[1]
    assert difference.detected
    assert difference.over_groups.mean == pytest.approx(difference.over_seeds.mean)  # accuracy is a mean over videos
    assert "trial 2, is better than" in confirmation.verdict
    use_inline_executor(monkeypatch, crash_after=0)  # fails if anything is trained again
    assert read_confirmation(sweep) == confirmation == confirm(sweep)
    assert len(list((sweep.path / "confirm").iterdir())) == 1
    use_inline_executor(monkeypatch)

    retrained = Sweep(sweep.path / confirmation.directory)
    assert len(retrained.local_storage.list_keys()) == 8
    run_ids = retrained.read_run_ids().values()
    assert sum(bool(create_client().list_artifacts(run_id, "checkpoint")) for run_id in run_ids) == 8

    manifest = promote(sweep).manifest
    assert (manifest.trial, manifest.retrained, manifest.confirmed["mean"]) == (
        2,
        False,
        confirmation.winner.score.mean,
    )


def test_retrained_defaults_replace_an_unstable_champion(run_centroids):
    sweep = run_centroids({"blur": 0, "fault": "unstable"}, finalists=1)
    assert promote(sweep).manifest.trial == 1

    confirmation = confirm(sweep, seeds=4)
    assert [(result.label, result.failed_count) for result in confirmation.configurations] == [
        ("defaults", 0),
        ("trial 1", 2),
    ]
    assert "On 2 of 4 seeds, trial 1 diverged or failed" in confirmation.verdict

    promotion = promote(sweep)
    assert (promotion.version, promotion.manifest.retrained, promotion.manifest.params) == (2, True, {})
    report = build_report(sweep)
    assert report.summary["Champion"].startswith(f"s/2 is {promotion.manifest.describe_origin()}.")
    assert [row[0] for row in report.tables_by_name["models"].rows] == ["s/2 (champion)", "s/1"]
    assert f"seed {promotion.manifest.seed} (the champion, s/2)" in report.tables_by_name["baselines"].caption
    assert f"seed: {promotion.manifest.seed}\n" in report.blocks_by_title["Reproduce"][1].text
    assert promotion.manifest.value == max(confirmation.winner.values)
    run = create_client().get_run(promotion.run_id)
    assert float(run.data.metrics["val/accuracy"]) == promotion.manifest.value
    assert run.info.run_name == f"s-000-seed-{promotion.manifest.seed}"
    retrained = Sweep(sweep.path / confirmation.directory)
    assert format_trial_number(retrained, retrained.trials[5]) == f"1, seed {confirmation.seeds[1]}"


@pytest.mark.parametrize("default", ["", " = field(default_factory=lambda: {'gain': 1})"])
def test_mapping_params_are_retrained_unchanged(tmp_path, default):
    (tmp_path / "gains.py").write_text(
        "from dataclasses import dataclass, field\n"
        "class Gains:\n"
        "    @dataclass\n"
        "    class Config:\n"
        f"        opt: dict{default}\n"
        "        depth: int = 1\n"
        "    def __init__(self, config, context): self.config = config\n"
        "    def step(self): return {'loss': -self.config.opt['gain'] - self.config.depth / 10}\n"
    )
    params = {"opt": {"choices": [{"gain": gain} for gain in (5, 9, 7)]}, "depth": {"choices": [2, 3]}}
    space = toy.make_space(trainable=f"{tmp_path}/gains.py:Gains", epochs=1, params=params, constraints=["depth >= 2"])
    confirmation = confirm(run_inline(space), seeds=3)
    assert [result.values for result in confirmation.configurations] == [[loss] * 3 for loss in (-9.3, -9.2, -7.3)]


def test_stopped_trial_is_promoted_without_its_confirmed_score():
    space = toy.make_space(trials=2, start=[{"x": 0.1}], params={"x": {"low": 0, "high": 1}})
    run_inline(space | {"trials": 1})
    sweep = run_inline(space | {"time": open_sweep().elapsed + 0.15})
    assert [trial.state for trial in sweep.trials] == ["completed", "stopped"]
    assert confirm(sweep, seeds=3).winner.trial == 1
    promote(sweep, trial=0)
    with pytest.raises(UserError, match="worse than the champion: its loss is"):
        promote(sweep, trial=1)
    stopped = promote(sweep, trial=1, replace_champion=True).manifest
    assert (stopped.confirmed, stopped.stopped_at) == (None, sweep.trials[1].epochs)
    assert promote(sweep, trial=0).manifest.trial == 0


def test_retrained_winner_is_assessed_before_promotion():
    space = toy.make_space(
        trainable=f"{toy.__file__}:Assessing", params={"x": {"choices": [4, 5]}}, assess={"factor": 4}
    )
    confirmation = confirm(run_inline(space), seeds=3)
    assert (confirmation.winner.label, confirmation.winner.trial) == ("defaults", None)  # x = 0 lies outside the space
    assert promote().manifest.metrics["assessed"] == 9
    assert (fetch_model("sweep").path / "weights" / "extra").exists()


def test_promotion_compares_confirmed_means(run_centroids):
    sweep = run_centroids({"blur": 0.9}, {"blur": 0.3}, seed=0)
    first = promote(sweep, trial=1).manifest
    confirmation = confirm(sweep)
    assert "on fresh seeds" in promote(sweep).manifest.checks[-1].detail
    assert first.trial != confirmation.winner.trial
    with pytest.raises(UserError, match="worse than the champion: its mean val/accuracy on fresh seeds"):
        promote(sweep, trial=1)


def test_trainable_without_data_is_compared_over_seeds_only():
    confirmation = confirm(run_inline(toy.make_space(trials=4, start=[{"x": 1}], asha=False)), seeds=3)
    assert (confirmation.winner.label, confirmation.groups) == ("trial 1", [])
    assert all(difference.over_groups is None for difference in confirmation.differences)
    assert confirmation.overstatement.mean == 0
    assert "Every seed gave the same score" in confirmation.verdict


def test_equal_configurations_have_no_detectable_difference():
    space = toy.make_space(params={"n": {"low": 1, "high": 9}, "noise": 1.0}, trials=4, asha=False)
    confirmation = confirm(run_inline(space))
    assert confirmation.verdict.startswith("No detectable difference")
    assert not any(difference.detected_over_seeds for difference in confirmation.differences)


def test_invalid_defaults_and_inactive_params_are_omitted():
    params = {"x": {"low": 1, "high": 3}, "deep": {"choices": [True, False]}}
    params["n"] = {"low": 5, "high": 9, "when": {"deep": True}}
    start = [{"x": 1.0, "deep": True}, {"x": 1.1, "deep": False}]
    sweep = run_inline(toy.make_space(params=params, start=start, constraints=["x > 0"], trials=4, asha=False))
    confirmation = confirm(sweep, top=2, seeds=3)
    assert [result.label for result in confirmation.configurations] == ["trial 1", "trial 2"]
    first, second = Sweep(sweep.path / confirmation.directory).trials[::3]
    assert (first.params, second.params) == (sweep.trials[1].params, {"x": 1.1, "deep": False})


def test_confirmation_is_stale_after_top_configurations_change():
    space = toy.make_space(params={"x": {"choices": [0, 3, 1]}}, sampler="grid", asha=False)
    confirm(run_inline(space | {"trials": 2}), seeds=3)
    sweep = run_inline(space | {"trials": 3})
    assert read_confirmation(sweep).stale
    with pytest.raises(UserError, match="searchlab confirm sweep` again"):
        promote(sweep)
    confirmation = confirm(sweep)
    assert (confirmation.winner.label, len(confirmation.seeds), read_confirmation(sweep).stale) == ("trial 2", 3, False)


def test_interrupted_confirmation_resumes(run_centroids, monkeypatch):
    sweep = run_centroids({"blur": 0.2})
    use_inline_executor(monkeypatch, crash_after=4)
    with pytest.raises(SimulatedCrash):
        confirm(sweep)
    assert read_confirmation(sweep) is None
    (path,) = (sweep.path / "confirm").iterdir()
    end_times = [trial.ended for trial in Sweep(path).trials[:4]]
    assert all(end_times)

    use_inline_executor(monkeypatch)
    resumed = Sweep(sweep.path / confirm(sweep).directory)
    assert [trial.ended for trial in resumed.trials[:4]] == end_times
    assert len(resumed.trials) == 10


def test_retraining_directory_order_and_seeds_are_stable():
    """If any of these changes, a confirmation that an earlier version began cannot resume."""
    sweep = run_inline(toy.make_space(trials=3, start=[{"x": 1.5}, {"x": 1.0}], asha=False, seed=7))
    retrained = Sweep(sweep.path / confirm(sweep, seeds=3, top=2).directory)
    key = hashlib.sha256(f'["{sweep.id}", 3, [2, 1], 2, null]'.encode()).hexdigest()[:6]
    assert retrained.path == sweep.path / "confirm" / f"sweep-confirm-{key}"
    expected = [(x, seed) for x in (0.0, 1.5, 1.0) for seed in (1008, 1009, 1010)]
    assert [(trial.params["x"], trial.seed) for trial in retrained.trials] == expected


def test_result_is_stored_when_mlflow_is_down(run_centroids, monkeypatch):
    sweep = run_centroids()
    messages = []
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}")
        assert confirm(sweep, seeds=3, note=messages.append) == read_confirmation(sweep)
    assert "The result is stored" in messages[-1]
    assert "MLFLOW_HTTP_REQUEST_MAX_RETRIES" not in os.environ


def test_changed_installed_code_is_rejected(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "installed_toy.py"
    path.write_text("from toy import Toy\n")
    sweep = run_inline(toy.make_space(trainable="installed_toy:Toy", trials=1))
    path.write_text("from toy import NoCheckpoints as Toy\n")
    with pytest.raises(UserError, match=r"Sweep sweep cannot be retrained.*installed_toy\.py"):
        confirm(sweep)


def test_invalid_requests_are_rejected(run_centroids):
    with pytest.raises(UserError, match="--seeds must be from 3"):
        confirm(run_centroids(), seeds=1)
    with pytest.raises(UserError, match="no usable trial"):
        confirm(run_centroids(name="nan", seed=1, params={"fault": "unstable"}))


def test_confirm_and_evaluate_import_no_heavy_library():
    code = (
        "import json, sys, searchlab.selection.confirm, searchlab.registry.evaluate; print(json.dumps([*sys.modules]))"
    )
    module_names = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert not {"numpy", "scipy", "torch", "ray", "mlflow"} & set(module_names)


def test_command_with_unknown_defaults_has_no_defaults_candidate():
    space = {"command": ["echo", "loss=${x}"], "metric": "loss", "mode": "min", "sampler": "grid"}
    sweep = run_inline(space | {"params": {"x": {"choices": [3, 1, 2]}}})
    configurations = confirm(sweep, seeds=3, top=2).configurations
    assert sorted(configuration.params["x"] for configuration in configurations) == [1, 2]
    assert all(configuration.label.startswith("trial") for configuration in configurations)
