"""The methods that searchlab calls on a trainable, which is a plain class and inherits from none of these protocols.

`Trainable` is required. `TrainableSpec` detects which of the others a class implements.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable


@dataclass(frozen=True)
class Context:
    data: Any = None
    """The dataset's train and val splits (for video, a `TrialData`), or None if the space has no `data`."""
    device: str = "cpu"
    seed: int = 0
    epochs: Any = 1
    """The maximum number of epochs in this trial: an int, or None if a function's or command's space has none."""
    trial_directory: Path = Path()
    """A directory that only this trial, or this fold of it, writes to. Outside a sweep, the working directory."""
    trial_number: int = 0
    fold: int | None = None
    """The index of the fold that `data` is a view of. None without folds, and in a refit."""
    fold_count: int | None = None


class Trainable(Protocol):
    Config: ClassVar[type]
    """A dataclass. Spaces are validated against its annotations and its `__post_init__`; its defaults are trial 0."""

    def __init__(self, config: Any, context: Context) -> None: ...

    def step(self) -> Mapping[str, float]:
        """Train for one epoch, validate, and return the metrics."""


class Model(Protocol):
    """A trained model, as the registry serves it. A task may require more members: see `searchlab/video/model.py`."""

    def __init__(self, directory: Path, device: str = "cpu") -> None: ...

    def predict(self, inputs: Any) -> Any:
        """Return the predictions for `inputs`, a NumPy array."""


@runtime_checkable
class SupportsDataCheck(Protocol):
    @staticmethod
    def check_data(data: Any) -> None:
        """Raise UserError if `data`, which is `Context.data`, is unsuitable. Runs once, before any trial."""


@runtime_checkable
class SupportsCheckpoint(Protocol):
    """Without these methods, an interrupted trial restarts. searchlab saves the global RNG states itself."""

    def save(self, directory: Path) -> None: ...

    def load(self, directory: Path) -> None: ...


@runtime_checkable
class SupportsExport(Protocol):
    """With these members, a trial's best epoch is kept as an export, which the registry can serve."""

    Model: ClassVar[type[Model]]

    def export(self, directory: Path) -> None:
        """Write what `Model(directory)` reads: no optimiser state and no pickle."""


@runtime_checkable
class SupportsAssessment(Protocol):
    """Expensive metrics and figures, computed once for each of a sweep's finalists.

    An optional `Assessment` dataclass holds the settings from the space's `assess` key. It may have `check(data)`.
    """

    @staticmethod
    def assess(checkpoint: Path, settings: Any, context: Context, artifacts: Path) -> Mapping[str, float]:
        """Return additional metrics. `checkpoint` holds the best epoch, and files added to it are kept with it."""


@runtime_checkable
class SupportsOverlap(Protocol):
    """Lets the folds of a trial, which share a process, run on a GPU concurrently."""

    def enqueue_epoch(self) -> None:
        """Start an epoch without waiting for the device. The next call is `step`, which returns its metrics."""


@runtime_checkable
class SupportsGpuShare(Protocol):
    """For `gpu: auto`, if the trainable uses the GPU through a library other than torch."""

    def gpu_share(self) -> float:
        """Return this trial's peak GPU memory use, as a fraction of the GPU's memory."""
