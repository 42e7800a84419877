"""The `sweeps`, `logs`, `stop`, `enqueue` and `delete` commands."""

import json
import shlex
import sys
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from searchlab.cli.output import (
    JsonFlag,
    SweepArgument,
    build_table,
    format_sweep_command,
    get_console,
    print_json,
    print_message,
)
from searchlab.errors import Failure, UserError
from searchlab.formatting import (
    format_assignments,
    format_count,
    format_duration,
    format_labels,
    format_number,
    strip_terminal_codes,
)

if TYPE_CHECKING:
    from searchlab.registry.sweep_deletion import Deletion
    from searchlab.study.sweep import Sweep


def show_sweeps(as_json: JsonFlag = False) -> None:
    """List the workspace's sweeps, the latest last."""
    from searchlab.study.sweep_directory import list_sweeps

    sweeps = list_sweeps()
    if as_json:
        print_json({"sweeps": list(map(_summarize_sweep, sweeps))})
    elif sweeps:
        header = ["sweep", "state", "trials", "best", "data", "started", "time"]
        get_console().print(build_table(header, map(_format_sweep, sweeps)))
    else:
        get_console().print("There is no sweep yet. `searchlab sweep SPACE` starts one.")


def show_log(
    sweep: SweepArgument = None,
    trial: Annotated[int | None, typer.Option(help="Show what this trial printed.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until it ends.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a sweep's log, or a trial's output."""
    from searchlab.study.sweep_directory import open_sweep
    from searchlab.study.trial_logs import follow_log, read_log

    opened_sweep = open_sweep(sweep)
    texts = follow_log(opened_sweep, trial=trial) if follow else [read_log(opened_sweep, trial=trial)]
    if as_json:
        print_json({"sweep": opened_sweep.name, "trial": trial, "text": "".join(texts)})
        return
    is_empty = True
    for text in filter(None, texts):
        is_empty = False
        print(strip_terminal_codes(text.replace("\r\n", "\n").replace("\r", "\n")), end="", flush=True)
    if is_empty:
        print_message(f"Sweep {opened_sweep.name} has no log." if trial is None else f"Trial {trial} printed nothing.")


def stop_sweep_or_trial(
    sweep: SweepArgument = None,
    trial: Annotated[int | None, typer.Option(help="End only this trial, which keeps its score.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Stop a sweep resumably, or end one trial."""
    from searchlab.execution.steering import open_steered_sweep, stop_sweep, stop_trial

    opened_sweep = open_steered_sweep(sweep)
    name = opened_sweep.name
    if trial is None:
        was_running = stop_sweep(opened_sweep)
        opened_sweep.read_journal()
        document = {"sweep": name, "was_running": was_running, "state": opened_sweep.state}
        message = f"Stopped sweep {name}." if was_running else f"Sweep {name} is not running."
        if not opened_sweep.finished:
            message += f" To resume: {format_sweep_command('resume', opened_sweep)}"
    else:
        was_running = opened_sweep.get_trial(trial).state == "running"
        ended = stop_trial(opened_sweep, trial)
        run_id = opened_sweep.read_run_ids().get(str(trial))
        document = {"sweep": name, "was_running": was_running, "trial": ended.to_json(run_id)}
        score = f"{opened_sweep.space.metric[0]} {format_number(ended.value)}" if ended.values else "no score"
        action = "ended" if was_running else f"had already ended ({ended.state})"
        message = f"Trial {trial} of sweep {name} {action} at epoch {ended.epochs}, with {score}."
    if as_json:
        print_json(document)
    else:
        get_console().print(message)


def enqueue_configuration(
    arguments: Annotated[
        list[str], typer.Argument(metavar="[SWEEP] KEY=VALUE...", help="The other parameters keep their defaults.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Try a configuration next, also while the sweep runs."""
    from searchlab.execution.steering import enqueue_trial, open_steered_sweep

    has_name = "=" not in arguments[0] and not "".join(arguments[1:2]).startswith("=")
    sweep = open_steered_sweep(arguments[0] if has_name else None)
    params = enqueue_trial(sweep, _parse_values(arguments[1:] if has_name else arguments, sweep))
    sweep.read_journal()
    if as_json:
        print_json({"sweep": sweep.name, "state": sweep.state, "params": params})
    else:
        searched = sweep.space.select_searched(params)
        get_console().print(f"Enqueued in sweep {sweep.name}: {format_assignments(searched)}")
    command = format_sweep_command("resume", sweep)
    if sweep.space.time and sweep.elapsed >= sweep.space.time:
        print_message(f"The sweep's time is used up. To train it: {command} --time LONGER")
    elif sweep.has_reached_target:
        print_message(f"The sweep has reached its target. To train it: {command} --set target=null")
    elif sweep.state != "running":
        print_message(f"The sweep is not running. To train it: {command}")


def remove_sweep(
    sweep: Annotated[str, typer.Argument(help="A sweep's name or directory.")],
    is_confirmed: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete a sweep, its checkpoints and its MLflow runs. Registered models stay."""
    from searchlab.registry.sweep_deletion import delete_sweep

    if not is_confirmed:
        print_message(f"This deletes {_describe_deletion(delete_sweep(sweep, dry_run=True))}")
        print("Continue? [y/N] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline() if sys.stdin else ""
        if not answer:
            raise UserError(f"There is no input to answer from. Run `searchlab delete {shlex.quote(sweep)} --yes`.")
        if answer.strip().lower() not in ("y", "yes"):
            raise Failure("Nothing was deleted.")
    deletion = delete_sweep(sweep)
    if as_json:
        print_json(asdict(deletion))
    else:
        get_console().print(f"Deleted {_describe_deletion(deletion)}")


def _summarize_sweep(sweep: "Sweep") -> dict[str, Any]:
    best = sweep.best
    return {
        "name": sweep.name,
        "state": sweep.state,
        "trials": len(sweep.trials),
        "planned_trials": sweep.planned_trials,
        "metric": sweep.space.metric[0],
        "best": best and {"number": best.number, "value": best.value},
        "data": sweep.data and vars(sweep.data),
        "offline": sweep.offline,
        "created": sweep.created,
        "seconds": sweep.elapsed,
        "path": str(sweep.path),
    }


def _format_sweep(sweep: "Sweep") -> list[str]:
    best = sweep.best
    total = f"/{sweep.planned_trials}" if sweep.planned_trials and not sweep.finished else ""
    return [
        sweep.name + format_labels(sweep.labels),
        sweep.state,
        f"{len(sweep.trials)}{total}",
        f"{sweep.space.metric[0]} {format_number(best.value)}" if best else "-",
        sweep.data.name if sweep.data else "-",
        time.strftime("%Y-%m-%d %H:%M", time.localtime(sweep.created)),
        format_duration(sweep.elapsed),
    ]


def _parse_values(assignments: list[str], sweep: "Sweep") -> dict[str, Any]:
    """A value is YAML, unless it is the text of a choice, such as `*.png` or `1.10`."""
    from searchlab.space.yaml_loader import load_yaml

    usage = "enqueue takes KEY=VALUE with no spaces around =, such as lr=0.01"
    if not assignments:
        raise UserError(f"{usage}.")
    values = {}
    for assignment in assignments:
        key, _, text = map(str.strip, assignment.partition("="))
        name = key.removeprefix("params.")  # as `--set` writes it
        if not name or not text:
            raise UserError(f"{usage}, not {assignment!r}.")
        if name in values:
            raise UserError(f"{name} is given twice. Enqueue one configuration at a time.")
        param = sweep.space.searched.get(name)
        choices = (param.choices if param else None) or []
        is_text = text in choices and text not in map(json.dumps, choices)
        values[name] = text if is_text else load_yaml(text, name)[0]
    return values


def _describe_deletion(deletion: "Deletion") -> str:
    lines = [
        f"sweep {deletion.name}:",
        deletion.path,
        *deletion.storage,
        format_count(deletion.run_count, "MLflow run"),
    ]
    text = "\n  ".join(lines)
    return f"{text}\nKept: {', '.join(deletion.models)}, with all that it needs." if deletion.models else text
