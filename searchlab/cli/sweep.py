"""The `sweep`, `resume`, `check` and `status` commands."""

import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from searchlab.cli.output import (
    AddressOption,
    JsonFlag,
    SweepArgument,
    format_sweep_command,
    get_console,
    print_json,
    print_message,
)

if TYPE_CHECKING:
    from searchlab.study.sweep import Sweep

SpaceArgument = Annotated[str, typer.Argument(help="A space file, or a shipped one's name, such as sahc.")]
DataOption = Annotated[str | None, typer.Option(help="Use this dataset.")]
TrialsOption = Annotated[int | None, typer.Option(help="Total number of trials. Raise it to extend a sweep.")]
TimeOption = Annotated[str | None, typer.Option(help="Total wall time, such as 2h.")]
DetachFlag = Annotated[bool, typer.Option("--detach", "-d", help="Return once it trains, and keep it running.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the space, as in params.scales=2.")
]


def start_sweep(
    space: SpaceArgument,
    name: Annotated[
        str | None, typer.Option(help="The sweep's name, or a directory.", show_default="the space's, and --data")
    ] = None,
    data: DataOption = None,
    trials: TrialsOption = None,
    time: TimeOption = None,
    assignments: SetOption = None,
    address: AddressOption = None,
    storage: Annotated[str | None, typer.Option(help="A path or s3:// URI that every node can write to.")] = None,
    warm_start: Annotated[
        str | None, typer.Option(metavar="SWEEP", help="An earlier sweep whose results guide the sampler.")
    ] = None,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Search a space. Running the same command again resumes."""
    from searchlab import api

    overrides = _parse_overrides(assignments, data=data, trials=trials, time=time, storage=storage)
    run_command = _run_detached if detach else _run_with_leaderboard
    run_command(partial(api.run_sweep, space, name=name, overrides=overrides, warm_start=warm_start), address, as_json)


def resume_sweep(
    sweep: SweepArgument = None,
    trials: TrialsOption = None,
    time: TimeOption = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the budget, or widen the space.")
    ] = None,
    address: AddressOption = None,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Continue a sweep from the space and code that it stored."""
    from searchlab import api

    overrides = _parse_overrides(assignments, trials=trials, time=time)
    run_command = _run_detached if detach else _run_with_leaderboard
    run_command(partial(api.resume_sweep, sweep, overrides=overrides), address, as_json)


def check_space(
    space: SpaceArgument,
    data: DataOption = None,
    assignments: SetOption = None,
    address: AddressOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a space against its trainable and data. Starts nothing."""
    from searchlab import api

    plan = api.check_space(space, overrides=_parse_overrides(assignments, data=data), address=address)
    document = {
        "trainable": plan.source.reference,
        "data": plan.dataset.name if plan.dataset else None,
        "trials": plan.trials,
        "epochs": plan.space.epochs,
        "folds": plan.space.folds or None,
        "searched": list(plan.space.searched),
        "trial_0": plan.search_space.build_initial_params({}),
    }
    for warning in plan.warnings:
        print_message(warning)
    if as_json:
        print_json(document)
        return
    get_console().print(f"{space} is valid.")
    for key, value in document.items():
        get_console().print(f"  {key.replace('_', ' '):10} {_format_value(value) or '-'}")


def show_status(
    sweep: SweepArgument = None,
    show_all: Annotated[bool, typer.Option("--all", help="Show every trial and every error.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a sweep's leaderboard, also while it runs."""
    from searchlab.cli.leaderboard import print_sweep_summary
    from searchlab.study.sweep_directory import open_sweep

    stored_sweep = open_sweep(sweep)
    if as_json:
        print_json(stored_sweep.to_json())
        return
    print_sweep_summary(get_console(), stored_sweep, show_all=show_all)
    if stored_sweep.problem:
        get_console().print(f"\nIt stopped because: {stored_sweep.problem}")


def _run_detached(run: Callable[..., "Sweep"], address: str | None, as_json: bool) -> None:
    sweep = run(address=address, detach=True)
    if as_json:
        print_json(sweep.to_json())
        return
    get_console().print(f"Sweep {sweep.name}: {sweep.state}")
    print_message(f"To see its leaderboard: {format_sweep_command('status', sweep)}")
    if not sweep.finished:
        print_message(f"To follow its log: {format_sweep_command('logs', sweep, '--follow')}")
        print_message(f"To stop it: {format_sweep_command('stop', sweep)}")


def _run_with_leaderboard(run: Callable[..., "Sweep"], address: str | None, as_json: bool) -> None:
    """Print the summary as soon as the sweep stops. The JSON has MLflow's run ids, so it must wait for MLflow."""
    from searchlab.cli.leaderboard import display_progress, print_sweep_summary

    with ExitStack() as json_stack, ExitStack() as display_stack:

        def print_summary(sweep: "Sweep") -> None:
            display_stack.close()
            if as_json:
                json_stack.callback(lambda: print_json(sweep.to_json()))
            print_sweep_summary(get_console(stderr=as_json), sweep)
            if not sweep.finished:
                print_message(f"\n{_format_resume_hint(sweep, address)}")
            elif sweep.finalists and not as_json:
                promotion = ", and `searchlab promote` registers it" if sweep.can_promote_winner() else ""
                print_message(f"\nNext: `searchlab confirm` tests the winner on fresh seeds{promotion}.")

        run(address=address, progress=display_stack.enter_context(display_progress()), on_stop=print_summary)


def _format_resume_hint(sweep: "Sweep", address: str | None) -> str:
    from searchlab.study.sweep_directory import would_restart

    lines = []
    if not would_restart(sweep):
        options = ["--address", address] if address else []
        lines.append(f"To resume: {format_sweep_command('resume', sweep, *options)}")
    if not sweep.has_results and any(trial.error for trial in sweep.trials):
        # `resume` would run the stored code, without the user's fix.
        command = ["searchlab", *sys.argv[1:]] if "sweep" in sys.argv[1:2] else ["searchlab", "sweep", "SPACE"]
        lines.append(f"To start again after fixing the error: {shlex.join(command)}")
    return "\n".join(lines)


def _parse_overrides(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    from searchlab.space.document import parse_assignment

    given_options = {key: value for key, value in options.items() if value is not None}
    return dict(map(parse_assignment, assignments or [])) | given_options


def _format_value(value: Any) -> Any:
    if isinstance(value, dict):
        return ", ".join(f"{name}={item}" for name, item in value.items())
    return ", ".join(value) if isinstance(value, list) else value
