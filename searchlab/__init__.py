"""Distributed hyperparameter search with results you can defend."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from searchlab.api import check_space, resume_sweep, run_sweep
    from searchlab.errors import Failure, UserError
    from searchlab.execution.steering import enqueue_trial, stop_sweep, stop_trial
    from searchlab.registry.client import load_registered
    from searchlab.registry.evaluate import evaluate
    from searchlab.registry.predict import Predictor, predict
    from searchlab.registry.promote import promote
    from searchlab.registry.sweep_deletion import delete_sweep
    from searchlab.selection.compare import compare
    from searchlab.selection.confirm import confirm
    from searchlab.selection.refit import refit
    from searchlab.study.sweep import Sweep
    from searchlab.study.sweep_directory import list_sweeps, open_sweep
    from searchlab.study.trial import Trial
    from searchlab.study.trial_logs import follow_log, read_log
    from searchlab.table.ingest import ingest_table
    from searchlab.trainable import Context
    from searchlab.trainable.reporting import get_context, log_metrics

__all__ = [
    "Context",
    "Failure",
    "Predictor",
    "Sweep",
    "Trial",
    "UserError",
    "check_space",
    "compare",
    "confirm",
    "delete_sweep",
    "enqueue_trial",
    "evaluate",
    "follow_log",
    "get_context",
    "ingest_table",
    "list_sweeps",
    "load_registered",
    "log_metrics",
    "open_sweep",
    "predict",
    "promote",
    "read_log",
    "refit",
    "resume_sweep",
    "run_sweep",
    "stop_sweep",
    "stop_trial",
]

# A checkout has the subpackages `spaces` and `trainables` beside this package. It shadows an installed searchlab
# whenever it is the current directory of `python -m` or of a notebook.
_PARENT_DIRECTORY = Path(__file__).parents[1]
if (_PARENT_DIRECTORY / "spaces/schema.json").is_file():
    __path__ = [*__path__, str(_PARENT_DIRECTORY)]  # A new list: a model bundles every file under the spec's list.

# Imported on first use, so that importing one part of searchlab does not load the rest.
_MODULES = {
    "Context": "trainable",
    "Failure": "errors",
    "Predictor": "registry.predict",
    "Sweep": "study.sweep",
    "Trial": "study.trial",
    "UserError": "errors",
    "check_space": "api",
    "compare": "selection.compare",
    "confirm": "selection.confirm",
    "delete_sweep": "registry.sweep_deletion",
    "enqueue_trial": "execution.steering",
    "evaluate": "registry.evaluate",
    "follow_log": "study.trial_logs",
    "get_context": "trainable.reporting",
    "ingest_table": "table.ingest",
    "list_sweeps": "study.sweep_directory",
    "load_registered": "registry.client",
    "log_metrics": "trainable.reporting",
    "open_sweep": "study.sweep_directory",
    "predict": "registry.predict",
    "promote": "registry.promote",
    "read_log": "study.trial_logs",
    "refit": "selection.refit",
    "resume_sweep": "api",
    "run_sweep": "api",
    "stop_sweep": "execution.steering",
    "stop_trial": "execution.steering",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module 'searchlab' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
