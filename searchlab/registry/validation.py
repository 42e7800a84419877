"""Validate a package in a fresh process before it is registered."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import BaseModel

from searchlab.devices import select_device
from searchlab.errors import UserError
from searchlab.provenance.resource_files import ResourceFiles, write_files
from searchlab.registry.checks import Check, Signature
from searchlab.registry.manifest import ModelManifest
from searchlab.registry.package import load_model
from searchlab.registry.pyfunc_loader import RESOURCE_DIRECTORY, get_importer
from searchlab.registry.restore_check import TrialScores, check_restore
from searchlab.registry.score_check import check_score, list_val_groups
from searchlab.store import load_dataset
from searchlab.tasks import get_task
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls

SCORE_TOLERANCES = {"cpu": 1e-3, "gpu": 1e-2}
"""Relative, by the trial's device. A GPU rounds differently from the CPU that runs the check."""
MAX_LOG_CHARACTERS = 3000


class ValidationRequest(BaseModel, frozen=True):
    dataset_path: Path | None
    trial_device: Literal["cpu", "gpu"]
    trial_scores: TrialScores
    best_metrics: dict[str, float] = {}
    """The best epoch's, if a program saved its weights at another. It may have restored its best weights first."""


class ValidationResult(BaseModel, frozen=True):
    checks: list[Check]
    external_modules: list[str] = []
    """The top-level modules that the model imported from outside its package."""
    signature: Signature = Signature()
    has_best_weights: bool = False
    """Whether the model reproduces the request's `best_metrics`, and not the manifest's metrics."""
    is_offline: bool = False
    is_causal: bool = False


class ValidationProcess(contextlib.ExitStack):
    """Runs `validate_package` in the background for the duration of a `with` block."""

    def __init__(self, package: Path, request: ValidationRequest) -> None:
        super().__init__()
        self._package = package
        self._manifest = ModelManifest.read_file(package)
        self._arguments = [str(package), request.model_dump_json()]
        self._temp_directory = Path(self.enter_context(TemporaryDirectory()))
        self._log_path = self._temp_directory / "stderr.log"
        self._start_process()

    def wait_for_result(self, inputs: Sequence[str]) -> ValidationResult:
        """Raise UserError if the model does not run or fails a check. `inputs` is the space's key of that name."""
        # The result comes through a pipe, so there is no wait for the interpreter to unload torch or join threads.
        line = self._result_pipe.readline()
        # Resource files may be training data, so they are packaged only if the model fails without them.
        withheld_notices = ""
        if not line and self._manifest.exported:
            resources = ResourceFiles.from_source(self._manifest.source, inputs)
            withheld_notices = "".join(f"\n{notice}" for notice in resources.describe_withheld())
            if resources.files:
                write_files(self._package / RESOURCE_DIRECTORY, resources.files)
                self._process.wait()
                self._start_process()
                line = self._result_pipe.readline()
        if not line:
            exit_code = self._process.wait()
            log = self._log_path.read_text(errors="replace")[-MAX_LOG_CHARACTERS:].strip()
            raise UserError(
                f"The packaged model does not run in a fresh process:\n{log or f'It exited with code {exit_code}.'}\n"
                f"It must depend only on its code and the files that the trial wrote.{withheld_notices}"
            )
        result = ValidationResult.model_validate_json(line)
        failed_checks = [check for check in result.checks if check.outcome == "failed"]
        if failed_checks:
            raise UserError("\n".join(f"The {check.name} check failed: {check.detail}" for check in failed_checks))
        return result

    def _start_process(self) -> None:
        environment = dict(os.environ)
        working_directory = None
        # A Model must not need a GPU, the store or the working directory. A plain checkpoint may need all three.
        if self._manifest.exported:
            environment |= {"CUDA_VISIBLE_DEVICES": "", "SEARCHLAB_HOME": str(self._temp_directory)}
            working_directory = self._temp_directory
        read_descriptor, write_descriptor = os.pipe()
        self._result_pipe = self.enter_context(os.fdopen(read_descriptor, "rb"))
        with os.fdopen(write_descriptor, "wb"), self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *self._arguments, str(write_descriptor)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[write_descriptor],
                cwd=working_directory,
                env=environment,
            )
        self.enter_context(self._process)
        self.callback(self._process.kill)


def validate_package(package: Path, request: ValidationRequest) -> ValidationResult:
    manifest = ModelManifest.read_file(package)
    task = get_task(manifest.task)
    if not manifest.exported:
        load_model(package)
        restore = check_restore(package, request.trial_scores, select_device(use_gpu=request.trial_device == "gpu"))
        loading = Check("loading", "passed", "a fresh process restored the checkpoint with the trainable's `load`.")
        reason = f"{manifest.source.attribute} has no `export` and `Model`."
        skipped = [Check(name, "not made", reason) for name in ("score", *task.check_names)]
        return ValidationResult(checks=[loading, restore, *skipped])
    model = load_model(package)
    dataset = load_dataset(request.dataset_path) if request.dataset_path else None
    val_groups = list_val_groups(manifest, dataset)
    resource_names = sorted(path.name for path in (package / RESOURCE_DIRECTORY).rglob("*") if path.is_file())
    contents = ", ".join(["weights", "code", *resource_names])
    loading = Check("loading", "passed", f"a fresh process loaded the package with no GPU. It contains: {contents}.")
    report = task.check_model(model, val_groups[0])
    tolerance = SCORE_TOLERANCES[request.trial_device]
    score = check_score(package, report.score, val_groups, tolerance)
    should_try_best = score.outcome == "failed" and bool(request.best_metrics)
    if should_try_best:
        score = check_score(package, report.score, val_groups, tolerance, request.best_metrics)
    return ValidationResult(
        has_best_weights=should_try_best,
        checks=[loading, score, *report.checks],
        external_modules=sorted(get_importer(package).external_modules),
        signature=report.signature,
        is_offline=report.is_offline,
        is_causal=report.is_causal,
    )


def main(package: str, request_json: str, result_descriptor: str) -> None:
    with os.fdopen(int(result_descriptor), "w", encoding="utf-8") as result_pipe, discard_mlflow_calls():
        result = validate_package(Path(package), ValidationRequest.model_validate_json(request_json))
        print(result.model_dump_json(), file=result_pipe, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
