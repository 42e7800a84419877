import math
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import toy
from inline import run_inline
from report.fake_trainables import METRIC, SPECIAL_NAMES, make_space
from selection.stored_confirmation import STORED_CONFIRMATION

from searchlab.errors import UserError
from searchlab.metrics.phases import score_document
from searchlab.models.confirmation import Confirmation, write_confirmation
from searchlab.registry import evaluation_log
from searchlab.report.blocks import Collapsible, Image, Plot
from searchlab.report.builder import build_report, build_report_table
from searchlab.report.cells import format_cell
from searchlab.report.exports import FORMATS_BY_SUFFIX, export_markdown
from searchlab.report.page import render_page
from searchlab.report.sections.progress import compute_score_history
from searchlab.store import Store

SPACE_OVERRIDES = {
    "one trial of one epoch": {"trials": 1, "epochs": 1},
    "no parameters": {"params": {}},
    "conditions and lists": {
        "trials": 14,
        "params": {
            "widths": {"choices": [[8, 4], [2], []]},
            "deep": {"choices": [True, False]},
            "x": {"low": 0.01, "high": 3, "log": True, "when": {"deep": True}},
            "n": {"low": 1, "high": 9, "when": {"deep": False}},
        },
        "start": [{"kind": "c"}],
    },
    "faults": {"params": {"fault": {"choices": ["none", "raise", "nan", "side-nan"]}}, "sampler": "grid", "seeds": 2},
    "three objectives": {"metric": ["loss", "size", "threads"], "mode": ["min", "min", "max"]},
    "exploding scores": {
        "params": {"x": {"choices": [0.0, 0.5, 1.0, 2.0, 1e150]}},
        "asha": False,
        "seeds": 2,
        "trials": 10,
    },
}


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("case", SPACE_OVERRIDES)
def test_page_shows_the_lowest_loss(case):
    sweep = run_inline(toy.make_space(sampler="random") | SPACE_OVERRIDES[case])
    report = build_report(sweep)
    lowest = min(trial.value for trial in sweep.trials if trial.values)
    assert report.tables_by_name["leaderboard"].rows[0][2] == lowest
    assert report.tables_by_name["compute"].rows[-1][:3] == [
        "all",
        len(sweep.trials),
        sum(trial.epochs for trial in sweep.trials),
    ]
    assert ("Errors" in report.blocks_by_title) == (case == "faults")
    assert f"loss {format_cell(lowest)}, the lowest of" in render_page(report)


def test_interrupted_sweep_has_a_warning():
    sweep = run_inline(toy.make_space(), crash_after=1)
    assert not sweep.finalists
    assert build_report(sweep).warnings == [
        "Unfinished: this sweep is interrupted, with 0 of 8 trials ended and 1 paused."
    ]
    assert build_report_table(sweep).rows[0][1] == "paused"
    assert "Unfinished" in render_page(build_report(sweep))


def test_sweep_without_scores_is_rejected():
    with pytest.raises(UserError, match="no usable trial"):
        build_report(run_inline(toy.make_space(trials=2, params={"fault": "nan"})))


def test_score_history_includes_only_the_finite_epochs_of_a_diverged_trial():
    sweep = run_inline(toy.make_space(trials=2, asha=False, start=[{"x": 1.0, "fault": "late-inf"}]))
    assert (sweep.best.state, sweep.best.value) == ("diverged", pytest.approx(0.4))
    assert compute_score_history(sweep)[1][-1] == sweep.best.value


def test_score_history_excludes_failed_trials():
    start = [{"x": 1.0, "fault": "raise"}]
    sweep = run_inline(toy.make_space(trials=2, asha=False, start=start))
    assert sweep.trials[1].history[0].metrics["loss"] < sweep.best.value
    seconds, best, _ = compute_score_history(sweep)
    assert best[-1] == sweep.best.value
    assert seconds[-1] == pytest.approx(sum(trial.seconds for trial in sweep.trials))


def test_pareto_table_lists_non_dominated_trials():
    params = {"x": {"choices": [-2.0, -1.0, 0.0, 1.0, 2.0]}}
    sweep = run_inline(toy.make_space(metric=["loss", "size"], mode=["min", "min"], params=params))
    assert [row[-1].value for row in build_report_table(sweep, "pareto").rows] == [1.0, 0.0, -1.0]


