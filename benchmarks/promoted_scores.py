"""The test score, at each moment of a SAHC search, of the model that would be promoted if it ended then.

Scoring during a search would change its timing. Training is deterministic, so the leading trials are trained again.
"""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.plain_trial import PlainTrial
from benchmarks.stacks import Report
from searchlab.store import Store
from searchlab.trainable import Context
from searchlab.trainable.folds import create_fold_context
from searchlab.trainable.spec import TrainableSpec
from searchlab.trainables.sahc import Sahc

METRIC = "jaccard"


class TunedTrial:
    """The fold models of a searchlab trial, which `promote` averages."""

    def __init__(self, params, context, dataset, fold_count):
        os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
        contexts = [create_fold_context(context, dataset, fold, fold_count) for fold in range(fold_count or 0)]
        spec = TrainableSpec.from_class(Sahc)
        self.members = [spec.create_trainable(params, view) for view in contexts or [context]]

    def step(self):
        return {f"val/{METRIC}": sum(member.step()[f"val/{METRIC}"] for member in self.members) / len(self.members)}

    def score(self, videos):
        models = []
        for member in self.members:
            with TemporaryDirectory() as directory:
                member.export(Path(directory))
                models.append(Sahc.Model(Path(directory)))
        return Sahc.Model.create_ensemble(models).score(videos)


def iterate_leaders(reports: Sequence[Report]) -> Iterator[Report]:
    """Yield each report whose validation score exceeds all earlier ones."""
    best_value = -math.inf
    for report in reports:
        if report.value > best_value:
            best_value = report.value
            yield report


def score_leaders(
    leaders: Sequence[Report], space: dict, store: Store, fold_count: int | None
) -> list[tuple[float, float]]:
    """Return the time and the test score of each of `leaders`, which are one trial's."""
    torch.set_num_threads(1)
    dataset = store.open(space["data"])
    context = Context(dataset.for_trials(), "cpu", space["seed"], space["epochs"])
    params = leaders[0].params
    if space["trainable"] == "sahc":
        trial = TunedTrial(params, context, dataset, fold_count)
    else:
        trial = TrainableSpec.from_class(PlainTrial).create_trainable(params, context)
    leaders_by_epoch = {leader.epoch: leader for leader in leaders}
    points = []
    for epoch in range(1, max(leaders_by_epoch) + 1):
        value = trial.step()[f"val/{METRIC}"]
        if leader := leaders_by_epoch.get(epoch):
            if not math.isclose(value, leader.value, abs_tol=1e-6):
                raise RuntimeError(f"Training again gave {value}, and not the score in {leader}.")
            points.append((leader.seconds, trial.score(dataset.get_groups("test"))[METRIC]))
    return points
