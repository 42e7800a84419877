"""A sweep, opened from its directory. Heavy imports stay inside methods, so that `status` starts quickly."""

import functools
import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from searchlab.errors import UserError
from searchlab.study.advice import build_advice
from searchlab.study.display import render_table
from searchlab.study.driver_lock import is_locked
from searchlab.study.estimate import ScoreEstimate, estimate_score
from searchlab.study.header import read_header
from searchlab.study.journal import JOURNAL_FILE, read_events, read_logs
from searchlab.study.origin import find_origin_path
from searchlab.study.state import SweepState
from searchlab.study.storage import CorruptDirectoryError, Storage
from searchlab.study.trial import Trial
from searchlab.tasks import get_task
from searchlab.trainable import Context
from searchlab.trainable.folds import create_fold_context, create_refit_context, get_fold_directory

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from searchlab.store import Dataset

CHECKPOINT_DIRECTORY = "checkpoints"
LOG_DIRECTORY = "logs"
CAPTURE_DIRECTORY = "mlflow"
"""Holds the trainable's own MLflow calls."""
RUN_IDS_FILE = "mlflow-runs.json"
WARM_START_FILE = "warm-start.json"


class Sweep(SweepState):
    """A sweep's state as of the last `read_journal`, with access to its checkpoints and dataset."""

    def __init__(self, path: Path) -> None:
        header = read_header(path)
        super().__init__(header)
        self.refit = header.refit
        self.task_name = header.task
        self.defaults = header.defaults
        self.wider_bounds = header.wider_bounds
        self.path = path
        self.name = path.name
        self.journal_offset = 0
        self.read_journal()

    def read_journal(self) -> None:
        """Apply the events that were committed since the previous call."""
        events, self.journal_offset = read_events(self.path / JOURNAL_FILE, self.journal_offset)
        for event in events:
            self.apply_event(event)

    @property
    def state(self) -> Literal["running", "finished", "interrupted"]:
        if self.finished:
            return "finished"
        return "running" if is_locked(self.path) else "interrupted"

    @functools.cached_property
    def origin(self) -> "Sweep | None":
        """The sweep whose configurations this one trains again, for `confirm`, `compare` or `refit`."""
        path = find_origin_path(self.path)
        return Sweep(path) if path else None

    @property
    def fold_count(self) -> int | None:
        return self.space.folds if isinstance(self.space.folds, int) and self.space.folds else None

    @property
    def folds(self) -> Sequence[int | None]:
        """The values of `context.fold` in each trial."""
        return range(self.fold_count) if self.fold_count else [None]

    @property
    def estimate(self) -> ScoreEstimate | None:
        """The first objective on new data, allowing for the selection of the best trial and its epoch."""
        trials = [trial for trial in self.trials if trial.values]
        if not trials or self.refit:
            return None
        return self.estimate_score(self.rank_trials(trials))

    def estimate_score(self, trials: Sequence[Trial]) -> ScoreEstimate:
        return estimate_score(trials, self.space.metric[0], self._signs[0], self.fold_count)

    def get_winner(self) -> Trial:
        """Return the best finalist. Raise UserError if the leaderboard shows a better trial that has not ended."""
        best = self.best
        finalists = self.finalists
        if best and not (finalists and self.get_score(finalists[0]) == self.get_score(best)):
            resume_hint = f"Run `searchlab resume {self.name}`. Adding --time 1s ends its trials where they are."
            hint = "Wait for it." if self.state == "running" else resume_hint
            raise UserError(
                f"Sweep {self.name} has no winner yet: its best trial, {best.number}, has not ended. {hint}"
            )
        if not finalists:
            raise UserError(f"Sweep {self.name} has no usable trial yet. `searchlab status {self.name}` shows why.")
        return finalists[0]

    def can_promote_winner(self) -> bool:
        """The files that a function or command keeps can be loaded only through the space's `model`."""
        winner = self.get_winner()
        return bool(winner.checkpoint and (self.space.model or not winner.kept))

    @property
    def storage(self) -> Storage:
        """The storage to which workers write checkpoints."""
        if self.space.storage:
            return Storage(self.space.storage) / "sweeps" / self.id
        return self.local_storage

    @property
    def local_storage(self) -> Storage:
        """The storage in the sweep's directory, to which the finalists' checkpoints are fetched."""
        return Storage(str(self.path / CHECKPOINT_DIRECTORY))

    def fetch_checkpoint(self, trial: Trial) -> Path:
        """Return the local directory of a finalist's best epoch."""
        if trial not in self.finalists:
            numbers = ", ".join(str(finalist.number) for finalist in self.finalists) or "none yet"
            raise UserError(
                f"Sweep {self.name} keeps checkpoints of its finalists ({numbers}), not trial {trial.number}."
            )
        if not trial.checkpoint:
            raise UserError(
                f"Trial {trial.number} has no checkpoint: {self.source.attribute} has neither `export` nor `save`, "
                "or is a function or command that wrote no files."
            )
        if mismatch := trial.describe_checkpoint_mismatch():
            logging.getLogger("searchlab").warning("%s", mismatch)
        return self.fetch_directory(trial.checkpoint)

    def fetch_directory(self, key: str) -> Path:
        """Return the verified local directory for `key`, copying it from `storage` if it is missing or corrupt here.

        Raise CorruptDirectoryError if there is no intact copy.
        """
        try:
            with self.local_storage.read_directory(key) as directory:
                return directory
        except CorruptDirectoryError:
            if not self.space.storage or key not in self.storage.list_keys():
                raise
        with self.storage.read_directory(key) as source:
            self.local_storage.delete(key)
            with self.local_storage.write_directory(key) as temp_directory:
                shutil.copytree(source, temp_directory, dirs_exist_ok=True)
        return self.path / CHECKPOINT_DIRECTORY / key

    def open_dataset(self) -> "Dataset | None":
        """Return the sweep's dataset. Raise UserError if its fingerprint has changed."""
        from searchlab.store import Store

        if not self.data:
            return None
        dataset = Store().open(self.data.name)
        if dataset.fingerprint != self.data.fingerprint:
            raise UserError(
                f"Dataset {dataset.name} is no longer the one that sweep {self.name} ran on: its fingerprint is "
                f"{dataset.fingerprint}, expected {self.data.fingerprint}. Ingest the original data again."
            )
        return dataset

    def list_held_out_groups(self, dataset: "Dataset") -> dict[int | None, Sequence[Any]]:
        """Return the groups on which each fold validates. Without folds, the only key is None."""
        if not self.fold_count:
            return {None: dataset.get_groups("val")}
        return {fold: dataset.split_fold(fold, self.fold_count)[1] for fold in range(self.fold_count)}

    def load_best(self, device: str = "cpu", *, fold: int | None = None) -> Any:
        """Return the winner at its best epoch: the trainable's Model if it exports one, else the trainable.

        With folds, return that of `fold`. The default is their ensemble if they can be averaged, or else fold 0's.
        """
        return self.load_trial(self.get_winner(), device, fold=fold)

    def load_trial(self, trial: Trial, device: str = "cpu", *, fold: int | None = None) -> Any:
        """As `load_best`, for any finalist."""
        if fold is not None and fold not in range(self.fold_count or 0):
            raise UserError(f"Sweep {self.name} has {self.fold_count or 'no'} folds, so `fold` cannot be {fold}.")
        checkpoint = self.fetch_checkpoint(trial)
        if self.fold_count and fold is None:
            ensemble = self.load_ensemble(trial, device)
            if ensemble is not None:
                return ensemble
            fold = 0
        if fold is not None:
            checkpoint = get_fold_directory(checkpoint, fold)
        spec = self.source.load_spec()
        if spec.can_export:
            return spec.cls.Model(checkpoint, device)
        return spec.restore_trainable(trial.params, self.create_context(trial, device, fold), checkpoint)

    def load_ensemble(self, trial: Trial, device: str = "cpu") -> Any | None:
        """Return the mean of a finalist's fold models, or None if there are none that the Task can average."""
        if not self.fold_count or not self.source.load_spec().can_export:
            return None
        members = [self.load_trial(trial, device, fold=fold) for fold in range(self.fold_count)]
        return get_task(self.task_name).create_ensemble(members)

    def create_context(self, trial: Trial, device: str, fold: int | None = None) -> Context:
        """Return the Context in which `trial`, or its `fold`, trained."""
        dataset = self.open_dataset()
        context = Context(None, device, trial.seed, self.get_context_epochs(trial), trial_number=trial.number)
        if self.refit:
            return create_refit_context(replace(context, epochs=self.refit.schedule_epochs), dataset)
        if self.fold_count and fold is not None:
            return create_fold_context(context, dataset, fold, self.fold_count)
        return replace(context, data=dataset.for_trials() if dataset else None)

    def study(self) -> "optuna.Study":
        """Return an in-memory copy of the Optuna study. Changes to it do not affect the sweep."""
        from searchlab.study.optuna_distributions import rewrite_logs
        from searchlab.study.optuna_storage import create_storage, open_study

        logs, _ = read_logs(self.path / JOURNAL_FILE)
        logs = rewrite_logs(logs, self.space, self.trials, for_sampler=False)
        return open_study(create_storage(logs), self._signs)

    def dataframe(self) -> "pd.DataFrame":
        """Return one row per trial, with `params.NAME` and `metrics.NAME` columns."""
        import pandas as pd

        frame = pd.json_normalize(self.to_json()["trials"], max_level=1)
        for name in self.space.searched:
            values = [trial.params.get(name) for trial in self.trials]
            if len({type(value) for value in values if value is not None}) > 1:  # pandas would convert 1 to 1.0
                frame[f"params.{name}"] = pd.Series(values, dtype=object)
        return frame

    def _repr_html_(self) -> str:
        return render_table(self)

    def read_run_ids(self) -> dict[str, str]:
        """Return the MLflow run ids, keyed by trial number and by `parent`."""
        path = self.path / RUN_IDS_FILE
        return json.loads(path.read_bytes()) if path.exists() else {}

    def to_json(self) -> dict[str, Any]:
        run_ids = self.read_run_ids()
        best = self.best
        estimate = self.estimate
        advice = build_advice(self)
        trials = [trial.to_json(run_ids.get(str(trial.number))) for trial in self.trials]
        document: dict[str, Any] = {
            "name": self.name,
            "state": self.state,
            "problem": self.problem,
            "data": self.data and vars(self.data),
            "offline": self.offline,
            "run_id": run_ids.get("parent"),
            "folds": self.fold_count,
            "estimate": estimate and asdict(estimate),
            "advice": advice and asdict(advice),
            "best": trials[best.number] if best else None,
            "trials": trials,
        }
        if len(self._signs) > 1:
            document["pareto"] = [trial.number for trial in self.pareto]
        return document
