"""A trial's params and metrics under their MLflow keys. No two of them share a key."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from searchlab.space.schema import Space
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial
from searchlab.tracking.run import to_milliseconds
from searchlab.tracking.text import find_free_key, sanitize_key

if TYPE_CHECKING:
    from mlflow.entities import Metric


def list_best_keys(space: Space) -> list[str]:
    """Return the key of each objective's best value, and then the key of the best epoch's number."""
    keys = [sanitize_key(f"best/{name}") for name in space.metric]
    return [*keys, find_free_key("best/epoch", keys, "trial/")]


def get_seed_key(space: Space) -> str:
    return find_free_key("seed", space.params, "trial/")


def list_varied_params(sweep: Sweep) -> list[str]:
    """Return the params that can tell trials apart: those that are searched, set by `start`, or differ in fact."""
    space = sweep.space
    names = dict.fromkeys(name for params in (space.searched, *space.start) for name in params)
    first = sweep.trials[0].params if sweep.trials else {}
    for trial in sweep.trials:
        names.update((name, None) for name in first | trial.params if first.get(name) != trial.params.get(name))
    return list(names)


def _get_absent_value(sweep: Sweep, name: str) -> Any:
    """Return what to show for a trial that does not set the param `name`."""
    param = sweep.space.searched.get(name)
    return "inactive" if param and param.when else (sweep.origin or sweep).defaults.get(name, "default")


def format_params(params: Mapping[str, Any]) -> dict[str, str]:
    return {
        sanitize_key(name): value if isinstance(value, str) else json.dumps(value) for name, value in params.items()
    }


class TrialValues:
    def __init__(self, sweep: Sweep, trial: Trial, varied_params: Sequence[str] = ()) -> None:
        space = sweep.space
        self._trial = trial
        self._best_keys = list_best_keys(space)
        names = {name for epoch in trial.history for name in epoch.metrics}
        self.curve_keys = {name: find_free_key(name, self._best_keys, "step/") for name in names}
        self.metric_keys = {*self._best_keys, *self.curve_keys.values(), *map(sanitize_key, space.metric)}
        """Includes the keys that the trial is certain to need later."""
        self.summary = self._build_summary()
        """The metrics to sort runs by. A running trial has those of its best epoch so far."""
        self.metric_keys.update(self.summary)
        self.params = format_params({name: _get_absent_value(sweep, name) for name in varied_params} | trial.params)
        if space.seeds > 1:
            self.params[find_free_key(get_seed_key(space), self.params, "trial/")] = str(trial.seed)

    def build_history(self, skipped_epochs: int) -> list["Metric"]:
        from mlflow.entities import Metric

        return [
            Metric(self.curve_keys[name], value, to_milliseconds(epoch.time), epoch.number)
            for epoch in self._trial.history[skipped_epochs:]
            for name, value in epoch.metrics.items()
        ]

    def _build_summary(self) -> dict[str, float]:
        trial = self._trial
        if not trial.best:
            return {}
        summary = dict(zip(self._best_keys, (*trial.values, trial.best.number), strict=True))
        for name, value in (trial.assessed.metrics if trial.assessed else {}).items():
            summary[find_free_key(name, {*self.metric_keys, *summary}, "assessment/")] = value
        return summary
