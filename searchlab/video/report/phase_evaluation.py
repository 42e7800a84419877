"""The phase scores from the latest test evaluation of one of the sweep's models."""

from searchlab.report.blocks import Blocks, Table
from searchlab.report.cells import Cell, MeanStd
from searchlab.report.sections.evaluations import describe_model, find_latest_evaluation, summarize_evaluations
from searchlab.study.sweep import Sweep
from searchlab.video.score_tables import Score, build_score_tables


def build_test_scores_section(sweep: Sweep) -> Blocks:
    latest = find_latest_evaluation(sweep)
    if not latest or "strict" not in latest.scores:
        return
    by_video, by_phase, _, summary = build_score_tables(latest.scores)
    for name, table in {"test": summary, "test_phases": by_phase, "test_videos": by_video}.items():
        caption = f"Model {describe_model(latest)} on the test split of {latest.data}. {table.title.rstrip('.')}."
        rows = [[_convert_cell(cell, has_std=table is summary) for cell in row] for row in table.rows]
        yield Table(name, f"{caption} {summarize_evaluations(sweep)}", table.header, rows)


def _convert_cell(cell: str | Score, *, has_std: bool) -> Cell:
    if isinstance(cell, str):
        return cell
    return MeanStd(cell.mean, cell.std) if has_std and cell.mean is not None else cell.mean
