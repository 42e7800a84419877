"""`searchlab refit`."""

import shlex
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from searchlab.cli.output import (
    AddressOption,
    JsonFlag,
    SweepArgument,
    get_console,
    print_json,
    print_message,
    print_resume_command,
)
from searchlab.formatting import format_count, format_labels


def refit_sweep(
    sweep: SweepArgument = None,
    trial: Annotated[
        int | None, typer.Option(help="A trial's number.", show_default="the confirmed winner, else the best")
    ] = None,
    address: AddressOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a sweep's winner on the train and val splits together, for promote to take."""
    from searchlab.cli.leaderboard import display_progress
    from searchlab.selection.refit import refit
    from searchlab.study.sweep_directory import open_sweep

    opened_sweep = open_sweep(sweep)
    try:
        with redirect_stdout(sys.stderr), display_progress() as show_progress:
            result = refit(opened_sweep, trial=trial, address=address, progress=show_progress, note=print_message)
    except KeyboardInterrupt:
        print_resume_command()
        raise
    refitted = result.get_winner()
    if as_json:
        print_json(
            {
                "sweep": opened_sweep.name,
                "data": result.data and vars(result.data),
                "params": refitted.params,
                "seed": refitted.seed,
                "epochs": refitted.epochs,
                "path": str(result.path),
            }
        )
        return
    title = f"Sweep {opened_sweep.name}{format_labels(opened_sweep.labels)}"
    get_console().print(f"{title}: refitted for {format_count(refitted.epochs, 'epoch')}, in {result.path}")
    if result.can_promote_winner():
        options = [] if trial is None else ["--trial", str(trial)]
        command = ["searchlab", "promote", sweep or opened_sweep.name, *options]
        print_message(f"\nNext: `{shlex.join(command)}` registers it.")
