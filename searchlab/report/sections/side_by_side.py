"""Several sweeps in one table, and in the same plots."""

import itertools
from collections.abc import Sequence

from searchlab.errors import UserError
from searchlab.formatting import format_duration
from searchlab.models.confirmation import read_confirmation
from searchlab.report.blocks import Blocks, Plot, Table
from searchlab.report.cells import Cell, ParamValue, format_cell
from searchlab.report.exports import describe_sweep
from searchlab.report.models import read_sweep_models
from searchlab.report.plotting import PALETTE, Figure, create_axis, create_figure, create_score_axis, escape_label
from searchlab.report.sections.configurations import list_varied_params
from searchlab.report.sections.models import summarize_test_scores
from searchlab.report.sections.progress import create_curve_trace, create_progress_trace, select_time_unit
from searchlab.study.sweep import Sweep


def build_side_by_side_section(sweeps: Sequence[Sweep]) -> Blocks:
    from searchlab.selection.compare_checks import check_comparable

    warnings: list[str] = []
    try:
        check_comparable(sweeps, warnings.append)
        command = " ".join(["searchlab compare", *(sweep.name for sweep in sweeps)])
        caption = (
            f"A best score is optimistic, more so in a larger sweep. `{command}` tests a difference on fresh seeds."
        )
    except UserError as error:
        warnings.append(str(error))
        caption = ""
    param_names = list(dict.fromkeys(name for sweep in sweeps for name in list_varied_params(sweep)))
    columns = [_describe_results(sweep, param_names) for sweep in sweeps]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    rows = [row for row in rows if any(cell is not None for cell in row[1:])]
    caption = " ".join([*(f"{describe_sweep(sweep)}." for sweep in sweeps), *warnings, caption]).strip()
    labels = [f"{sweep.name}: {label}" for sweep in sweeps[1:] for label in sweep.labels]
    header = ["sweep", *(sweep.name for sweep in sweeps)]
    yield Table("sweeps", caption, header, rows, warnings=[*labels, *warnings], describes_sweeps=True)
    if len({sweep.space.metric[0] for sweep in sweeps}) == 1:
        caption = "Each sweep's best score against its training time, and the learning curve of its best trial."
        yield Plot(caption, lambda: _build_figures(sweeps), sweeps=sweeps)


def _describe_results(sweep: Sweep, param_names: Sequence[str]) -> dict[str, Cell]:
    best = sweep.best
    assert best
    estimate = sweep.estimate
    confirmation = read_confirmation(sweep)
    winner = confirmation.winner if confirmation and not confirmation.stale else None
    champion = next(iter(read_sweep_models(sweep).champions), None)
    params = sweep.defaults | best.params
    return {
        "trainable": sweep.source.attribute,
        "data": sweep.data.name if sweep.data else None,
        "objective": f"{sweep.space.mode[0]} {sweep.space.metric[0]}",
        "folds": sweep.fold_count,
        "trials": len(sweep.trials),
        "epochs, in all": sum(trial.epochs for trial in sweep.trials),
        "wall time": format_duration(sweep.elapsed),
        "best trial": best.number,
        "its score": best.value,
        "estimate for new data": estimate.value if estimate and estimate.method != "best_epoch" else None,
        "best on fresh seeds": f"{winner.label}: {format_cell(winner.score.mean)}" if winner and winner.score else None,
        "champion": f"{champion}: {champion.manifest.describe_origin()}" if champion else None,
        "champion's test score": summarize_test_scores(sweep, champion) if champion else None,
        **{f"{name}, of the best trial": ParamValue(params[name]) if name in params else None for name in param_names},
    }


def _build_figures(sweeps: Sequence[Sweep]) -> dict[str, Figure]:
    metric = sweeps[0].space.metric[0]
    unit = select_time_unit(sweeps)
    progress = []
    curves = []
    for sweep, color in zip(sweeps, itertools.cycle(PALETTE)):
        assert sweep.best
        progress.append(create_progress_trace(sweep, unit, sweep.name, color))
        name = f"{sweep.name}, trial {sweep.best.number}"
        curves.append(create_curve_trace(sweep.best, metric, escape_label(name), name, line={"color": color}))
    y_axis = create_score_axis(metric, [y for trace in progress for y in trace["y"]], sweeps[0].space.signs[0])
    return {
        "progress": create_figure(progress, create_axis(f"training time ({unit})"), y_axis),
        "curves": create_figure(curves, create_axis("epoch"), create_axis(metric)),
    }
