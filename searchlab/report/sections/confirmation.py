"""The result of `searchlab confirm`."""

from searchlab.formatting import format_count
from searchlab.models.confirmation import Confirmation, Estimate, read_confirmation
from searchlab.report.blocks import Blocks, Plot, Table
from searchlab.report.cells import Cell, Interval, format_cell
from searchlab.report.plotting import ORANGE, Figure, create_trace
from searchlab.report.sections.means import build_means_figure
from searchlab.study.sweep import Sweep

MAX_PLOTTED_CONFIGURATIONS = 20
STALE_WARNING = "Out of date: the sweep's top configurations or epochs have changed since this confirmation."


def summarize_confirmation(sweep: Sweep) -> str:
    confirmation = read_confirmation(sweep)
    command = f"`searchlab confirm {sweep.name}`"
    if not confirmation:
        return f"None yet, so the best trial's advantage may be seed noise. {command} tests it on fresh seeds."
    if confirmation.stale:
        return f"{STALE_WARNING} Run {command} again."
    score = format_cell(_build_interval(confirmation.winner.score))
    return f"Best on fresh seeds: {confirmation.winner.label}, at {score}. {confirmation.verdict}"


def build_confirmation_section(sweep: Sweep) -> Blocks:
    confirmation = read_confirmation(sweep)
    if not confirmation:
        return
    warnings = [STALE_WARNING] if confirmation.stale else []
    yield _build_scores_table(confirmation, warnings)
    caption = "Blue is the mean and its interval, gray is one fresh seed, and orange is the score in the sweep."
    yield Plot(caption, lambda: {"scores": _build_figure(confirmation)})
    if confirmation.differences:
        yield _build_differences_table(confirmation, warnings)


def _build_scores_table(confirmation: Confirmation, warnings: list[str]) -> Table:
    caption = (
        f"{confirmation.metric} after retraining on {format_count(len(confirmation.seeds), 'fresh seed')}: "
        f"the mean, and its {confirmation.confidence_level:.0%} interval over seeds. "
        "Each run still selected its best epoch on the validation data."
    )
    if confirmation.stale:
        caption += f" {STALE_WARNING}"
    elif confirmation.overstatement:
        overstatement = format_cell(_build_interval(confirmation.overstatement))
        caption += f" The sweep's best score overstated its configuration by {overstatement}."
    rows: list[list[Cell]] = [
        [
            result.label,
            result.sweep_value,
            _build_interval(result.score),
            f"{result.finished_count} of {len(result.values)}",
        ]
        for result in confirmation.configurations
    ]
    columns = ["configuration", "in the sweep", "on fresh seeds", "seeds finished"]
    return Table("confirmation", caption, columns, rows, warnings=warnings)


def _build_differences_table(confirmation: Confirmation, warnings: list[str]) -> Table:
    caption = (
        f"Paired differences in {confirmation.metric}. The {confirmation.confidence_level:.0%} intervals hold for "
        f"all pairs simultaneously. {STALE_WARNING if confirmation.stale else confirmation.verdict}"
    )
    rows: list[list[Cell]] = []
    for pair in confirmation.differences:
        intervals = map(_build_interval, confirmation.get_intervals(pair))
        rows.append([f"{pair.first} less {pair.second}", *intervals, pair.describe_better()])
    return Table("differences", caption, ["pair", *confirmation.interval_names, "better"], rows, warnings=warnings)


def _build_interval(estimate: Estimate | None) -> Interval | None:
    return Interval(estimate.mean, estimate.low, estimate.high) if estimate else None


def _build_figure(confirmation: Confirmation) -> Figure:
    results = confirmation.configurations[:MAX_PLOTTED_CONFIGURATIONS]
    labels = [result.label for result in results]
    means = [_build_interval(result.score) for result in results]
    figure = build_means_figure(confirmation.metric, labels, means, [result.values for result in results])
    x = [result.sweep_value for result in results]
    marker = {"color": ORANGE, "size": 9, "symbol": "diamond"}
    hover = "%{text} in the sweep<br>%{x:.4~g}"
    figure["data"].append(create_trace(x, list(range(len(x))), hover, text=labels, marker=marker))
    return figure
