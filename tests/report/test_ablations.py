from pathlib import Path

import numpy as np
import pytest

from searchlab import check_space
from searchlab.store import Store
from searchlab.video.data import Description, Video

SPACES_DIRECTORY = Path(__file__).parents[2] / "spaces"
BASE = (0, 7, "avg", 0)
# (scales, kernel_size, fusion, attended_level_count) for each row of the paper's table.
EXPECTED_ARCHITECTURES = {
    "scales": [BASE, (1, 7, "avg", 0), (2, 7, "avg", 0), (3, 7, "avg", 0)],
    "attention": [(3, 7, "avg", levels) for levels in range(4)],
    "fusion": [BASE, *((3, 7, fusion, 0) for fusion in ("conv", "max", "avg"))],
    "fusion-attention": [BASE, (3, 1, "avg", 3), *((3, 7, fusion, 3) for fusion in ("conv", "max", "avg"))],
    "kernel-size": [BASE, *((3, size, "avg", 3) for size in (3, 5, 7, 9, 11))],
    "beta": [(3, 7, "avg", 3)] * 6,
    "lambda": [(3, 7, "avg", 3)] * 6,
}
LOSS_WEIGHTS = [0, 0.25, 0.5, 1, 1.5, 2]


@pytest.mark.parametrize("name", sorted(file.stem for file in (SPACES_DIRECTORY / "ablations").glob("*.yaml")))
def test_ablation_has_the_rows_of_the_papers_table(name):
    plan = check_space(f"ablations/{name}")
    configs = list(map(plan.spec.config_fields.build_config, plan.search_space.iter_grid()))
    architectures = [
        (config.scales, config.kernel_size, config.fusion, config.attended_level_count) for config in configs
    ]
    assert architectures == EXPECTED_ARCHITECTURES[name]
    defaults = plan.spec.cls.Config()
    expected_betas = LOSS_WEIGHTS if name == "beta" else [defaults.beta] * len(configs)
    expected_lambdas = LOSS_WEIGHTS if name == "lambda" else [defaults.lambda_] * len(configs)
    assert [config.beta for config in configs] == expected_betas
    assert [config.lambda_ for config in configs] == expected_lambdas
    assert plan.trials == 5 * len(configs)
    assert plan.space.asha is False


@pytest.mark.parametrize("name", sorted(file.stem for file in SPACES_DIRECTORY.glob("*.yaml")))
def test_shipped_space_is_valid(name):
    """Two shipped spaces name datasets that the user must ingest first."""
    frames = np.arange(200)
    labels = {"phases": frames // 100, "tools": (frames[:, None] // 50 % 2).astype(np.uint8)}
    for dataset, shape in {"vae-encodings": (4,), "phase-frames": (64, 64, 3)}.items():
        videos = [Video(split, split, frames, np.ones((200, *shape)), **labels) for split in ("train", "val")]
        Store().publish_dataset(dataset, Description(classes=["a", "b"], tool_names=["t"]), videos)
    assert check_space(name, overrides={"assess.mixture": "none"} if name == "vae" else {}).trials > 1
