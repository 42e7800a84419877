"""The metrics and figures that the trainable's `assess` produced for the finalists."""

from searchlab.errors import UserError
from searchlab.filesystem import list_files
from searchlab.formatting import format_count
from searchlab.report.blocks import Blocks, Collapsible, Image, Table
from searchlab.report.cells import Cell
from searchlab.study.sweep import Sweep
from searchlab.study.trial import Trial

MEDIA_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".svg": "image/svg+xml"}
MAX_FINALISTS = 12
MAX_FINALISTS_WITH_FIGURES = 3
MAX_FIGURE_BYTES_PER_FINALIST = 4_000_000


def build_finalists_section(sweep: Sweep) -> Blocks:
    assessments = {trial: trial.assessed for trial in sweep.finalists[:MAX_FINALISTS] if trial.assessed}
    assessed_metrics = [name for assessment in assessments.values() for name in assessment.metrics]
    if assessed_metrics:
        rows = [
            [name, *_restore_integers([trial.metrics.get(name) for trial in assessments])]
            for name in dict.fromkeys([*sweep.space.metric, *assessed_metrics])
        ]
        caption = "The objective, and the metrics from each finalist's assessment at its best epoch."
        yield Table("assessment", caption, ["metric", *(f"trial {trial.number}" for trial in assessments)], rows)
    for rank, (trial, assessment) in enumerate(list(assessments.items())[:MAX_FINALISTS_WITH_FIGURES]):
        if assessment.error:
            yield f"Trial {trial.number}'s assessment failed: see Errors."
        elif assessment.artifacts:
            figures = list(_read_figures(sweep, trial, assessment.artifacts))
            if rank == 0:
                yield from figures
            elif figures:
                yield Collapsible(f"Trial {trial.number}'s figures", figures)


def _restore_integers(values: list[float | None]) -> list[Cell]:
    """Convert `values` to int if they are all whole numbers, because counts and flags are stored as floats."""
    are_integers = all(value is None or (value % 1 == 0 and abs(value) < 1e9) for value in values)
    return [int(value) if are_integers and value is not None else value for value in values]


def _read_figures(sweep: Sweep, trial: Trial, artifacts_key: str) -> Blocks:
    try:
        directory = sweep.fetch_directory(artifacts_key)
    except (OSError, UserError) as error:
        yield f"Trial {trial.number}'s figures cannot be read: {error}"
        return
    remaining_bytes = MAX_FIGURE_BYTES_PER_FINALIST
    omitted_count = 0
    for path in sorted(path for path in list_files(directory) if path.suffix.lower() in MEDIA_TYPES):
        size = path.stat().st_size
        if size > remaining_bytes:
            omitted_count += 1
            continue
        remaining_bytes -= size
        caption = f"Trial {trial.number}: {path.relative_to(directory).as_posix()}"
        yield Image(caption, MEDIA_TYPES[path.suffix.lower()], path.read_bytes())
    if omitted_count:
        yield f"This page omits {format_count(omitted_count, 'figure')} to limit its size. See the trial's MLflow run."
