"""`searchlab confirm`."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from searchlab.cli.output import (
    AddressOption,
    JsonFlag,
    SweepArgument,
    build_table,
    get_console,
    print_json,
    print_message,
    print_resume_command,
)
from searchlab.errors import Failure
from searchlab.formatting import format_labels, format_number

if TYPE_CHECKING:
    from searchlab.models.confirmation import Confirmation, PairedComparison
    from searchlab.study.sweep import Sweep


def confirm_sweep(
    sweep: SweepArgument = None,
    seeds: Annotated[int | None, typer.Option(help="Fresh seeds for each configuration.", show_default="5")] = None,
    top: Annotated[int | None, typer.Option(help="How many of the best to retrain.", show_default="3")] = None,
    address: AddressOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Retrain the top configurations and the defaults on fresh seeds, and compare them."""
    from searchlab.cli.leaderboard import display_progress
    from searchlab.selection.confirm import confirm as confirm_sweep
    from searchlab.study.sweep_directory import open_sweep

    opened_sweep = open_sweep(sweep)
    try:
        with display_progress() as show_progress:
            confirmation = confirm_sweep(
                opened_sweep, seeds=seeds, top=top, address=address, progress=show_progress, note=print_message
            )
    except (KeyboardInterrupt, Failure):
        print_resume_command()
        raise
    if as_json:
        data = opened_sweep.data and vars(opened_sweep.data)
        print_json({"sweep": opened_sweep.name, "data": data, "offline": opened_sweep.offline} | confirmation.to_json())
    else:
        _print_confirmation(opened_sweep, confirmation)
        if opened_sweep.can_promote_winner():
            name = shlex.quote(sweep or opened_sweep.name)
            print_message(f"\nNext: `searchlab promote {name}` registers the winner.")


def _print_confirmation(sweep: "Sweep", confirmation: "Confirmation") -> None:
    console = get_console()
    title = f"Sweep {sweep.name}{format_labels(sweep.labels)}"
    console.print(f"{title}: {confirmation.metric} on {len(confirmation.seeds)} fresh seeds\n", style="bold")
    print_comparison_tables(confirmation)
    bias = confirmation.overstatement
    if bias:
        trial = sweep.get_winner()
        effect = "overstated that configuration by" if bias.mean > 0 else "was not optimistic: its overstatement is"
        console.print(f"\nThe sweep's best score, {trial.value:.4g} from trial {trial.number}, {effect} {bias}.")
    console.print(f"\n{confirmation.verdict}", style="bold")
    console.print(
        "Each run still selected its best epoch on the validation data. `searchlab evaluate` has no such bias."
    )


def print_comparison_tables(comparison: "PairedComparison") -> None:
    console = get_console()
    level = f"{comparison.confidence_level:.0%}"
    columns = ["configuration", "in the sweep", f"mean [{level} interval]", "seeds"]
    rows = [
        [
            result.label,
            format_number(result.sweep_value),
            result.score or "-",
            f"{result.finished_count}/{len(result.values)}",
        ]
        for result in comparison.configurations
    ]
    console.print(build_table(columns, rows), soft_wrap=False)
    if comparison.differences:
        rows = []
        for pair in comparison.differences:
            intervals = [interval or "-" for interval in comparison.get_intervals(pair)]
            rows.append([f"{pair.first} - {pair.second}", *intervals, pair.describe_better()])
        console.print(f"\nPaired differences. The {level} intervals hold for all pairs simultaneously.")
        console.print(build_table(["pair", *comparison.interval_names, "better"], rows), soft_wrap=False)
