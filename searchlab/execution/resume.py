"""Resume a sweep from the space and the code that its directory stores."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from searchlab.errors import UserError
from searchlab.execution.driver import ProgressCallback, execute_sweep
from searchlab.execution.environment import override_environment
from searchlab.provenance.input_files import describe_input_changes
from searchlab.space.document import SpaceDocument
from searchlab.space.parsing import parse_space
from searchlab.space.plan import Plan, create_plan
from searchlab.space.validation import validate_membership
from searchlab.study.header import HEADER_FILE
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import FREE_KEYS, INCREASABLE_KEYS
from searchlab.workspace import get_workspace_directory

OVERRIDABLE_KEYS = (*FREE_KEYS, *INCREASABLE_KEYS, "params", "constraints")
MAX_LISTED_CHANGES = 3

logger = logging.getLogger("searchlab")


def resume_stored_sweep(
    sweep: Sweep,
    overrides: Mapping[str, Any],
    address: str | None,
    progress: ProgressCallback,
    on_stop: Callable[[Sweep], None],
) -> Sweep:
    """Check for changes first: given a change, `execute_sweep` would restart a sweep that has no results."""
    _check_resumable(sweep)
    document = _build_document(sweep, overrides)
    space = parse_space(document)

    def create_stored_plan() -> Plan:
        sweep.open_dataset()  # Raises UserError if the dataset has changed.
        plan = create_plan(document, space, sweep.source)
        if any(key[0] in ("params", "start") for key in document.overridden_keys):
            validate_membership(document, plan.space)
        return plan

    with enter_run_directory(sweep):
        _check_code_and_inputs(sweep)
        return execute_sweep(create_stored_plan, sweep.path, address, progress, on_stop)


def _check_resumable(sweep: Sweep) -> None:
    owner_path = sweep.path.parent.parent
    if sweep.refit:
        raise UserError(f"{sweep.path} holds a refit. Resume it with `searchlab refit {owner_path}`.")
    if sweep.path.parent.name == "confirm" and (owner_path / HEADER_FILE).exists():
        raise UserError(
            f"{sweep.path} holds the confirmation trials of sweep {owner_path.name}. "
            f"Resume them with `searchlab confirm {owner_path}` and the options that started them."
        )


def _build_document(sweep: Sweep, overrides: Mapping[str, Any]) -> SpaceDocument:
    content = sweep.space.model_dump(mode="json", exclude_defaults=True)
    document = SpaceDocument(sweep.name, f"the stored space of sweep {sweep.name}", sweep.path, content)
    for key, value in overrides.items():
        if key.partition(".")[0] not in OVERRIDABLE_KEYS:
            raise UserError(
                f"{key} cannot be set when a sweep resumes; only {', '.join(OVERRIDABLE_KEYS)} can. "
                f"To change it, start a new sweep with `searchlab sweep SPACE --name NEW --warm-start {sweep.name}`."
            )
        document.set_value(key, value)
    return document


@contextlib.contextmanager
def enter_run_directory(sweep: Sweep) -> Iterator[None]:
    """Change to the working directory of the sweep's last run, on which the trainable's relative paths depend."""
    directory = Path(sweep.locations[-1].directory)
    if not directory.is_dir():
        logger.warning("%s, where the sweep last ran, is missing. Relative paths start from %s.", directory, Path.cwd())
        directory = Path.cwd()
    # These variables may hold paths that are relative to the caller's directory.
    variables = {"SEARCHLAB_HOME": str(get_workspace_directory())}
    for name in ("PYTHONPATH", "RAY_AUTH_TOKEN_PATH"):
        if os.environ.get(name):
            variables[name] = os.pathsep.join(map(os.path.abspath, os.environ[name].split(os.pathsep)))
    with override_environment(variables), contextlib.chdir(directory):
        yield


def _check_code_and_inputs(sweep: Sweep) -> None:
    code_change = sweep.source.describe_installed_change()
    changes = [code_change] if code_change else []
    changes += describe_input_changes(sweep.inputs, sweep.locations, sweep.locations[-1], must_exist=True)
    if changes:
        raise UserError(
            f"Sweep {sweep.name} cannot resume, because its trials would not be comparable:\n"
            + "".join(f"  - {change}\n" for change in changes[:MAX_LISTED_CHANGES])
            + "Undo that, or start a new sweep with `searchlab sweep SPACE --name NEW`. "
            "If the project has only moved, resume with `searchlab sweep` in its new directory."
        )
