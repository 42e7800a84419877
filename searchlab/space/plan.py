"""A Plan: a space that has been validated against its trainable and its dataset."""

import contextlib
import itertools
import json
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from searchlab.errors import UserError
from searchlab.provenance.input_tracker import InputConfig
from searchlab.provenance.source import Source
from searchlab.space.document import SpaceDocument
from searchlab.space.input_paths import resolve_input_paths
from searchlab.space.parsing import parse_space
from searchlab.space.schema import Space
from searchlab.space.search_space import Params, SearchSpace
from searchlab.space.storage_uri import validate_storage_uri
from searchlab.space.trainable_source import load_trainable
from searchlab.space.validation import (
    PROBE_COUNT,
    normalize_space,
    validate_membership,
    validate_references,
    validate_search_space,
)
from searchlab.store import Dataset, Store
from searchlab.store.folds import choose_fold_count
from searchlab.tasks import DEFAULT_TASK, get_task
from searchlab.trainable.folds import REFIT_OBJECTIVE, RefitSettings
from searchlab.trainable.model_contract import check_model_class
from searchlab.trainable.spec import TrainableSpec
from searchlab.workspace import get_workspace_directory

FIXED_PLAN_KEYS = {
    "command",
    "metric_patterns",
    "model",
    "folds",
    "trainable",
    "data",
    "inputs",
    "metric",
    "mode",
    "epochs",
    "resources",
    "trial_timeout",
    "storage",
}


@dataclass(frozen=True)
class Plan:
    """Everything that a sweep needs. In `space`, values have the types of the Config, and `folds` is never `auto`."""

    document: SpaceDocument
    space: Space
    source: Source
    spec: TrainableSpec
    search_space: SearchSpace
    dataset: Dataset | None
    model_warnings: Sequence[str] = ()
    refit: RefitSettings | None = None
    warm_start: Path | None = None
    """The directory of an earlier sweep that guides the sampler."""

    @property
    def task_name(self) -> str:
        return self.dataset.manifest.task if self.dataset else DEFAULT_TASK

    @property
    def should_assess(self) -> bool:
        return self.space.assess is not False and self.spec.can_assess

    @property
    def trials(self) -> int | None:
        """The total number of trials, or None if only `space.time` limits it."""
        budget = self.space.trial_budget
        if not self.search_space.is_enumerable:
            return budget
        grid = itertools.islice(self.search_space.iter_grid(), budget)
        keys = {self.search_space.get_key(params) for params in (*self.search_space.initial_params, *grid)}
        trial_count = len(keys) * self.space.seeds
        return min(trial_count, budget or trial_count)

    @property
    def warnings(self) -> list[str]:
        name = self.spec.name
        warnings = list(self.model_warnings)
        if not (self.spec.can_save or self.spec.can_export or self.spec.is_program):
            warnings.append(
                f"{name} has no `save` and `load`, so the sweep will find the best parameters, but keep no weights."
            )
        grace = self.space.asha.grace if self.space.asha else None
        if grace and self.space.epochs and grace >= self.space.epochs:
            warnings.append(f"asha.grace ({grace}) is not below epochs ({self.space.epochs}), so no trial stops early.")
        first_params = self.search_space.build_initial_params({})
        if first_params is None:
            return [*warnings, f"The constraints reject {name}'s defaults, so no trial has them."]
        searched_defaults = self.space.searched.keys() & self.spec.config_fields.defaults.keys()
        sampled = [key for key in self.search_space.get_non_defaults(first_params) if key in searched_defaults]
        if sampled:
            warnings.append(
                f"The space excludes {name}'s default for {', '.join(sampled)}, so trial 0 samples another value."
            )
        return warnings

    @property
    def offline(self) -> bool:
        """Whether the task reports any initial or sampled configuration as offline."""
        if self.spec.is_program:
            return False
        samples = itertools.islice(self.search_space.iter_samples(random.Random(0)), PROBE_COUNT)
        configs = map(self.spec.config_fields.build_config, (*self.search_space.initial_params, *samples))
        return any(get_task(self.task_name).is_offline(config) for config in configs)

    def create_input_config(
        self, sweep_id: str, sweep_path: Path, created: float, recorded: Iterable[str]
    ) -> InputConfig:
        choices = [param.choices for param in self.space.searched.values()]
        strings = set(_iter_strings([self.space.fixed, choices, self.search_space.initial_params]))
        strings.update(self.source.list_input_strings())
        return InputConfig(
            sweep_id=sweep_id,
            created=created,
            root=self.source.root,
            declared=tuple(self.space.inputs),
            strings=frozenset() if self.source.is_built_in else frozenset(strings),
            recorded=frozenset(recorded),
            excluded=tuple(map(str, filter(None, [sweep_path, self.space.storage, get_workspace_directory()]))),
            sweep_directory=sweep_path,
        )


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def create_plan(document: SpaceDocument, space: Space, source: Source | None = None) -> Plan:
    """Validate `space`. If `source` is given, use it in place of the code that `space.trainable` names."""
    return _build_plan(document, space, source, initial_params=None)


