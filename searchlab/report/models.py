"""The registered models that a sweep produced, and the trial that the report takes as its winner."""

import contextlib
import functools
from dataclasses import dataclass

from searchlab.errors import Failure, UserError
from searchlab.models.confirmation import read_confirmation
from searchlab.registry.client import CHAMPION_ALIAS, RegisteredModel, open_registry
from searchlab.selection.winner import select_winner
from searchlab.study.origin import format_trial_number, list_nested_paths
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial
from searchlab.tracking.text import sanitize_value
from searchlab.trainable.values import are_values_equal
from searchlab.workspace import get_workspace_directory


@dataclass(frozen=True)
class SweepModels:
    versions: list[RegisteredModel]
    """Newest first."""
    champions: list[RegisteredModel]
    """Those of `versions` that have the champion alias. A sweep can be promoted under several names."""
    error: str | None = None
    """Why the registry could not be read."""


@dataclass(frozen=True)
class ReportedTrial:
    sweep: Sweep
    """The sweep that ran `trial`, which may be that of a confirmation."""
    trial: Trial
    role: str
    """Why the report shows this trial, as a noun phrase."""

    @property
    def label(self) -> str:
        return f"trial {format_trial_number(self.sweep, self.trial)}"

    @property
    def description(self) -> str:
        return f"{self.label.capitalize()} ({self.role})"


@functools.lru_cache(maxsize=8)
def read_sweep_models(sweep: Sweep) -> SweepModels:
    """`build_report` clears the cache. MLflow is not imported in a workspace in which `promote` has never run."""
    if not (get_workspace_directory() / "models").exists():
        return SweepModels([], [])
    try:
        with open_registry() as registry:
            infos = [info for name in registry.list_names() for info in registry.list_versions(name)]
            infos = [info for info in infos if info.tags.get("sweep") == sanitize_value(sweep.name)]
            infos.sort(key=lambda info: -info.created)
            models = [registry.fetch_model(f"{info.name}/{info.version}") for info in infos]
    except (Failure, UserError, OSError) as error:
        return SweepModels([], [], str(error).splitlines()[0][:200])
    pairs = [(model, info) for model, info in zip(models, infos, strict=True) if model.manifest.sweep_id == sweep.id]
    return SweepModels(
        [model for model, _ in pairs], [model for model, info in pairs if CHAMPION_ALIAS in info.aliases]
    )


def select_reported_trial(sweep: Sweep) -> ReportedTrial:
    """Return the champion's trial, or else that of the confirmed winner, or else the best trial."""
    with contextlib.suppress(UserError):  # The confirmation's own sweep may have been deleted.
        for champion in read_sweep_models(sweep).champions:
            reported = _find_champion_trial(sweep, champion)
            if reported:
                return reported
        confirmation = read_confirmation(sweep)
        if confirmation and not confirmation.stale:
            winner = select_winner(sweep, confirmation, None)
            return ReportedTrial(winner.sweep, winner.trial, "the winner of the confirmation")
    assert sweep.best
    return ReportedTrial(sweep, sweep.best, "the best in the sweep")


def _find_champion_trial(sweep: Sweep, champion: RegisteredModel) -> ReportedTrial | None:
    manifest = champion.manifest
    owners = map(Sweep, list_nested_paths(sweep.path)) if manifest.retrained else [sweep]
    matches = [
        ReportedTrial(owner, trial, _describe_champion_role(trial, champion))
        for owner in owners
        for trial in owner.trials
        if trial.values and not owner.refit
        if trial.seed == manifest.seed and are_values_equal(trial.params, manifest.params)
    ]
    # A configuration is trained again on the same seed by a later `confirm`, or after `epochs` is raised.
    return max(matches, key=lambda match: match.trial.checkpoint == manifest.checkpoint, default=None)


def _describe_champion_role(trial: Trial, champion: RegisteredModel) -> str:
    if champion.manifest.method == "refit":
        return f"the configuration that was refitted as the champion, {champion}"
    if trial.checkpoint != champion.manifest.checkpoint:
        return f"the configuration of the champion, {champion}, trained further or again"
    return f"the champion, {champion}"
