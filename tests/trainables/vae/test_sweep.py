import pytest
from inline import run_inline

from searchlab import UserError, check_space
from searchlab.video.demo import frames as demo
from searchlab.video.tool_metrics import get_tool_presence


def test_shipped_space_scores_above_chance_with_every_method():
    overrides = {"trials": 1, "epochs": 2, "folds": False, "assess.future_epochs": 1}
    overrides |= {"params.channels": 4, "params.wide": 32, "params.latent": 8}
    metrics = run_inline("vae", overrides=overrides).get_winner().metrics
    chance_ap = get_tool_presence([video for video in demo.generate_videos() if video.split == "val"]).mean()
    assert metrics["val/ap_chance"] == pytest.approx(chance_ap)
    for method in ("direct", "mcmc", "future", "pca", "pca_mcmc"):
        assert chance_ap + 0.1 < metrics[f"val/ap_{method}"] <= 1, method


def test_missing_cmdstan_is_reported_before_training(no_cmdstan):
    with pytest.raises(UserError, match="searchlab install-cmdstan"):
        check_space("vae")


def test_features_dataset_is_rejected():
    with pytest.raises(UserError, match="holds features"):
        check_space("vae", overrides={"data": "demo-features"})
