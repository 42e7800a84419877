"""The Task interface: everything that depends on the kind of data, video or a table.

This module is below the store and the registry, so their types appear as `Any`: `dataset` is a `store.Dataset`,
`registered` is a `RegisteredModel`, and `model` is an instance of a trainable's `Model`.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Protocol, TextIO

ENTRY_POINT_GROUP = "searchlab.tasks"
DEFAULT_TASK = "video"

Batches = Iterable[tuple[Any, Any]]
"""Pairs of an array of row indices, and those rows."""


class Task(Protocol):
    check_names: Sequence[str]
    """The checks of `check_model` that a model card always lists, even for a checkpoint without a `Model`."""

    def load_dataset(self, path: Path, manifest: Any) -> Any:
        """Return this task's subclass of `Dataset` for the directory `path`."""

    def generate_demo_data(self, name: str) -> tuple[Any, Iterable[Any]] | None:
        """Return the description and the groups of the demo dataset `name`, or None if there is no such demo."""

    def describe_data(self, data: Any) -> Sequence[str]:
        """Return a model card's sentences about its `TrainingData`."""

    def is_offline(self, config: Any) -> bool:
        """Return whether a model with this Config uses inputs that are not yet available at prediction time."""

    def check_model_class(self, model_class: Any) -> Sequence[str]:
        """Before any training, raise ValueError if `promote` must reject this Model. Return warnings about the rest."""

    def check_model(self, model: Any, val_groups: Sequence[Any]) -> Any:
        """Exercise a packaged model before it is registered, and return a `ModelReport`."""

    def create_ensemble(self, members: Sequence[Any]) -> Any | None:
        """Return a model that averages `members`, the Models of a trial's folds, or None if it cannot average them."""

    def score_model(self, registered: Any, dataset: Any, note: Callable[[str], None]) -> dict[str, Any]:
        """Return the scores on the test split, as JSON. Raise UserError for data leakage or incompatible data."""

    def describe_test_overlap(self, dataset: Any, used_dataset: Any) -> str | None:
        """Return sentences on the test data of `dataset` that is in the train or val split of `used_dataset`."""

    def format_scores(self, scores: Mapping[str, Any]) -> str:
        """Summarise the result of `score_model` in one line."""

    def check_output_path(self, path: Path) -> None:
        """Raise UserError if writing predictions to `path` could overwrite anything but earlier predictions."""

    def read_inputs(
        self, registered: Any, model: Any, path: Path, note: Callable[[str], None], *, stream: bool, **options: Any
    ) -> Batches:
        """Read a user's file or directory as the model's input rows: one at a time if `stream` is set."""

    def write_predictions(self, model: Any, batches: Batches, file: TextIO, *, stream: bool) -> int:
        """Write the predictions for the result of `read_inputs` as CSV, and return the row count."""

    def open_stream(self, registered: Any, model: Any, device: str) -> Any:
        """Return the implementation of a `Predictor`: an object with `push`, `reset`, `classes` and `fps`."""

    def serve_request(self, model: Any, data: Any, params: Mapping[str, Any], training_data: Any) -> Any:
        """Answer a pyfunc request, or raise ValueError. `training_data` is the JSON of the model's `TrainingData`.

        This runs from a package's own copy of searchlab.
        """

    def get_report_sections(self) -> Sequence[Any]:
        """Return the sections that this task adds to a sweep's report."""


@functools.cache
def get_task(name: str = DEFAULT_TASK) -> Task:
    """Load the implementation that `pyproject.toml` registers under `name`."""
    return distribution("searchlab").entry_points.select(group=ENTRY_POINT_GROUP)[name].load()()
