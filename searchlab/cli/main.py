"""The `searchlab` command."""

import errno
import gc
import sys
from typing import Annotated

import typer

import searchlab
from searchlab.cli.cmdstan import install_cmdstan
from searchlab.cli.compare import compare_sweeps
from searchlab.cli.confirm import confirm_sweep
from searchlab.cli.datasets import show_datasets
from searchlab.cli.doctor import run_doctor
from searchlab.cli.ingest import ingest_dataset
from searchlab.cli.init import write_example
from searchlab.cli.manage import enqueue_configuration, remove_sweep, show_log, show_sweeps, stop_sweep_or_trial
from searchlab.cli.mlflow import serve_ui, sync_mlflow
from searchlab.cli.models import promote_model, roll_back_model, show_models
from searchlab.cli.node import start_node
from searchlab.cli.output import configure_output, print_json, print_message
from searchlab.cli.predict import evaluate_model, write_predictions
from searchlab.cli.refit import refit_sweep
from searchlab.cli.report import write_report
from searchlab.cli.score import score_predictions
from searchlab.cli.sweep import check_space, resume_sweep, show_status, start_sweep
from searchlab.errors import Failure, UserError

STORAGE_ERRNOS = (errno.EACCES, errno.EDQUOT, errno.EIO, errno.ENOSPC, errno.EPERM, errno.EROFS)

app = typer.Typer(
    help="Distributed hyperparameter search with results you can defend.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command("init")(write_example)
app.command("sweep")(start_sweep)
app.command("resume")(resume_sweep)
app.command("check")(check_space)
app.command("status")(show_status)
app.command("sweeps")(show_sweeps)
app.command("logs")(show_log)
app.command("stop")(stop_sweep_or_trial)
app.command("enqueue")(enqueue_configuration)
app.command("delete")(remove_sweep)
app.command("confirm")(confirm_sweep)
app.command("compare")(compare_sweeps)
app.command("refit")(refit_sweep)
app.command("promote")(promote_model)
app.command("models")(show_models)
app.command("rollback")(roll_back_model)
app.command("evaluate")(evaluate_model)
app.command("predict")(write_predictions)
app.command("report")(write_report)
app.command("ui")(serve_ui)
app.command("sync")(sync_mlflow)
app.command("ingest")(ingest_dataset)
app.command("datasets")(show_datasets)
app.command("score")(score_predictions)
app.command("node")(start_node)
app.command("doctor")(run_doctor)
app.command("install-cmdstan")(install_cmdstan)


@app.callback(invoke_without_command=True)
def show_version(
    context: typer.Context,
    is_requested: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    if not is_requested:
        if as_json:
            context.fail("--json goes after the command.")
        return
    if as_json:
        print_json({"version": searchlab.__version__})
    else:
        print(f"searchlab {searchlab.__version__}")
    raise typer.Exit


def main() -> None:
    # For speed: at the default threshold, importing torch, Ray and Optuna triggers hundreds of collections, which
    # delay a sweep's first result.
    gc.set_threshold(100_000)
    configure_output()
    try:
        app()
    except (UserError, Failure) as error:
        if not error.is_logged:
            print_message(f"error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except OSError as error:
        if error.errno not in STORAGE_ERRNOS:
            raise
        print_message(f"error: Cannot access {error.filename or 'a file'}: {error.strerror}.")
        sys.exit(1)
    finally:
        # For speed: the interpreter's exit would run full collections over those libraries' objects. Triton, which
        # torchvision imports, would print every object that is left as a leak.
        if "triton" not in sys.modules:
            gc.freeze()
