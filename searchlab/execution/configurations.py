"""Train given configurations of a past sweep's trainable, with no search."""

from collections.abc import Callable, Sequence
from pathlib import Path

from searchlab.errors import UserError
from searchlab.execution.driver import execute_sweep
from searchlab.execution.executor import Executor
from searchlab.provenance.input_files import RunLocation, describe_input_changes
from searchlab.space.plan import Plan, create_fixed_plan
from searchlab.space.search_space import Params
from searchlab.study.sweep import Sweep


def run_configurations(
    sweep: Sweep,
    list_configurations: Callable[[], Sequence[Params]],
    path: Path,
    *,
    first_seed: int,
    seed_count: int,
    refit_epochs: int | None = None,
    schedule_epochs: int | None = None,
    address: str | None = None,
    progress: Callable[[Sweep], None] = lambda sweep: None,
    executor: Executor | None = None,
) -> Sweep:
    """Train each configuration for all epochs, with the code, data and resources of `sweep`, as a new sweep in `path`.

    Trial `i * seed_count + j` runs configuration `i` with seed `first_seed + j`, and every trial keeps its checkpoint.
    The same call resumes an interrupted run. `list_configurations` is called once, while Ray starts, so it can import
    the trainable at no extra cost. Raise UserError if the code or the data has changed since `sweep` ran.
    `refit_epochs` is that of `create_fixed_plan`. `schedule_epochs` replaces the space's `epochs`.
    """
    _check_code_and_data(sweep)

    def build_plan() -> Plan:
        label = f"retraining sweep {sweep.name}"
        configurations = list_configurations()
        space = sweep.space.model_copy(update={"epochs": schedule_epochs or sweep.space.epochs})
        return create_fixed_plan(label, space, sweep.source, configurations, first_seed, seed_count, refit_epochs)

    return execute_sweep(build_plan, path, address, progress, executor=executor)


def _check_code_and_data(sweep: Sweep) -> None:
    code_change = sweep.source.describe_installed_change()
    if code_change:
        raise UserError(
            f"Sweep {sweep.name} cannot be retrained with the code that it ran: {code_change}. "
            "Restore that code, or run the sweep again with a new --name."
        )
    sweep.open_dataset()  # checks the fingerprint
    location = RunLocation.from_current_directory(sweep.source.root)
    input_changes = describe_input_changes(sweep.inputs, sweep.locations, location)
    if input_changes:
        raise UserError(f"Sweep {sweep.name} cannot be retrained on the data that it ran on: {input_changes[0]}.")
