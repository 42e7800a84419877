"""The winner's phase predictions on the validation videos, beside trivial baselines. No test video is read."""

import contextlib
import logging
import sys
from dataclasses import replace

import numpy as np

from searchlab.devices import select_device
from searchlab.formatting import format_count
from searchlab.metrics.phases import METRICS, Scores, compute_confusion_matrix, compute_protocol_scores
from searchlab.report.blocks import Blocks, Collapsible, Plot, Table
from searchlab.report.cells import Cell, MeanStd
from searchlab.report.models import ReportedTrial, select_reported_trial
from searchlab.report.plotting import subsample_evenly
from searchlab.study.sweep import Sweep
from searchlab.video.data import TrialData
from searchlab.video.report.phase_baselines import predict_baselines
from searchlab.video.report.phase_figures import Ribbon, build_confusion_figure, build_ribbons_figure

MAX_RIBBONS = 10

logger = logging.getLogger("searchlab")


def build_predictions_section(sweep: Sweep) -> Blocks:
    if not sweep.data or not sweep.finalists:
        return
    reported = select_reported_trial(sweep)
    try:
        views = {fold: _create_labelled_view(sweep, fold) for fold in sweep.folds}
        predictions = [phases for fold, data in views.items() for phases in _predict_phases(reported, fold, data)]
    except Exception as error:  # the dataset may have been removed, and the Model is user code
        yield f"{reported.description}: its predictions are omitted. {type(error).__name__}: {error}"
        return
    if not predictions:
        return
    model_name = reported.label
    data = views[sweep.folds[0]]
    videos = [video for view in views.values() for video in view.val]
    truths = [np.asarray(video.phases) for video in videos]
    scores = compute_protocol_scores(truths, predictions, len(data.classes))
    rows = [[model_name, *_build_score_cells(scores)]]
    baselines = [predict_baselines(view, view.val) for view in views.values() if view.val]
    for name in filter(lambda name: all(name in fold_baselines for fold_baselines in baselines), baselines[0]):
        baseline = [phases for fold_baselines in baselines for phases in fold_baselines[name]]
        rows.append([name, *_build_score_cells(compute_protocol_scores(truths, baseline, len(data.classes)))])
    caption = (
        f"{reported.description}. Strict protocol on {format_count(len(videos), 'validation video')}, also used "
        "to select the trial and its epoch. ± is the standard deviation over videos for accuracy, and over phases for "
        "the other metrics. The baselines are fitted to the train videos, with fixed settings."
    )
    if sweep.fold_count:
        caption += f" Each video is predicted by the models of the one fold, of {sweep.fold_count}, that held it out."
    yield Table("baselines", caption, ["model", *METRICS], rows)

    ribbons = [
        Ribbon(videos[index].name, scores.accuracy[index], truths[index], predictions[index])
        for index in subsample_evenly(np.argsort(-scores.accuracy, kind="stable").tolist(), MAX_RIBBONS)
    ]
    caption = f"Ground truth above and the prediction of {model_name} below, from the most accurate video to the least."
    if len(ribbons) < len(videos):
        caption += f" {len(ribbons)} of the {len(videos):,} videos are drawn, evenly spaced by accuracy rank."
    yield Plot(caption, lambda: {"ribbons": build_ribbons_figure(ribbons, data.classes)})

    counts = compute_confusion_matrix(truths, predictions, len(data.classes))
    caption = f"The confusion matrix of {model_name}, as fractions of each true phase's validation frames."
    yield Plot(caption, lambda: {"confusion": build_confusion_figure(counts, data.classes)})
    caption = f"Validation frames by true phase (rows) and by the prediction of {model_name} (columns)."
    rows = [[name, *row] for name, row in zip(data.classes, counts.tolist(), strict=True)]
    yield Collapsible("Frame counts", [Table("confusion", caption, ["true phase", *data.classes], rows)])


def _create_labelled_view(sweep: Sweep, fold: int | None) -> TrialData:
    data = sweep.create_context(sweep.finalists[0], "cpu", fold).data
    return replace(data, val=[video for video in data.val if video.phases is not None and video.phases.max() >= 0])


def _predict_phases(reported: ReportedTrial, fold: int | None, data: TrialData) -> list[np.ndarray]:
    """Return the winner's phases for each of `data.val`, or an empty list if it has no phase Model."""
    sweep = reported.sweep
    videos = data.val
    if not videos:
        return []
    spec = sweep.source.load_spec()
    if not spec.can_export or getattr(spec.cls.Model, "task", "phase") != "phase":
        return []
    use_gpu = bool(sweep.resources.get("gpu")) and sweep.state != "running"  # running trials occupy the GPUs
    with contextlib.redirect_stdout(sys.stderr):
        model = sweep.load_trial(reported.trial, select_device(use_gpu=use_gpu), fold=fold)
        if model.task != "phase":
            return []
        if data.kind == "pixels":
            logger.warning("Running the winner on %d frames. --no-predictions skips this.", sum(map(len, videos)))
        class_indices = np.array([list(data.classes).index(name) for name in model.classes])
        predictions = [class_indices[np.argmax(model.predict(video.inputs), 1)] for video in videos]
    for video, phases in zip(videos, predictions, strict=True):
        if len(phases) != len(video):
            raise ValueError(f"Model.predict returned {len(phases)} rows for the {len(video)} frames of {video.name}.")
    return predictions


def _build_score_cells(scores: Scores) -> list[Cell]:
    return [MeanStd(scores.mean(name), None if np.isnan(scores.std(name)) else scores.std(name)) for name in METRICS]
