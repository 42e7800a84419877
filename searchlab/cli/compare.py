"""`searchlab compare`."""

from typing import Annotated

import typer

from searchlab.cli.confirm import print_comparison_tables
from searchlab.cli.output import AddressOption, JsonFlag, get_console, print_json, print_message, print_resume_command
from searchlab.errors import Failure
from searchlab.formatting import format_labels


def compare_sweeps(
    sweeps: Annotated[list[str], typer.Argument(help="Two or more sweeps' names or directories.")],
    seeds: Annotated[
        int | None, typer.Option(help="Fresh seeds for each winner.", show_default="as confirmed, else 5")
    ] = None,
    address: AddressOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare the winners of several sweeps on fresh seeds."""
    from searchlab.cli.leaderboard import display_progress
    from searchlab.selection.compare import compare

    try:
        with display_progress() as show_progress:
            comparison = compare(sweeps, seeds=seeds, address=address, progress=show_progress, note=print_message)
    except (KeyboardInterrupt, Failure):
        print_resume_command()
        raise
    if as_json:
        print_json(comparison.to_json())
        return
    console = get_console()
    names = ", ".join(name + format_labels(labels) for name, labels in comparison.labels.items())
    seed_count = len(comparison.winner.values)
    console.print(f"The winners of {names}: {comparison.metric} on {seed_count} fresh seeds\n", style="bold")
    print_comparison_tables(comparison)
    console.print(f"\n{comparison.verdict}", style="bold")
