"""Build a sweep's report, or one of its tables, from the common sections and those of the task."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from searchlab.errors import UserError, suggest_name
from searchlab.formatting import format_count
from searchlab.models.confirmation import read_confirmation
from searchlab.registry.evaluation_log import list_sweep_evaluations
from searchlab.report.blocks import Block, Section, Table, find_tables
from searchlab.report.cells import format_cell, format_params
from searchlab.report.exports import export_json
from searchlab.report.models import read_sweep_models
from searchlab.report.sections.compute import build_compute_section
from searchlab.report.sections.configurations import build_configurations_section, is_ablation, list_varied_params
from searchlab.report.sections.confirmation import build_confirmation_section, summarize_confirmation
from searchlab.report.sections.errors import build_errors_section
from searchlab.report.sections.evaluations import build_evaluations_section, summarize_evaluations
from searchlab.report.sections.finalists import build_finalists_section
from searchlab.report.sections.leaderboard import build_leaderboard_section, build_pareto_section
from searchlab.report.sections.models import build_models_section, summarize_champions
from searchlab.report.sections.parameters import build_parameters_section
from searchlab.report.sections.progress import build_progress_section
from searchlab.report.sections.reproduction import build_reproduction_section
from searchlab.report.sections.side_by_side import build_side_by_side_section
from searchlab.report.sections.space import build_space_section
from searchlab.study.advice import build_advice
from searchlab.study.outcomes import list_outcomes
from searchlab.study.sweep import Sweep
from searchlab.tasks import get_task

COMMON_SECTIONS = (
    Section(10, "Configurations", build_configurations_section, ["configurations"]),
    Section(20, "Confirmation", build_confirmation_section, ["confirmation", "differences"]),
    Section(22, "Models", build_models_section, ["models"]),
    Section(30, "Test split", build_evaluations_section, ["looks"]),
    Section(40, "Leaderboard", build_leaderboard_section, ["leaderboard"]),
    Section(50, "Pareto front", build_pareto_section, ["pareto"]),
    Section(60, "Finalists", build_finalists_section, ["assessment"]),
    Section(70, "Progress", build_progress_section),
    Section(80, "Parameters", build_parameters_section, ["importance"]),
    Section(90, "Compute", build_compute_section, ["compute"]),
    Section(100, "Errors", build_errors_section),
    Section(105, "Reproduce", build_reproduction_section),
    Section(110, "Space", build_space_section),
)
WARNINGS_BY_LABEL = {
    "synthetic data": "Synthetic data: these scores say nothing about real data.",
    "offline": "Offline: these models may use future inputs, so their scores do not apply to online prediction.",
}


@dataclass(frozen=True)
class Report:
    sweep: Sweep
    warnings: list[str]
    summary: dict[str, str]
    """The main results, by heading, for the top of the page."""
    blocks_by_title: dict[str, list[Block]]
    other_sweeps: Sequence[Sweep]

    @property
    def tables_by_name(self) -> dict[str, Table]:
        return find_tables(itertools.chain(*self.blocks_by_title.values()))

    def to_json(self) -> dict[str, Any]:
        confirmation = read_confirmation(self.sweep)
        estimate = self.sweep.estimate
        advice = build_advice(self.sweep)
        return {
            "name": self.sweep.name,
            "state": self.sweep.state,
            "labels": self.sweep.labels,
            "cautions": self.warnings,
            "estimate": estimate and asdict(estimate),
            "advice": advice and asdict(advice),
            "test_looks": len(list_sweep_evaluations(self.sweep)),
            "confirmation": confirmation.to_json() if confirmation else None,
            "tables": {name: export_json(table) for name, table in self.tables_by_name.items()},
        }


def build_report(sweep: Sweep, other_sweeps: Sequence[Sweep] = (), *, run_model: bool = True) -> Report:
    """Build every section that applies. If `run_model` is False, skip those that load the winner's model."""
    _check_has_score(sweep, *other_sweeps)
    read_sweep_models.cache_clear()
    blocks_by_title: dict[str, list[Block]] = {}
    for section in _list_sections(sweep, other_sweeps):
        if run_model or not section.runs_model:
            for block in section.build_blocks(sweep):
                blocks_by_title.setdefault(section.title, []).append(block)
    return Report(sweep, _list_warnings(sweep), _build_summary(sweep), blocks_by_title, other_sweeps)


