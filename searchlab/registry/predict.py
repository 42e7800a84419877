"""Predict with a registered model: from a file to a CSV file, or one input at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from searchlab.errors import Failure, UserError
from searchlab.filesystem import create_file_atomically
from searchlab.registry.client import RegisteredModel, fetch_model
from searchlab.tasks import Batches, get_task
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls


class Predictor:
    """An online model that takes one input at a time, and keeps state between inputs."""

    def __init__(self, model: str | RegisteredModel, device: str = "cpu") -> None:
        """`model` is `NAME`, `NAME@alias` or `NAME/version`."""
        self.registered = fetch_model(model) if isinstance(model, str) else model
        task = get_task(self.registered.manifest.task)
        self._stream = task.open_stream(self.registered, _load_exported_model(self.registered, device), device)
        self.classes: Sequence[str] = self._stream.classes
        self.fps: float | None = self._stream.fps
        """The inputs per second that the model was trained on, and so should be pushed; None if unknown."""

    def reset(self) -> None:
        """Start a new sequence."""
        self._stream.reset()

    def push(self, frame: Any) -> Any:
        """Return the prediction for the next input. An invalid one raises UserError and leaves the state unchanged."""
        return self._stream.push(frame)


@dataclass(frozen=True)
class PredictionResult:
    model: RegisteredModel
    frames: int
    """The number of rows written."""
    out: Path


def predict(
    model: str,
    source: str | Path,
    out: str | Path,
    *,
    stream: bool = False,
    progress: Callable[[int], None] = lambda row_count: None,
    note: Callable[[str], None] = lambda message: None,
    **options: Any,
) -> PredictionResult:
    """Write a CSV row to `out`, atomically, for each input row of the file or directory `source`.

    With `stream`, rows are read and predicted one at a time. `options` are those of `searchlab predict` that describe
    `source`, and go to the model's Task.
    """
    source = Path(source).expanduser()
    out = Path(out).expanduser()
    registered = fetch_model(model)
    task = get_task(registered.manifest.task)
    task.check_output_path(out)
    loaded_model = _load_exported_model(registered, registered.select_device())
    batches = task.read_inputs(registered, loaded_model, source, note, stream=stream, **options)
    with _create_output_file(out.resolve()) as file, discard_mlflow_calls():
        row_count = task.write_predictions(loaded_model, _report_progress(batches, progress), file, stream=stream)
    return PredictionResult(registered, row_count, out)


def _load_exported_model(registered: RegisteredModel, device: str) -> Any:
    if not registered.manifest.exported:
        raise UserError(
            f"Model {registered} is a plain checkpoint, which cannot predict; `searchlab.load_registered` restores it. "
            f"Add `export` and `Model` to {registered.manifest.source.attribute}, and run the sweep again."
        )
    return registered.load_model(device)


@contextmanager
def _create_output_file(path: Path) -> Iterator[TextIO]:
    """An OSError is a UserError if `path` cannot be created, and a Failure if writing fails later."""
    file = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with create_file_atomically(path) as temp_path, temp_path.open("w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        if file is None:
            raise UserError(f"Cannot write {path}: {error.strerror}. Set --out to another path.") from None
        raise Failure(f"Cannot write {path}: {error.strerror}.") from None


def _report_progress(batches: Batches, progress: Callable[[int], None]) -> Batches:
    row_count = 0
    for indices, rows in batches:
        yield indices, rows
        row_count += len(indices)
        progress(row_count)
