"""Check that a trainable that has loaded a checkpoint continues as its trial did.

An exact match cannot be required: training is noisy, GPUs are not deterministic, and `save` may omit the optimiser.
So the check fails only on evidence that the restored trainable is still untrained.
"""

import filecmp
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from searchlab.execution.rng_state import seed_generators
from searchlab.filesystem import list_files
from searchlab.registry.checks import Check
from searchlab.registry.manifest import ModelManifest
from searchlab.registry.package import create_context
from searchlab.registry.pyfunc_loader import WEIGHTS_DIRECTORY

SEED_COUNT = 12
"""The number of seeds that must all score like an untrained model, for the scores to fail the check."""
MIN_SEPARATION = 3
"""The smallest ratio of two distances between scores that is not attributed to noise."""
HINT = "Make `save` write the trained state and `load` restore it, and run the sweep again."


@dataclass(frozen=True)
class TrialScores:
    """The objective's values in the trial."""

    first: float
    expected: Sequence[float]
    """At the checkpoint's epoch, and at the next one if the trial ran it."""

    def measure_error(self, value: float) -> float:
        return min(abs(value - expected) for expected in self.expected)

    def are_untrained(self, values: Sequence[float]) -> bool:
        """Return whether `values` cluster around the first epoch's score, far from the expected ones."""
        spread = max(self.first, *values) - min(self.first, *values)
        return all(self.measure_error(value) > MIN_SEPARATION * spread for value in values)


def check_restore(package: Path, scores: TrialScores, device: str) -> Check:
    manifest = ModelManifest.read_file(package)
    if not scores.expected:
        return Check("restore", "not made", f"the refit reported no {manifest.metric}.")
    checkpoint = package / WEIGHTS_DIRECTORY
    spec = manifest.source.load_spec()

    def create_trainable(seed: int) -> Any:
        seed_generators(seed)
        return spec.create_trainable(manifest.params, replace(create_context(manifest, device), seed=seed))

    trainable = create_trainable(manifest.seed)
    initial_norms = _compute_parameter_norms(trainable)
    initial_hash = None if initial_norms else _hash_state(trainable)
    trainable.load(checkpoint)
    are_parameters_unchanged = initial_norms and _compute_parameter_norms(trainable) == initial_norms
    is_load_ineffective = (
        initial_hash and _hash_state(trainable) == initial_hash and not _can_reproduce(trainable, checkpoint)
    )
    value = _run_epoch(trainable, manifest.metric)
    if are_parameters_unchanged and _compute_parameter_norms(trainable) != initial_norms:
        return Check("restore", "failed", f"`load` restored none of the torch parameters that `step` trains. {HINT}")
    error = scores.measure_error(value)
    progress = abs(value - scores.first)
    if is_load_ineffective and not progress > MIN_SEPARATION * error:  # the state may be outside the instance
        return Check("restore", "failed", f"`load` left the trainable unchanged. {HINT}")
    if not math.isfinite(value):
        return Check("restore", "not made", f"an epoch after `load` raised an error, or gave no {manifest.metric}.")

    detail = (
        f"{manifest.metric} is {value:.6g} one epoch after `load`. In the trial it was {scores.first:.6g} at epoch 1 "
        f"and {scores.expected[-1]:.6g} at epoch {manifest.epoch + len(scores.expected) - 1}."
    )
    values = [value]
    while scores.are_untrained(values):
        if len(values) == SEED_COUNT:
            return Check("restore", "failed", f"training starts over: {detail} {HINT}")
        del trainable  # so that two are never in memory
        trainable = create_trainable(manifest.seed + len(values))
        try:
            trainable.load(checkpoint)
        except Exception:  # the checkpoint's shapes may depend on the seed
            break
        values.append(_run_epoch(trainable, manifest.metric))
    if error <= progress:
        return Check("restore", "passed", detail)
    return Check("restore", "not made", f"{detail} Noise or an unsaved optimiser can explain the difference.")


def _run_epoch(trainable: Any, metric: str) -> float:
    """Return NaN for an error: a learning-rate schedule, for example, may end with the trial's last epoch."""
    try:
        return float(trainable.step()[metric])
    except Exception:
        return math.nan


def _compute_parameter_norms(trainable: Any) -> list[float]:
    """Return the norm of each parameter of the torch modules that `trainable` is or has as attributes."""
    torch = sys.modules.get("torch")
    members = (trainable, *getattr(trainable, "__dict__", {}).values())
    modules = [member for member in members if torch and isinstance(member, torch.nn.Module)]
    try:
        return [parameter.detach().double().norm().item() for module in modules for parameter in module.parameters()]
    except (RuntimeError, ValueError):  # lazy and meta parameters have no values
        return []


def _hash_state(trainable: Any) -> str | None:
    """Return None if `trainable` cannot be pickled."""
    import joblib

    with suppress(Exception):
        return joblib.hash(trainable)
    return None


def _can_reproduce(trainable: Any, checkpoint: Path) -> bool:
    """Return whether `save` writes the files that `checkpoint` has."""
    with suppress(Exception), TemporaryDirectory() as name:
        directory = Path(name)
        trainable.save(directory)
        files = list_files(directory)
        return all(filecmp.cmp(file, checkpoint / file.relative_to(directory), shallow=False) for file in files)
    return False
