"""Compare the best validation Jaccard of tuned SAHC trials with plain float32 ones, over seeds.

python -m benchmarks.sahc_trials [--data NAME] [--seeds N] [--epochs N]
"""

import argparse
import json
import os
from typing import Any

import numpy as np
import torch
from scipy import stats

from benchmarks.plain_trial import PlainTrial
from searchlab.demo import open_dataset
from searchlab.trainable import Context
from searchlab.trainables.sahc import Sahc
from searchlab.trainables.sahc.config import Config
from searchlab.video.data import TrialData

CONFIG = Config(lr=2e-3)


def collect_best_scores(create_trial: Any, data: TrialData, device: str, seed_count: int, epochs: int) -> list[float]:
    trials = (create_trial(CONFIG, Context(data, device, seed, epochs)) for seed in range(seed_count))
    return [float(np.max([trial.step()["val/jaccard"] for _ in range(epochs)])) for trial in trials]


def compare_scores(tuned: list[float], plain: list[float]) -> dict[str, float]:
    """`p` is the two-sided p-value of Welch's t-test for equal means."""
    return {
        "tuned_mean": float(np.mean(tuned)),
        "tuned_std": float(np.std(tuned, ddof=1)),
        "plain_mean": float(np.mean(plain)),
        "plain_std": float(np.std(plain, ddof=1)),
        "p": float(stats.ttest_ind(tuned, plain, equal_var=False).pvalue),
    }


if __name__ == "__main__":
    os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo-features")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    torch.set_num_threads(1)
    data = open_dataset(options.data).for_trials()
    tuned = collect_best_scores(Sahc, data, "cpu", options.seeds, options.epochs)
    plain = collect_best_scores(PlainTrial, data, "cpu", options.seeds, options.epochs)
    print(json.dumps(compare_scores(tuned, plain), indent=1))
