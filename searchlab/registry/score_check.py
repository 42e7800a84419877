"""Check that a packaged model reproduces the score that its trial recorded."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from searchlab.registry.checks import Check, ScoreFunction
from searchlab.registry.manifest import ModelManifest
from searchlab.registry.pyfunc_loader import load_bundled_members
from searchlab.store import Dataset
from searchlab.tasks import get_task

SCOPES = {None: "", "ensemble": "with each member on its own fold, ", "refit": "on data that the refit trained on, "}


def list_val_groups(manifest: ModelManifest, dataset: Dataset | None) -> list[Sequence[Any]]:
    """Return what the trial validated on, for each member of an ensemble, or else for the one model."""
    if not dataset:
        return [[]]
    if manifest.method == "ensemble" and manifest.folds:
        return [dataset.split_fold(fold, manifest.folds)[1] for fold in range(manifest.folds)]
    return [dataset.split_refit()[1] if manifest.method == "refit" else dataset.get_groups("val")]


def check_score(
    package: Path,
    score: ScoreFunction | None,
    val_groups: Sequence[Sequence[Any]],
    tolerance: float,
    expected: dict[str, float] | None = None,
) -> Check:
    """`score` is that of the package's model, and `val_groups` is the result of `list_val_groups`.

    `expected` replaces the manifest's metrics.
    """
    manifest = ModelManifest.read_file(package)
    if not all(val_groups):
        return Check("score", "not made", "there is no validation data.")
    functions = [score]
    if manifest.method == "ensemble":
        task = get_task(manifest.task)
        functions = [
            getattr(member, "score", None) or task.check_model(member, groups).score
            for member, groups in zip(load_bundled_members(package), val_groups, strict=True)
        ]
    results = [function(groups) for function, groups in zip(functions, val_groups, strict=True) if function]
    if not results:
        return Check("score", "not made", "the Model has no `score`.")
    common_names = [name for name in results[0] if all(name in result for result in results)]
    scores = {f"val/{name}": fmean(float(result[name]) for result in results) for name in common_names}
    recorded = expected or (manifest.refit_metrics if manifest.method == "refit" else manifest.metrics)
    shared_names = [name for name in (manifest.metric, *scores) if name in scores and name in recorded]
    if not shared_names:
        return Check("score", "not made", "the Model's `score` returns no NAME that `step` reports as val/NAME.")
    name = shared_names[0]
    label = name.removeprefix("val/") if manifest.method == "refit" else name
    detail = f"{label} is {scores[name]:.6g} from the package, and was {recorded[name]:.6g} in the trial."
    detail = SCOPES[manifest.method] + detail
    if math.isclose(scores[name], recorded[name], rel_tol=tolerance, abs_tol=1e-9):
        return Check("score", "passed", detail)
    return Check("score", "failed", f"{detail} Make `export` and `Model` reproduce the model that `step` validates.")