def create_fixed_plan(
    label: str,
    space: Space,
    source: Source,
    configurations: Sequence[Params],
    seed: int,
    seed_count: int,
    refit_epochs: int | None = None,
) -> Plan:
    """Plan to run exactly `configurations`, in order, with no early stopping and no assessment.

    Each runs on `seed_count` consecutive seeds from `seed`, so configuration `i` starts at trial `i * seed_count`.
    Every trial keeps its checkpoint. `configurations` must be distinct and normalized, as a trial's `params` are.
    Only FIXED_PLAN_KEYS are taken from `space`. Error messages begin with `label`.
    With `refit_epochs`, trials train that many epochs on train and val together, and keep and assess the last one.
    """
    trial_count = len(configurations) * seed_count
    content = space.model_dump(mode="json", exclude_defaults=True, include=FIXED_PLAN_KEYS) | {
        "sampler": "grid",  # so that no sampler is consulted
        "asha": False,
        "assess": False,
        "seed": seed,
        "seeds": seed_count,
        "trials": trial_count,
        "finalists": trial_count,
        "params": {name: _describe_fixed_param(name, configurations) for name in configurations[0]},
    }
    refit = None
    if refit_epochs:
        refit = RefitSettings(schedule_epochs=space.epochs, objective=space.metric[0])
        content |= {"metric": REFIT_OBJECTIVE, "mode": "max", "epochs": refit_epochs}
        content |= {"folds": False, "assess": space.assess}
    document = SpaceDocument("sweep", label, Path.cwd(), content)
    return _build_plan(document, parse_space(document), source, initial_params=configurations, refit=refit)


def _describe_fixed_param(name: str, configurations: Sequence[Params]) -> Any:
    """Return the first configuration's value. A mapping becomes `choices`, or it would be parsed as a Distribution."""
    if not isinstance(configurations[0][name], dict):
        return configurations[0][name]
    values = {json.dumps(params[name], sort_keys=True): params[name] for params in configurations if name in params}
    return {"choices": list(values.values())}


def _build_plan(
    document: SpaceDocument,
    space: Space,
    source: Source | None,
    initial_params: Sequence[Params] | None,
    refit: RefitSettings | None = None,
) -> Plan:
    is_stored = source is not None
    source, spec = load_trainable(document, space, source)
    space = normalize_space(document, space, spec.config_fields)
    if not is_stored:  # A stored space has absolute `inputs`, and may have passed the laxer checks of format 1.
        space = space.model_copy(update={"inputs": resolve_input_paths(document, space.inputs)})
        validate_membership(document, space)
    if space.storage:
        with document.locate_errors("storage"):
            space = space.model_copy(update={"storage": validate_storage_uri(space.storage)})
    validate_references(document, space, spec.config_fields)
    search_space = SearchSpace(space, spec.config_fields, initial_params)
    validate_search_space(document, search_space)
    with document.locate_errors("data"), contextlib.redirect_stdout(sys.stderr):
        dataset = Store().open(space.data) if space.data else None
    if dataset and refit:
        _check_data(document, space, spec, dataset.build_trial_data(*dataset.split_refit()))
    else:
        space = space.model_copy(update={"folds": _resolve_folds(document, space, spec, dataset)})
    model_warnings: Sequence[str] = ()
    if spec.can_export and not is_stored:
        with document.locate_errors("model" if space.model else "trainable"):
            check_model_class(spec.cls.Model)
            if dataset and not source.is_built_in:
                model_warnings = get_task(dataset.manifest.task).check_model_class(spec.cls.Model)
    return Plan(document, space, source, spec, search_space, dataset, model_warnings, refit)


def _resolve_folds(document: SpaceDocument, space: Space, spec: TrainableSpec, dataset: Dataset | None) -> int | bool:
    """Return the number of folds, or False, after checking the data that trials would then receive."""
    if dataset and space.folds == "auto":
        fold_count = choose_fold_count(dataset.count_units())
        if fold_count:
            with contextlib.suppress(UserError):  # if a fold does not suit the trainable, the val split still may
                _check_folds(document, space, spec, dataset, fold_count)
                return fold_count
    fold_count = False if space.folds == "auto" else space.folds
    if dataset and fold_count:
        _check_folds(document, space, spec, dataset, fold_count)
    else:
        with document.locate_errors("data"):
            data = dataset.for_trials() if dataset else None
        _check_data(document, space, spec, data)
    return fold_count


def _check_folds(document: SpaceDocument, space: Space, spec: TrainableSpec, dataset: Dataset, fold_count: int) -> None:
    unit_count = dataset.count_units().total
    if fold_count > unit_count:
        raise document.make_error(
            ["folds"],
            f"{fold_count} folds need as many groups to hold out, and the train and val splits of {dataset.name} "
            f"have {unit_count}. A subject's groups count once, and a group does not count if it lacks the val "
            "split's labels or if the encoder trained on it. Use fewer folds, or `folds: off`.",
        )
    for fold in range(fold_count):
        try:
            _check_data(document, space, spec, dataset.build_trial_data(*dataset.split_fold(fold, fold_count)))
        except UserError as error:
            raise UserError(f"{error}\nThis is in fold {fold} of {fold_count}.") from None


def _check_data(document: SpaceDocument, space: Space, spec: TrainableSpec, data: Any) -> None:
    if spec.can_check_data:
        with document.locate_errors("data"), contextlib.redirect_stdout(sys.stderr):
            spec.cls.check_data(data)
    if space.assess is not False:
        with document.locate_errors("assess"):
            spec.check_assessment_settings(space.assess, data)