def test_plots_are_bounded_for_many_trials():
    params = {"x": {"low": 0, "high": 1}, "kind": {"choices": ["a", "b"]}}
    sweep = run_inline(make_space("LogCurve", trials=520, epochs=2, asha=False, sampler="random", params=params))
    report = build_report(sweep)
    plots = [block for blocks in report.blocks_by_title.values() for block in blocks if isinstance(block, Plot)]
    figures = {name: figure["data"] for plot in plots for name, figure in plot.build_figures().items()}
    assert max(len(trace["x"]) for traces in figures.values() for trace in traces) == 500
    assert len(figures["parallel"]) == 150
    for metric in ("score", "cost"):
        curves = [trace for trace in figures[metric] if trace["mode"] == "lines"]
        assert len(curves) == 251
        assert curves[-1]["y"] == [epoch.metrics[metric] for epoch in sweep.best.history]
    assert render_page(report).count("<tr>") > 520  # Sorting needs every trial.


def test_reproduction_commands_give_the_same_curve(tmp_path):
    (tmp_path / "fake_trainables.py").write_text(Path(__file__).with_name("fake_trainables.py").read_text())
    params = {"x": {"low": 1e-7, "high": 1e-5}, "kind": "$HOME `id` '\nEND\n\x07 é", "noise": 1.0}
    sweep = run_inline(make_space("LogCurve", params=params, trials=4, seeds=2, seed=7, epochs=3, asha=False))
    text, commands = build_report(sweep).blocks_by_title["Reproduce"]
    assert text.endswith("Run it in the directory of fake_trainables.py.")
    script = f'searchlab() {{ echo "$2"; }}\n{commands.text}'
    process = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    (trial,) = run_inline(tmp_path / process.stdout.strip(), "again").trials
    assert (trial.params, trial.seed) == (sweep.best.params, sweep.best.seed)
    assert [epoch.metrics for epoch in trial.history] == [epoch.metrics for epoch in sweep.best.history]


def test_sweeps_are_shown_side_by_side():
    first = run_inline(toy.make_space(trials=2), "first")
    second = run_inline(toy.make_space(trials=3, params={"n": {"low": 1, "high": 9}}), "second")
    table, plot = build_report(first, [second]).blocks_by_title["Side by side"]
    rows = {name: cells for name, *cells in table.rows}
    assert rows["trials"] == [2, 3]
    assert rows["its score"] == [first.best.value, second.best.value]
    assert [trace["y"][-1] for trace in plot.build_figures()["progress"]["data"]] == rows["its score"]
    assert not table.warnings
    other_metric = run_inline(toy.make_space(trials=1, metric="size"), "third")
    (table,) = build_report(first, [other_metric]).blocks_by_title["Side by side"]
    assert "cannot be compared: their objectives are min loss and min size" in table.caption
    assert table.caption.startswith("Sweep first. Sweep third.")
    assert export_markdown(table, first).count("Sweep first.") == 1


def test_predictions_use_only_validation_videos_and_match_the_sweep(phase_sweep):
    dataset = Store().open("special-names")
    for entry in dataset.entries:
        if entry.split == "test":
            (dataset.path / entry.file).unlink()
    tables = build_report(phase_sweep).tables_by_name
    scores = {name: cells for name, *cells in tables["baselines"].rows}
    assert scores[f"trial {phase_sweep.best.number}"][3].mean == pytest.approx(phase_sweep.best.metrics[METRIC])
    val = dataset.videos("val")
    majority_accuracy = np.mean([np.mean(video.phases == 2) for video in val])
    assert scores["the commonest phase"][0].mean == pytest.approx(majority_accuracy)
    assert scores["the commonest phase at that time"][0].mean > 0.8
    assert scores["a linear classifier of single frames"][0].mean > 0.7
    frame_counts = np.bincount(np.concatenate([video.phases for video in val]))
    row_sums = [(name, sum(counts)) for name, *counts in tables["confusion"].rows]
    assert row_sums == list(zip(SPECIAL_NAMES, frame_counts, strict=True))


@pytest.mark.parametrize("missing", ["data", "checkpoints"])
def test_model_error_affects_only_the_predictions_section(phase_sweep, missing):
    if missing == "data":
        Store().remove("special-names")
    else:
        shutil.rmtree(phase_sweep.path / "checkpoints")
    report = build_report(phase_sweep)
    assert "predictions are omitted" in report.blocks_by_title["Predictions"][0]
    assert "configurations" in report.tables_by_name


