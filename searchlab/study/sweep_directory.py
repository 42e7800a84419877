"""Sweep directories: finding one, creating one, and checking that one can be resumed."""

import json
import logging
import math
import secrets
import shutil
import time
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from searchlab.errors import UserError, suggest_name
from searchlab.filesystem import create_directory_atomically
from searchlab.provenance.input_files import RunLocation, describe_input_changes
from searchlab.space.inclusion import is_param_widened
from searchlab.space.schema import Space
from searchlab.study.header import HEADER_FILE, DataInfo, ExtensibleSettings, SweepHeader, read_header, write_header
from searchlab.study.journal import JOURNAL_FILE
from searchlab.study.storage import generate_key
from searchlab.study.sweep import (
    CAPTURE_DIRECTORY,
    CHECKPOINT_DIRECTORY,
    LOG_DIRECTORY,
    RUN_IDS_FILE,
    WARM_START_FILE,
    Sweep,
)
from searchlab.workspace import check_name, get_workspace_directory

if TYPE_CHECKING:
    from searchlab.space.plan import Plan
    from searchlab.study.warm_start import WarmStart

FREE_KEYS = (
    "trials",
    "time",
    "target",
    "repeatable",
    "resources",
    "trial_timeout",
    "paused_storage",
    "assess",
    "start",
)
"""These space keys set the budget, placement and order of trials, not what is measured, so they may change."""
CONTENT_KEYS = ("constraints", "trainable", "data", "inputs")
"""These are compared by their effect."""
INCREASABLE_KEYS = ("epochs", "finalists")
MAX_REPORTED_INPUT_CHANGES = 3
MAX_REPORTED_SPACE_CHANGES = 10
ARCHIVE_DIRECTORY = "previous"

logger = logging.getLogger("searchlab")


def resolve_sweep_path(name: str | Path) -> Path:
    """Treat `name` as a path if it is a Path or contains a slash, and otherwise as a sweep in the workspace."""
    if isinstance(name, Path) or "/" in name:
        return Path(name).expanduser().resolve()
    return get_workspace_directory() / "sweeps" / check_name(name, "sweep")


def open_sweep(name: Sweep | str | Path | None = None) -> Sweep:
    """Open a sweep by name or directory. The default is the sweep that ran most recently."""
    return Sweep(find_sweep_path(name))


def find_sweep_path(name: Sweep | str | Path | None) -> Path:
    name = name.path if isinstance(name, Sweep) else name
    paths = list_sweep_paths()
    if name is None and not paths:
        raise UserError(
            f"There is no sweep in {get_workspace_directory()} yet. Start one with `searchlab sweep SPACE`."
        )
    path = paths[-1] if name is None else resolve_sweep_path(name)
    if not _is_sweep(path):
        raise UserError(f"There is no sweep {str(name)!r}. {suggest_name(str(name), (other.name for other in paths))}")
    return path


def list_sweeps() -> list[Sweep]:
    """Skip a sweep that cannot be read, with a warning."""
    sweeps = []
    for path in list_sweep_paths():
        try:
            sweeps.append(Sweep(path))
        except (UserError, OSError) as error:
            logger.warning("Sweep %s is skipped: %s", path.name, error)
    return sweeps


def list_sweep_paths() -> list[Path]:
    """Return the sweep that ran most recently last."""
    return sorted(filter(_is_sweep, get_workspace_directory().glob("sweeps/*")), key=_get_modification_time)


def _is_sweep(path: Path) -> bool:
    """A corrupt sweep counts, so that it is reported instead of being overwritten or replaced by another."""
    journal = path / JOURNAL_FILE
    return (path / HEADER_FILE).exists() or (journal.exists() and journal.stat().st_size > 0)


def _get_modification_time(path: Path) -> int:
    journal = path / JOURNAL_FILE
    return (journal if journal.exists() else path / HEADER_FILE).stat().st_mtime_ns


def create_sweep_directory(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)
    names = {file.name for file in path.iterdir() if file.suffix != ".lock"}
    if names and names.isdisjoint([HEADER_FILE, JOURNAL_FILE]):
        raise UserError(f"{path} contains files that are not a sweep's. Give --name a new or empty directory.")