def build_report_table(sweep: Sweep, name: str | None = None, other_sweeps: Sequence[Sweep] = ()) -> Table:
    """Build only the table `name`. The default is `sweeps`, `configurations` or `leaderboard`, as applies."""
    name = name or ("sweeps" if other_sweeps else "configurations" if is_ablation(sweep) else "leaderboard")
    sections = {
        table_name: section for section in _list_sections(sweep, other_sweeps) for table_name in section.table_names
    }
    if name not in sections:
        raise UserError(f"A report has no table {name!r}. {suggest_name(name, sections)}")
    _check_has_score(sweep, *other_sweeps)
    read_sweep_models.cache_clear()
    blocks = list(sections[name].build_blocks(sweep))
    tables = find_tables(blocks)
    if name in tables:
        return tables[name]
    reasons = [block for block in blocks if isinstance(block, str)] or ["It does not apply to a sweep of this kind."]
    raise UserError(f"Sweep {sweep.name} has no {name} table. {reasons[-1]}")


def _list_sections(sweep: Sweep, other_sweeps: Sequence[Sweep] = ()) -> list[Section]:
    sections = [*COMMON_SECTIONS, *get_task(sweep.task_name).get_report_sections()]
    if other_sweeps:
        sweeps = [sweep, *other_sweeps]
        sections.append(Section(0, "Side by side", lambda _: build_side_by_side_section(sweeps), ["sweeps"]))
    return sorted(sections, key=lambda section: section.position)


def _list_warnings(sweep: Sweep) -> list[str]:
    warnings = [WARNINGS_BY_LABEL.get(label, label) for label in sweep.labels]
    if not sweep.finished:
        of_planned = f" of {sweep.planned_trials:,}" if sweep.planned_trials else ""
        ended_count = sum(trial.state != "running" for trial in sweep.trials)
        paused_count = list(list_outcomes(sweep).values()).count("paused")
        paused = f" and {paused_count:,} paused" if paused_count else ""
        warnings.append(
            f"Unfinished: this sweep is {sweep.state}, with {ended_count:,}{of_planned} trials ended{paused}."
        )
    warnings += filter(None, [sweep.time_budget_warning, sweep.checkpoint_warning])
    for section in _list_sections(sweep):
        warnings += section.list_warnings(sweep)
    return warnings


def _build_summary(sweep: Sweep) -> dict[str, str]:
    trial = sweep.best
    assert trial and trial.best
    params = format_params(trial.params, list_varied_params(sweep))
    with_params = f", with {params}" if params else ""
    extreme = "highest" if sweep.space.signs[0] > 0 else "lowest"
    estimate = sweep.estimate
    champions = summarize_champions(sweep)
    summary = {"Champion": champions} if champions else {}
    if estimate and estimate.method != "best_epoch":
        subject = "the sweep's selection" if sweep.fold_count else f"trial {trial.number}"
        summary["Estimate for new data"] = f"{estimate} for {subject}: {estimate.description}."
    summary |= {
        "Best in the sweep": f"{sweep.space.metric[0]} {format_cell(trial.value)}, the {extreme} of "
        f"{format_count(len(sweep.trials), 'trial')}: trial {trial.number} at epoch {trial.best.number}{with_params}.",
        "Confirmation": summarize_confirmation(sweep),
    }
    if sweep.data:
        summary["Test split"] = summarize_evaluations(sweep)
    advice = build_advice(sweep)
    if advice:
        summary["Advice"] = " ".join([*advice.reasons, f"To continue the search: `{advice.command}`"])
    return summary


def _check_has_score(*sweeps: Sweep) -> None:
    for sweep in sweeps:
        if not sweep.best:
            sweep.get_winner()  # raises a UserError with a hint
