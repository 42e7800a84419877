"""`promote`, `models` and `rollback`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from searchlab.cli.output import (
    AddressOption,
    JsonFlag,
    SweepArgument,
    build_table,
    get_console,
    print_json,
    print_message,
)
from searchlab.formatting import format_labels

if TYPE_CHECKING:
    from searchlab.registry.client import VersionInfo
    from searchlab.registry.promote import Promotion


def promote_model(
    sweep: SweepArgument = None,
    model: Annotated[str | None, typer.Option(help="The model's name.", show_default="the sweep's")] = None,
    trial: Annotated[
        int | None, typer.Option(help="A finalist's number.", show_default="the confirmed winner, else the best")
    ] = None,
    method: Annotated[
        Literal["ensemble", "refit", "single"] | None,
        typer.Option(
            help="The mean of the fold models, one model trained on train and val, or without folds the trial's own.",
            show_default="a finished refit, else the ensemble or the single model",
        ),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Do not compare it with the champion.")] = False,
    address: AddressOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a sweep's winner, register it, and make it the champion."""
    from searchlab.cli.leaderboard import display_progress
    from searchlab.registry.promote import promote as promote_sweep

    with redirect_stdout(sys.stderr), display_progress() as show_progress:  # a user's code may print
        promotion = promote_sweep(
            sweep,
            model=model,
            trial=trial,
            method=method,
            replace_champion=replace,
            address=address,
            progress=show_progress,
            note=print_message,
        )
    if as_json:
        print_json(_serialize_promotion(promotion))
        return
    manifest = promotion.manifest
    console = get_console()
    adverb = "already" if promotion.replaced == promotion.version else "now"
    title = f"{promotion.name}/{promotion.version} is {adverb} the champion{format_labels(manifest.labels)}"
    console.print(f"{title}: {manifest.describe_origin()}", style="bold")
    confirmed = manifest.confirmed
    confirmation = f"{confirmed['mean']:.4g} on {confirmed['seeds']} fresh seeds" if confirmed else "not confirmed"
    if manifest.estimate and manifest.estimate.method != "best_epoch":
        console.print(f"  Estimate for new data: {manifest.estimate}")
    console.print(f"  {manifest.metric} {manifest.value:.4g}; {confirmation}")
    for check in manifest.checks:
        console.print(f"  {check.name:10} {check.outcome:9} {check.detail}")


def show_models(
    name: Annotated[str | None, typer.Argument(help="A model; NAME/version or NAME@alias shows its card.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List registered models and their versions."""
    from searchlab.registry.client import fetch_model, list_versions
    from searchlab.registry.model_card import describe_test_scores

    console = get_console()
    if name and ("/" in name or "@" in name):
        registered = fetch_model(name)
        if as_json:
            location = {
                "name": registered.name,
                "version": registered.version,
                "path": str(registered.path),
                "tags": registered.tags,
            }
            print_json(location | registered.manifest.model_dump(exclude={"task_class": True, "data": {"signatures"}}))
        else:
            console.print(f"{registered.read_card()}\nIts files are in {registered.path}")
        return
    versions = list_versions(name)
    if as_json:
        print_json({"versions": [asdict(version) for version in versions]})
    elif versions:
        header = ["model", "alias", "score", "confirmed", "data", "sweep", "trial", "promoted"]
        console.print(build_table(header, map(_format_version, versions)), soft_wrap=False)
        for version in versions:
            for line in describe_test_scores(version.tags):
                console.print(f"{version.name}/{version.version}: {line}")
    else:
        console.print("There are no models yet. `searchlab promote` registers a sweep's winner.")


def roll_back_model(
    name: Annotated[str, typer.Argument(help="A model's name.")],
    to: Annotated[int | None, typer.Option(min=1, help="A version.", show_default="the previous champion")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make an earlier version the champion again."""
    from searchlab.registry.client import roll_back_champion

    replaced, version = roll_back_champion(name, to)
    if as_json:
        print_json({"model": name, "version": version, "alias": "champion", "replaced": replaced})
        return
    undo_hint = f" To undo: searchlab rollback {name} --to {replaced}" if replaced and replaced != version else ""
    get_console().print(f"{name}/{version} is now the champion.{undo_hint}")


def _serialize_promotion(promotion: "Promotion") -> dict[str, Any]:
    manifest = promotion.manifest
    manifest_keys = {"sweep", "trial", "retrained", "params", "metric", "confirmed", "offline", "causal", "checks"}
    manifest_keys |= {"folds", "method", "estimate"}
    return {
        "model": promotion.name,
        "version": promotion.version,
        "alias": "champion",
        "replaced": promotion.replaced,
        "run_id": promotion.run_id,
        "value": manifest.value,
        "code_version": manifest.code_version,
        "data": manifest.data and manifest.data.model_dump(include={"name", "fingerprint", "synthetic"}),
        **manifest.model_dump(include=manifest_keys),
    }


def _format_version(version: "VersionInfo") -> list[str]:
    tags = version.tags
    is_promoted = "code_version" in tags  # other MLflow clients can register versions too
    return [
        f"{version.name}/{version.version}",
        ", ".join(version.aliases),
        f"{tags['metric']} {float(tags['value']):.4g}" if is_promoted else "-",
        f"{float(tags['confirmed']):.4g}" if is_promoted and "confirmed" in tags else "-",
        tags.get("data", "-") + (f" [{tags['caution']}]" if "caution" in tags else ""),
        tags.get("sweep", "-"),
        tags.get("trial", "-"),
        f"{datetime.fromtimestamp(version.created):%Y-%m-%d %H:%M}",
    ]
