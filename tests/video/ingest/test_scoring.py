import numpy as np
import pytest
from media import format_lines, write_file

from searchlab.errors import UserError
from searchlab.metrics.phases import METRICS
from searchlab.metrics.surgical import CHOLEC80
from searchlab.video.ingest.labels.classes import normalize_class_name
from searchlab.video.ingest.scoring import score_files


def compute_accuracy(*args, protocol="strict", **options):
    return score_files(*args, **options)[protocol]["accuracy"]["mean"]


def test_the_reference_scores_are_reproduced(real_data, cli):
    directory = real_data / "scoring"
    options = ["--source-fps", 25, "--classes", "cholec80", "--json"]
    scores = cli("score", "--truth", directory / "truth", "--pred", directory / "pred", *options)
    assert scores["videos"] == 20
    assert {
        protocol: ", ".join("{mean:.2f} ± {std:.2f}".format(**scores[protocol][metric]) for metric in METRICS)
        for protocol in ("strict", "relaxed", "legacy")
    } == {
        "strict": "85.96 ± 11.44, 83.80 ± 4.84, 83.16 ± 8.01, 70.99 ± 8.05",
        "relaxed": "87.49 ± 11.74, 88.67 ± 3.05, 87.87 ± 7.17, 76.75 ± 5.92",
        "legacy": "87.00 ± 11.66, 87.48 ± 3.07, 86.71 ± 8.53, 75.32 ± 6.88",
    }


@pytest.mark.parametrize(("truth_step", "step"), [(1, 1), (1, 25), (25, 1), (25, 25), (5, 50)])
def test_the_tolerance_is_ten_seconds_at_any_rate(tmp_path, truth_step, step):
    truth = write_file(
        tmp_path / "truth.txt", format_lines((n, CHOLEC80[n >= 1250]) for n in range(0, 2500, truth_step))
    )
    delayed = write_file(tmp_path / "pred.txt", format_lines((n, CHOLEC80[n >= 2000]) for n in range(0, 2500, step)))
    assert compute_accuracy(truth, delayed, 25) == pytest.approx(70)
    assert compute_accuracy(truth, delayed, 25, protocol="relaxed") == pytest.approx(80)
    assert "relaxed" not in score_files(truth, delayed)


@pytest.mark.parametrize("classes", [("Step", "start", "Label", "end"), ("0", "1", "2", "3")])
def test_predictions_with_probabilities_declare_their_classes(tmp_path, cli, classes):
    write_file(tmp_path / "truth/video01-phase.txt", format_lines((n, classes[n // 10]) for n in range(20)))
    write_file(tmp_path / "truth/video02-phase.txt", "0\t0")
    rows = [(n, classes[n // 5], *np.eye(4)[n // 5]) for n in range(20)]
    pred = write_file(tmp_path / "pred/video01.csv", format_lines(rows, ("Frame", "Phase", *classes), ","))
    for pred_path in (pred, pred.parent):
        scores = score_files(tmp_path / "truth", pred_path, 25)
        assert scores["videos"] == 1
        assert tuple(scores["classes"]) == classes
        assert scores["strict"]["accuracy"] == {"mean": 25, "std": None}
        assert "relaxed" not in scores
    process = cli("score", "--truth", tmp_path / "truth", "--pred", pred.parent)
    assert "strict     0.2500" in process.stdout
    assert "1 of 2 videos have no prediction and are not scored: video02" in process.stderr


def test_truth_and_predictions_can_share_a_directory(tmp_path):
    write_file(tmp_path / "workflow_video_01.txt", "0 0\n1 1\n")
    with pytest.raises(UserError, match="against itself"):
        score_files(tmp_path, tmp_path)
    write_file(tmp_path / "workflow_video_01_pred.txt", "0 0\n1 0\n")
    assert compute_accuracy(tmp_path, tmp_path) == 50


def test_two_interval_files_are_scored_on_every_frame(tmp_path):
    truth = write_file(tmp_path / "t.csv", "0,49,a\n50,99,b")
    pred = write_file(tmp_path / "p.csv", "0,60,a\n60,100,b")
    assert compute_accuracy(truth, pred) == pytest.approx(90)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(n, n // 50) for n in range(70)], "too far after the last frame"),
        ([(n, n // 50) for n in range(30, 100)], "no prediction for 25 labelled rows"),
        ([(n, n // 50) for n in range(100) if not 40 < n < 60], "no prediction for 19 labelled rows, from frame 41"),
        ([(n, n // 50) for n in range(150)], "unknown class|does not match"),
        ([(n, n // 50 + 1) for n in range(100)], "unknown class '2'"),
        ([(0, 0)], "does not match"),
        ([(0, 0), (25, 0)], "does not match"),
    ],
)
def test_a_prediction_that_does_not_match_the_truth_is_rejected(tmp_path, rows, message):
    truth = write_file(tmp_path / "truth.txt", format_lines((n, n // 50) for n in range(100)))
    with pytest.raises(UserError, match=message):
        score_files(truth, write_file(tmp_path / "pred.txt", format_lines(rows)))


def test_rows_at_1_fps_are_rejected_as_25_fps(tmp_path):
    truth = write_file(tmp_path / "truth.txt", format_lines([n // 300] for n in range(2100)))
    delayed = write_file(tmp_path / "pred.txt", format_lines([max(0, n - 70) // 300] for n in range(2100)))
    with pytest.raises(UserError, match=r"lasts 84 s.*--source-fps 1"):
        score_files(truth, delayed, 25, "cholec80")
    assert "relaxed" not in score_files(truth, delayed, 1)
    assert compute_accuracy(truth, delayed, 1, "cholec80", protocol="relaxed") == pytest.approx(
        100 * (1 - 6 * 60 / 2100)
    )


def test_a_spreadsheet_escape_is_ignored_in_class_names():
    assert normalize_class_name("'=1+1") == normalize_class_name("=1+1")
    assert normalize_class_name("'other") != normalize_class_name("other")
