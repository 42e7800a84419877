"""Saved views for MLflow's UI, which by default shows a sweep as one collapsed row with no params or metrics."""

import json
from typing import TYPE_CHECKING

from searchlab.study.sweep import Sweep
from searchlab.tracking.run import to_milliseconds
from searchlab.tracking.text import sanitize_key
from searchlab.tracking.trial_values import get_seed_key, list_best_keys, list_varied_params

if TYPE_CHECKING:
    from mlflow import MlflowClient

VIEW_TAG_PREFIX = "mlflow.sharedViewState."
MODEL_TAG = "registered_as"
MAX_PARAM_COLUMNS = 30
WIDE_COLUMN_WIDTH = 190
"""In pixels. The default width cuts the exponent off 5.556125203127184e-05."""


def save_views(client: "MlflowClient", sweep: Sweep, experiment_id: str, parent_run_id: str) -> None:
    param_names = list_varied_params(sweep)[:MAX_PARAM_COLUMNS]
    columns = _list_columns(sweep, param_names)
    wide_names = [name for name in param_names if _may_have_long_exponent_form(sweep, name)]
    trial_filter = f"tags.`mlflow.parentRunId` = '{parent_run_id}'"
    views = [
        ("trials", "Trials, best first", trial_filter),
        ("running", "Running trials", f"tags.outcome = 'running' and {trial_filter}"),
        ("completed", "Completed trials", f"tags.outcome = 'completed' and {trial_filter}"),
    ]
    client.set_experiment_tag(experiment_id, "mlflow.experimentKind", "custom_model_development")
    for key, name, search_filter in views:
        state = {
            "searchFilter": search_filter,
            "orderByKey": columns[0],
            "orderByAsc": sweep.space.signs[0] < 0,
            "selectedColumns": columns,
            "columnOrder": columns,
            "columnWidths": dict.fromkeys([columns[0], *map(_get_param_column, wide_names)], WIDE_COLUMN_WIDTH),
            # A trial in its first epochs rarely ranks among the first ten.
            "runsHiddenMode": "FIRST_10_RUNS" if sweep.finished else "SHOW_ALL",
        }
        view = {"name": name, "createdAt": to_milliseconds(sweep.created), "state": json.dumps(state)}
        client.set_experiment_tag(experiment_id, VIEW_TAG_PREFIX + key, json.dumps(view))


def _list_columns(sweep: Sweep, param_names: list[str]) -> list[str]:
    space = sweep.space
    columns = [f"metrics.`{key}`" for key in list_best_keys(space)]
    columns += ["tags.`outcome`", f"tags.`{MODEL_TAG}`", *map(_get_param_column, param_names)]
    if space.seeds > 1:
        columns.append(f"params.`{get_seed_key(space)}`")
    if sweep.labels:
        columns.append("tags.`caution`")
    return columns


def _get_param_column(name: str) -> str:
    return f"params.`{sanitize_key(name)}`"


def _may_have_long_exponent_form(sweep: Sweep, name: str) -> bool:
    param = sweep.space.searched.get(name)
    if param and param.log and isinstance(param.low, float) and param.low < 1e-4:
        return True
    texts = (repr(value) for trial in sweep.trials if isinstance(value := trial.params.get(name), float))
    return any("e" in text and len(text) > 8 for text in texts)


def build_trials_fragment(experiment_id: str) -> str:
    """Return the part of the URL after the server's."""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey=trials"
