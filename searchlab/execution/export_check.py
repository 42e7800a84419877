"""Check that a trainable's Model can load and run its export. A bug there would otherwise appear only at `promote`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from searchlab.execution.trial_failures import TrialError, classify_error
from searchlab.store import Dataset
from searchlab.study.messages import TrialFailure
from searchlab.tasks import get_task
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls
from searchlab.trainable.spec import TrainableSpec


def check_export(spec: TrainableSpec, trainable: Any, dataset: Dataset | None) -> None:
    """Raise TrialError, of the kind that stops the sweep, if the Model raises an exception."""
    with TemporaryDirectory() as name, discard_mlflow_calls():
        directory = Path(name)
        try:
            trainable.export(directory)
        except Exception:  # The trial's own exports report this, and the trainable may have released its model.
            return
        problem = "cannot load what `export` wrote"
        try:
            model = spec.cls.Model(directory, "cpu")
            problem = "fails on the validation data"
            if dataset and not spec.can_assess:
                get_task(dataset.manifest.task).check_model(model, dataset.get_groups("val"))
        except Exception as error:
            failure = classify_error(error)
            # The Model may need a file that only `assess` adds to the export.
            if failure.kind != "failed" or (spec.can_assess and isinstance(error, FileNotFoundError)):
                return
            summary = f"The Model of {spec.name} {problem}, so no trial could be promoted."
            message = f"{summary} Fix it, and sweep again with --name NEW.\n{failure.message}"
            raise TrialError(TrialFailure("load", message)) from None
