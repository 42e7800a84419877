"""The sections that a table adds to a report. Positions are relative to `report.builder.COMMON_SECTIONS`."""

from statistics import fmean

from searchlab.errors import UserError
from searchlab.report.blocks import Blocks, Section, Table
from searchlab.report.models import select_reported_trial
from searchlab.report.sections.evaluations import describe_model, find_latest_evaluation, summarize_evaluations
from searchlab.study.sweep import Sweep

BASELINE = "the class frequencies, or the mean, of the training rows"


def build_test_scores_section(sweep: Sweep) -> Blocks:
    latest = find_latest_evaluation(sweep)
    if not latest:
        return
    scores = latest.scores
    rows = [[name, value, scores["baseline"].get(name)] for name, value in scores["metrics"].items()]
    caption = (
        f"Model {describe_model(latest)} on the {scores['rows']:,} test rows of {latest.data}. "
        f"The baseline predicts {BASELINE}. {summarize_evaluations(sweep)}"
    )
    yield Table("test", caption, ["metric", "model", "baseline"], rows)


def build_baseline_section(sweep: Sweep) -> Blocks:
    """Use the winner's reported metrics, which are means over its folds if it has any. No test row is read."""
    from searchlab.table.evaluation import predict_baseline

    try:
        dataset = sweep.open_dataset()
    except UserError as error:
        yield f"The baseline is omitted. {error}"
        return
    if not dataset or not sweep.best:
        return
    views = [sweep.create_context(sweep.best, "cpu", fold).data for fold in sweep.folds]
    baselines = [data.val.score(predict_baseline(data.train, len(data.val))) for data in views]
    reported = select_reported_trial(sweep)
    metrics = reported.trial.metrics
    names = [name for name in baselines[0] if name in metrics]
    rows = [[name, metrics[name], fmean(baseline[name] for baseline in baselines)] for name in names]
    if rows:
        caption = f"{reported.description}, beside a baseline on the same rows that predicts {BASELINE}."
        yield Table("baselines", caption, ["metric", reported.label, "baseline"], rows)


SECTIONS = (
    Section(25, "Test split", build_test_scores_section, ["test"]),
    Section(65, "Baseline", build_baseline_section, ["baselines"]),
)