def would_restart(sweep: Sweep) -> bool:
    """Return whether an unchanged sweep starts again, because trials have failed and no trial has a score."""
    return any(trial.error for trial in sweep.trials) and not any(trial.values for trial in sweep.trials)


def prepare_sweep(path: Path, plan: "Plan") -> Sweep:
    """Create a sweep in `path`, or update the header of the existing one. The caller must hold the driver lock."""
    from searchlab.space.widening import find_wider_bounds

    dataset = plan.dataset
    data = DataInfo(dataset.name, dataset.fingerprint, dataset.description.synthetic) if dataset else None
    location = RunLocation.from_current_directory(plan.source.root)
    previous = Sweep(path) if _is_sweep(path) else None
    should_resume = previous is not None and _should_resume(previous, plan, data, location)
    warm_start = _create_warm_start(path, plan, is_resumed=should_resume)
    if previous and not should_resume:
        _clear_sweep(previous)
        previous = None
    (path / JOURNAL_FILE).open("a").close()
    if warm_start:
        warm_start.write_file(path)
    (path / CHECKPOINT_DIRECTORY).mkdir(exist_ok=True)
    other_locations = [other for other in previous.locations if other != location] if previous else []
    header = SweepHeader(
        id=previous.id if previous else secrets.token_hex(8),
        created=previous.created if previous else time.time(),
        searchlab_version=version("searchlab"),
        space=plan.space,
        data=data,
        locations=[*other_locations, location],
        planned_trials=plan.trials,
        offline=plan.offline,
        source=plan.source,
        task=plan.task_name,
        refit=plan.refit,
        earlier_settings=_list_earlier_settings(previous, plan.space) if previous else [],
        defaults=(previous.defaults if previous else {}) | _collect_defaults(plan),
        wider_bounds=find_wider_bounds(plan.search_space),
        space_directory=read_header(path).space_directory if previous else str(plan.document.directory.resolve()),
    )
    write_header(path, header)
    if previous and previous.space.params != plan.space.params:
        _warn_if_budget_is_used(previous, plan.space)
    return Sweep(path)


def _create_warm_start(path: Path, plan: "Plan", *, is_resumed: bool) -> "WarmStart | None":
    """A resumed sweep keeps its own copy, so the same command works after the earlier sweep has been deleted."""
    from searchlab.study.warm_start import read_warm_start
    from searchlab.study.warm_start_source import create_warm_start

    stored = read_warm_start(path) if is_resumed else None
    if not plan.warm_start or (stored and stored.sweep_name == plan.warm_start.name):
        return None
    if plan.warm_start == path:
        raise UserError(f"Sweep {path.name} cannot be its own --warm-start. Name the new sweep with --name NEW.")
    is_in_workspace = plan.warm_start.parent == get_workspace_directory() / "sweeps"
    return create_warm_start(open_sweep(plan.warm_start.name if is_in_workspace else plan.warm_start), plan, stored)


def _list_earlier_settings(previous: Sweep, space: Space) -> list[ExtensibleSettings]:
    settings = ExtensibleSettings.from_space(previous.space)
    is_changed = previous.trials and settings != ExtensibleSettings.from_space(space)
    return [*previous.earlier_settings, settings] if is_changed else previous.earlier_settings


def _warn_if_budget_is_used(sweep: Sweep, space: Space) -> None:
    if len(sweep.trials) >= (space.trial_budget or math.inf):
        logger.warning("All %d trials have started. Raise --trials to search the wider space.", len(sweep.trials))
    elif sweep.elapsed >= (space.time or math.inf):
        logger.warning("The time budget is used up. Raise --time to search the wider space.")


def _collect_defaults(plan: "Plan") -> dict[str, Any]:
    """Omit the other params, because a default may be a credential from the environment."""
    fields = plan.spec.config_fields
    names = set(plan.space.searched).union(*plan.space.start)
    defaults = {name: fields.normalize_default(name) for name in fields.defaults if name in names}
    return json.loads(json.dumps(defaults, default=str))


