"""The `doctor` command."""

from dataclasses import asdict
from typing import Annotated

import typer

from searchlab.cli.output import AddressOption, JsonFlag, get_console, print_json

STATE_STYLES = {"ok": "green", "absent": "yellow", "failed": "bold red"}


def run_doctor(
    address: AddressOption = None,
    storage: Annotated[str | None, typer.Option(help="A path or s3:// URI to test from every node.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Test GPUs, MLflow, storage, Ray and CmdStan, and say how to fix what fails.

    The first time, CmdStan takes about a minute to compile.
    """
    from searchlab.doctor import run_diagnostics

    console = get_console(stderr=as_json)
    results = []
    for result in run_diagnostics(address, storage):
        results.append(result)
        console.print(f"{result.state:7}", style=STATE_STYLES[result.state], end="")
        console.print(f"{result.name:10} {result.detail}")
        if result.remedy:
            console.print(f"{'':18}{result.remedy}")
    is_ok = all(result.state != "failed" for result in results)
    if as_json:
        print_json({"ok": is_ok, "checks": [asdict(result) for result in results]})
    raise typer.Exit(0 if is_ok else 1)