def test_tool_presence_and_finalists_sections():
    params = {"x": {"choices": [0.0, 0.1, 0.2]}}
    sweep = run_inline(make_space("ToolDetector", metric="val/ap_direct", epochs=1, params=params))
    report = build_report(sweep)
    assert [(row[0], row[1]) for row in report.tables_by_name["tools"].rows] == [
        ("encodings, by cosine", pytest.approx(0.9)),
        ("baseline: principal components, by cosine", 0.55),
        ("baseline: chance", 0.5),
    ]
    assert "did not converge" in report.tables_by_name["tools"].caption
    assert "uses the validation labels" in report.tables_by_name["tools"].caption
    assert "uses the validation labels" in report.warnings[0]
    table, image, too_large, runner_up, failed = report.blocks_by_title["Finalists"]
    assert table.rows[1] == ["val/ap_pca", 0.55, 0.55, None]
    assert isinstance(image, Image) and isinstance(runner_up, Collapsible)
    assert "1 figure" in too_large and "failed" in failed
    assert "alert(1)" not in render_page(report)

    sweep.finalists[0].assessed.metrics.update({"val/ap_mcmc": 0.712, "val/ap_pca_mcmc": 0.71})
    rows = build_report(sweep).tables_by_name["tools"].rows
    assert rows[3][:2] == ["baseline: mixture on principal components", 0.71]
    assert [row[-1] for row in rows] == [pytest.approx(0.35), None, pytest.approx(0.002), None, None]


def test_confirmation_is_shown_and_marked_when_stale():
    sweep = run_inline(toy.make_space(trials=1))
    assert "None yet" in build_report(sweep).summary["Confirmation"]
    write_confirmation(sweep, Confirmation.model_validate(STORED_CONFIRMATION))
    html = render_page(build_report(sweep))
    for text in ("1.200 [0.900, 1.500]", "by 0.2000 [-0.1000, 0.5000]", "A tie.", "1 of 2", "not detectable"):
        assert text in html
    extended = run_inline(toy.make_space(trials=3))
    assert "Out of date" in build_report(extended).summary["Confirmation"]
    for table in (build_report_table(extended, name) for name in ("confirmation", "differences")):
        for _, export in FORMATS_BY_SUFFIX.values():
            assert "Out of date" in export(table, extended) and "A tie" not in export(table, extended)


def test_configuration_with_a_stopped_seed_has_no_mean():
    params = {"x": {"choices": [0, 1, 1.5]}, "noise": 1.0}
    space = toy.make_space(params=params, seeds=4, trials=12, asha={"reduction": 2})
    table = build_report_table(run_inline(space), "configurations")
    loss_index = table.columns.index("loss")
    seeds_index = table.columns.index("seeds")
    partial_rows = [
        row for row in table.rows if "stopped" in str(row[seeds_index]) and not row[seeds_index].startswith("0")
    ]
    assert partial_rows and all(row[loss_index] is None for row in partial_rows)
    assert table.rows[0][loss_index] is not None


def test_every_test_evaluation_is_counted(phase_sweep):
    assert build_report(phase_sweep, run_model=False).to_json()["test_looks"] == 0
    dataset = phase_sweep.open_dataset()
    truths = [video.phases for video in dataset.videos("test")]
    scores = score_document(["a", "b"], truths, truths, SPECIAL_NAMES)
    for model, sweep_id in (("mine/1", phase_sweep.id), ("theirs/1", "other")):
        videos = evaluation_log.identify_test_groups(dataset)
        evaluation_log.save_evaluation(
            evaluation_log.EvaluationRecord(
                time.time(),
                model,
                sweep_id,
                "special-names",
                dataset.fingerprint,
                [],
                videos,
                SPECIAL_NAMES,
                scores,
                origin="trial 3",
            )
        )
    report = build_report(phase_sweep, run_model=False)
    assert report.to_json()["test_looks"] == 2
    assert "evaluated 2 times, 1 of them with a model of this sweep" in report.summary["Test split"]
    assert "mine/1 (trial 3)" in report.tables_by_name["test"].caption
    assert list(map(format_cell, report.tables_by_name["test"].rows[0][:2])) == ["strict", "1.0000 ± 0.0000"]
    assert report.tables_by_name["test_videos"].rows[0][:2] == ["a", 1.0]
    assert report.tables_by_name["test_phases"].rows[3] == [SPECIAL_NAMES[3], 1.0, 1.0, 1.0]
    assert [table.name for table in report.blocks_by_title["Test split"]] == [
        "test",
        "test_phases",
        "test_videos",
        "looks",
    ]


def test_task_sections_are_ordered_among_common_sections(phase_sweep):
    titles = ["Configurations", "Leaderboard", "Predictions", "Progress", "Parameters", "Compute", "Reproduce", "Space"]
    assert list(build_report(phase_sweep).blocks_by_title) == titles
    titles.remove("Predictions")
    assert list(build_report(phase_sweep, run_model=False).blocks_by_title) == titles


def test_numbers_have_four_significant_digits():
    formatted = [format_cell(value) for value in (0.65432, 0.05, 0.0012346, 12.0, 1234.5, 1e-9, math.nan)]
    assert formatted == ["0.6543", "0.0500", "0.001235", "12.00", "1234", "1.000e-09", "-"]