def _should_resume(sweep: Sweep, plan: "Plan", data: DataInfo | None, location: RunLocation) -> bool:
    """Return False if the sweep must start again. Raise UserError if it has results and has changed."""
    changes = _describe_space_changes(sweep, plan) + _describe_content_changes(sweep, plan, data)
    changes += describe_input_changes(sweep.inputs, sweep.locations, location)[:MAX_REPORTED_INPUT_CHANGES]
    if changes and sweep.has_results:
        raise UserError(
            f"Sweep {sweep.name} exists, and cannot be resumed, because its trials would not be comparable:\n"
            + "".join(f"  - {change}\n" for change in changes)
            + f"To resume it, revert these changes; its settings are in {sweep.path / HEADER_FILE}, and "
            f"`searchlab resume {sweep.name}` continues with those. "
            f"To start a new sweep that learns from this one, add --name NEW --warm-start {sweep.name}."
        )
    return not changes and not would_restart(sweep)


def _clear_sweep(sweep: Sweep) -> None:
    """Empty the sweep's directory. If a trial has recorded an epoch, keep the sweep in ARCHIVE_DIRECTORY."""
    path = sweep.path
    directories = [path / name for name in (CHECKPOINT_DIRECTORY, LOG_DIRECTORY, CAPTURE_DIRECTORY)]
    if any(trial.history for trial in sweep.trials):
        archive = path / ARCHIVE_DIRECTORY / generate_key(sweep.name)
        with create_directory_atomically(archive) as temp_directory:
            for name in (HEADER_FILE, JOURNAL_FILE):
                shutil.copy(path / name, temp_directory)
        for directory in filter(Path.exists, directories):
            directory.rename(archive / directory.name)
        logger.warning("Sweep %s starts again. Its earlier trials are kept in %s.", sweep.name, archive)
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)
    (path / RUN_IDS_FILE).unlink(missing_ok=True)
    (path / WARM_START_FILE).unlink(missing_ok=True)
    (path / JOURNAL_FILE).write_bytes(b"")
    (path / HEADER_FILE).unlink()


def _describe_space_changes(sweep: Sweep, plan: "Plan") -> list[str]:
    """Omit the changes that extend the space."""
    old = _flatten_space(sweep.space)
    new = _flatten_space(plan.space)
    changes = [
        f"{key} was {old.get(key, 'not set')}, and is now {new.get(key, 'not set')}"
        for key in old | new
        if old.get(key) != new.get(key) and not _is_extension(key, sweep.space, plan)
    ]
    if not changes and sweep.space.constraints != plan.space.constraints:
        violations = ((trial, plan.search_space.find_violation(trial.params)) for trial in sweep.trials)
        changes = [f"the constraints now exclude trial {trial.number}: {cause}" for trial, cause in violations if cause]
    return changes[:MAX_REPORTED_SPACE_CHANGES]


def _is_extension(key: str, old_space: Space, plan: "Plan") -> bool:
    if key in INCREASABLE_KEYS:
        return (getattr(old_space, key) or math.inf) < (getattr(plan.space, key) or 0)
    if key.startswith("params."):
        return is_param_widened(key.removeprefix("params."), old_space, plan.space, plan.spec.config_fields)
    return key == "model" and not old_space.model


def _flatten_space(space: Space) -> dict[str, str]:
    """Return the JSON of each immutable key and parameter that differs from the current default."""
    settings = space.model_dump(mode="json", exclude_defaults=True, exclude={*FREE_KEYS, *CONTENT_KEYS})
    params = {f"params.{name}": param for name, param in settings.pop("params", {}).items()}
    return {key: json.dumps(value, sort_keys=True) for key, value in (settings | params).items()}


def _describe_content_changes(sweep: Sweep, plan: "Plan", data: DataInfo | None) -> list[str]:
    changes = []
    if (sweep.data and sweep.data.fingerprint) != (data and data.fingerprint):
        old, new = (f"{info.name} ({info.fingerprint})" if info else "not set" for info in (sweep.data, data))
        changes.append(f"data was {old}, and is now {new}")
    code_change = sweep.source.describe_change(plan.source)
    if code_change:
        changes.append(code_change)
    return changes
