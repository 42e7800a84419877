from pathlib import Path

import numpy as np
import pytest
from inline import run_inline

from searchlab import UserError, promote
from searchlab.registry.client import list_versions
from searchlab.registry.restore_check import SEED_COUNT, TrialScores

REGRESSORS_PATH = Path(__file__).with_name("regressors.py")


def promote_regressor(class_name, params, epochs):
    space = {"trainable": f"{REGRESSORS_PATH}:{class_name}", "metric": "loss", "mode": "min", "params": params}
    return promote(run_inline(space | {"epochs": epochs, "trials": 1}))


@pytest.mark.parametrize(
    ("class_name", "params", "epochs", "message"),
    [
        ("Momentum", {"fault": "nothing"}, 6, "left the trainable unchanged"),
        ("Momentum", {"fault": "weights", "noise": 0.01}, 6, "training starts over"),
        ("LeastSquares", {"fault": "nothing"}, 1, "left the trainable unchanged"),
        ("Network", {"fault": "weights"}, 6, "none of the torch parameters"),
    ],
)
def test_checkpoint_that_restores_no_weights_is_rejected(class_name, params, epochs, message):
    with pytest.raises(UserError, match=f"restore check failed: .*{message}"):
        promote_regressor(class_name, params, epochs)
    assert list_versions() == []


@pytest.mark.parametrize(
    ("class_name", "params", "epochs", "outcome"),
    [
        ("Momentum", {"noise": 0.01}, 6, "passed"),
        ("Momentum", {"fault": "schedule"}, 6, "not made"),
        ("LeastSquares", {"fault": "none"}, 1, "passed"),
        ("Network", {"fault": "none"}, 6, "passed"),
    ],
)
def test_sound_checkpoint_without_optimiser_state_is_promoted(class_name, params, epochs, outcome):
    checks = promote_regressor(class_name, params, epochs).manifest.checks
    assert {check.name: check.outcome for check in checks}["restore"] == outcome


def test_noise_is_not_taken_for_an_untrained_model():
    """The scores are pure noise, and the best of 100 epochs is the last, which is the least favourable case."""
    rng = np.random.default_rng(0)
    for _ in range(5000):
        scores = TrialScores(rng.normal(), [rng.normal(size=100).max()])
        assert not scores.are_untrained(rng.normal(size=SEED_COUNT))
