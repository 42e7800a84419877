import csv
from contextlib import nullcontext

import media
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from searchlab import Predictor, UserError, predict, promote
from searchlab.registry.client import fetch_model
from searchlab.registry.package import load_model
from searchlab.video.ingest import build_dataset, create_model_encoder, create_pixel_encoder, plan_dataset
from searchlab.video.ingest.scoring import score_files
from searchlab.video.prediction_outputs import check_output_path
from searchlab.video.training_data import get_encoder_info

SMOOTHED = {"blur": 0.2, "memory": 0.6}


def read_probabilities(path):
    return pd.read_csv(path).iloc[:, 2:].to_numpy()


def test_predictions_from_features_reproduce_the_model_score(run_sweep, tmp_path):
    sweep = run_sweep(SMOOTHED)
    promote()
    video = sweep.open_dataset().videos("test")[0]
    model = sweep.load_best()
    features = tmp_path / "v.npy"
    np.save(features, video.inputs.T.astype(np.float64))
    truth = media.write_file(
        tmp_path / "truth.txt", media.format_lines(zip(video.frames, np.array([*"abc"])[video.phases], strict=True))
    )

    out = tmp_path / "new" / "v.csv"
    assert predict("s", features, out).frames == 60
    assert list(pd.read_csv(out)) == ["Frame", "Phase", "a", "b", "c"]
    assert score_files(truth, out)["strict"]["accuracy"]["mean"] == pytest.approx(
        100 * model.score([video])["accuracy"]
    )
    batch_probabilities = read_probabilities(out)
    predict("s", features, out, stream=True)
    np.testing.assert_allclose(read_probabilities(out), batch_probabilities, atol=1e-6)

    predictor = Predictor("s")
    assert (predictor.classes, predictor.fps) == (["a", "b", "c"], None)
    predictor.push(video.inputs[9])
    predictor.reset()
    for row, expected in zip(video.inputs, batch_probabilities, strict=True):
        for invalid_row in (row[:3], row * np.nan):
            with pytest.raises(UserError):
                predictor.push(invalid_row)
        pushed = predictor.push(row.tolist())
        assert list(pushed.probabilities.values()) == pytest.approx(expected, abs=1e-6)
        assert pushed.phase == "abc"[expected.argmax()]

    before = out.read_bytes()
    wide = tmp_path / "wide.npy"
    np.save(wide, np.zeros((9, 5)))
    broken = tmp_path / "broken.npy"
    np.save(broken, np.concatenate([video.inputs, np.full((1, 4), np.nan)]))
    for source, target, message in [
        (wide, out, "4 features"),
        (broken, out, "non-finite"),
        (tmp_path / "absent.npy", out, "does not exist"),
        (media.write_frames(tmp_path / "frames", [0]), out, "no encoder for frames"),
        (features, features, "is not a CSV file"),
        (features, truth, "not an earlier prediction"),
        (features, out / "nested.csv", "Cannot write"),
        (features, out.with_name("n" * 240 + ".csv"), "Cannot write"),
    ]:
        with pytest.raises(UserError, match=message):
            predict("s", source, target, stream=True)
    assert out.read_bytes() == before
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(
    ("text", "is_replaceable"),
    [
        ("", True),
        ("Frame,Tool\n0,1\n25,0.25\n", True),
        ("Frame,Phase,a,b\n0,a,1,0\n25,b,0.25,0.75\n", True),
        ("Frame,Tool\n0,1\n25,0\n", False),
        ("Frame,Phase,Annotator\n0,a,1\n", False),
        ("Frame,Phase,Time\n1,a,0.04\n", False),
        ("Frame,Phase,a,b\n0,a,1,0\n", False),
        ("\nnotes\n", False),
    ],
)
def test_only_an_earlier_prediction_may_be_replaced(tmp_path, text, is_replaceable):
    out = media.write_file(tmp_path / "out.csv", text)
    with nullcontext() if is_replaceable else pytest.raises(UserError, match="not an earlier prediction"):
        check_output_path(out)
    assert out.read_text() == text


def test_videos_and_frames_use_the_encoder_and_frame_rate_of_the_training_data(run_sweep, tmp_path):
    for video in range(3):
        media.write_frames(tmp_path / "frames" / f"v{video}", range(0, 100, 25), video)
        media.write_file(
            tmp_path / "labels" / f"v{video}.txt", media.format_lines((f, "ab"[f >= 50]) for f in range(100))
        )
    split = media.write_file(tmp_path / "split.csv", "v0,train\nv1,val\nv2,test\n")
    options = {"phases": tmp_path / "labels", "split": str(split), "source_fps": 25}
    stored = media.ingest_dataset("frames", tmp_path / "frames", "pixels", create_pixel_encoder(36), **options)
    promote(run_sweep(name="encoder", data="pixels"))
    registered = fetch_model("encoder")
    encoder = create_model_encoder(get_encoder_info(registered), registered.path, load_model)
    encoded = build_dataset("encoded", plan_dataset(stored, encoder))
    sweep = run_sweep(name="phases", data="encoded", params={"memory": 0.5, "blur": 0})
    promote()
    expected = sweep.load_best().predict(encoded.videos("test")[0].inputs)
    assert np.ptp(expected[:, 0]) > 0.5

    every_frame = media.write_frames(tmp_path / "every", range(100), 2)
    consecutive_frames = tmp_path / "counted"
    consecutive_frames.mkdir()
    for number, frame in enumerate(range(0, 100, 25), 1):
        Image.fromarray(media.create_frame(frame, 2)).save(consecutive_frames / f"{number}.png")
    video = media.write_video(tmp_path / "v2.mp4", 100, 2, options={"crf": "0"})
    out = tmp_path / "out.csv"
    for source, options in [
        (tmp_path / "frames" / "v2", {}),
        (tmp_path / "frames" / "v2", {"stream": True}),
        (every_frame, {"source_fps": 25}),
        (consecutive_frames, {"consecutive": True}),
        (video, {}),
    ]:
        predict("phases", source, out, **options)
        assert pd.read_csv(out)["Frame"].tolist() == [0, 25, 50, 75]
        np.testing.assert_allclose(read_probabilities(out), expected, atol=0.05 if source == video else 1e-6)
    with pytest.raises(UserError, match=r"--source-fps 25.*--consecutive"):
        predict("phases", consecutive_frames, out)

    predictor = Predictor("phases")
    frames = [media.create_frame(frame, 2) for frame in range(0, 100, 25)]
    with pytest.raises(UserError, match="0 to 255"):
        predictor.push(frames[0] / 255)
    pushed = [predictor.push(frame) for frame in [Image.fromarray(frames[0]).convert("RGBA"), *frames[1:]]]
    np.testing.assert_allclose([list(prediction.probabilities.values()) for prediction in pushed], expected, atol=1e-6)


def test_offline_model_is_labelled_and_cannot_stream_and_class_names_are_escaped(run_sweep, publish_dataset, tmp_path):
    publish_dataset("odd", classes=("=1+1", '@a,"b"', "-1"))
    promote(run_sweep(data="odd", params={"offline": True}))
    features = tmp_path / "v.npy"
    np.save(features, np.eye(4))
    out = tmp_path / "v.csv"
    assert predict("s", features, out).model.manifest.labels == ["offline"]
    header, *rows = csv.reader(out.read_text().splitlines())
    assert header[2:] == ["'=1+1", '\'@a,"b"', "-1"]
    assert {row[1] for row in rows} <= set(header[2:])
    with pytest.raises(UserError, match="is offline"):
        Predictor("s")
