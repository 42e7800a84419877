import json
from dataclasses import replace

import pytest

from searchlab import UserError, evaluate, open_sweep, promote
from searchlab.cli.models import show_models
from searchlab.registry.client import fetch_model
from searchlab.registry.evaluation_log import list_sweep_evaluations
from searchlab.store import SPLITS, Store
from searchlab.tracking.client import create_client
from searchlab.video.data import EncoderInfo


def copy_dataset(dataset, name, transform, **fields):
    videos = [transform(video) for split in SPLITS for video in dataset.videos(split)]
    return Store().publish_dataset(name, replace(dataset.description, **fields), videos)


def test_evaluations_are_counted_by_test_video_across_models_and_datasets(run_sweep, publish_dataset):
    sweep = run_sweep({"blur": 0.2})
    promote(model="first")
    promote(model="second", trial=0)
    assert list_sweep_evaluations(sweep) == []

    first = evaluate("first")
    expected = sweep.load_best().score(sweep.open_dataset().videos("test"))
    assert {name: score["mean"] / 100 for name, score in first.record.scores["strict"].items()} == pytest.approx(
        expected
    )
    assert first.earlier == []
    assert evaluate("second").earlier == [first.record]

    copy_dataset(sweep.open_dataset(), "reencoded", lambda video: replace(video, inputs=video.inputs + 0.01))
    assert len(list_sweep_evaluations(run_sweep(name="later", data="reencoded"))) == 2
    assert len(evaluate("first", data="reencoded").earlier) == 2
    publish_dataset("external", seed=1)
    assert evaluate("first", data="external").earlier == []
    assert len(list_sweep_evaluations(open_sweep("later"))) == 3
    Store().remove("d")
    assert [record.data for record in list_sweep_evaluations(sweep)] == ["d", "d", "reencoded", "external"]


def test_leaked_or_incompatible_data_is_rejected_and_not_logged(run_sweep, publish_dataset, home):
    dataset = publish_dataset("own", encoder=EncoderInfo("tuned/1", ["seen7"]))
    promote(run_sweep(data="own"))

    def move_to_test(split):
        return lambda video: replace(
            video, name=f"copy-{video.name}", split="test" if video.split == split else "train"
        )

    renamed = copy_dataset(dataset, "renamed", move_to_test("train"))
    copy_dataset(renamed, "relabelled", lambda video: replace(video, phases=2 - video.phases, frames=video.frames + 1))
    copy_dataset(dataset, "validated", move_to_test("val"))
    copy_dataset(dataset, "unlabelled", lambda video: replace(video, phases=None))
    publish_dataset("respelt", seed=1, splits=["test"], names=["Own_01"])
    publish_dataset("encoded", seed=1, splits=["test"], names=["seen7"])
    publish_dataset("untested", seed=1, splits=["train", "val"])
    publish_dataset("wide", seed=1, width=5)
    publish_dataset("resnet", seed=1, encoder=EncoderInfo("resnet50"))
    publish_dataset("other", seed=1, classes=("a", "b", "z"))
    for data, message in {
        "renamed": "training split of model s/1 both contain copy-own0",
        "relabelled": "training split of model s/1 both contain copy-own0",
        "validated": "validation split of model s/1 both contain copy-own3",
        "respelt": "training split of model s/1 both contain Own_01",
        "encoded": "training split of the encoder of model s/1 both contain seen7",
        "untested": "no test split",
        "wide": r"shape \[4\], but wide has \[5\]",
        "resnet": "--encoder tuned/1",
        "other": "has the phase 'z'",
        "unlabelled": "no phase labels",
    }.items():
        with pytest.raises(UserError, match=message):
            evaluate("s", data=data)
    Store().remove("own")
    publish_dataset("own", seed=2)
    with pytest.raises(UserError, match="no longer the one"):
        evaluate("s")
    assert not (home / "looks").exists()


def test_scores_and_their_count_reach_the_version_its_card_and_its_runs(run_sweep, capsys):
    sweep = run_sweep({"blur": 0.2})
    run_id = promote(model="first").run_id
    promote(model="second", trial=0)
    client = create_client()
    notes = {"version": client.get_model_version("first", "1").description + "\nMine.", "run": "Mine too."}
    client.update_model_version("first", "1", notes["version"])
    client.set_tag(run_id, "mlflow.note.content", notes["run"])

    record = evaluate("first").record
    evaluate("second")

    show_models(None)
    model = fetch_model("first")
    run = client.get_run(run_id).data
    texts = {
        "version": client.get_model_version("first", "1").description,
        "run": run.tags["mlflow.note.content"],
        "sweep": client.get_run(sweep.read_run_ids()["parent"]).data.tags["mlflow.note.content"],
        "file": (model.path / "README.md").read_text(),
        "card": model.read_card(),
        "terminal": capsys.readouterr().out,
    }
    for text in texts.values():
        assert text.count(f"on d: {record.headline}. That test data has had 2 evaluations") == 1
        assert "has had 1" not in text
    assert set(notes["version"].splitlines()) < set(texts["version"].splitlines())
    assert texts["run"].startswith(notes["run"])
    assert run.metrics["test/d/strict/accuracy"] == record.scores["strict"]["accuracy"]["mean"] / 100
    assert run.metrics["test/d/evaluations"] == 2


def test_classes_are_matched_by_name(run_sweep):
    dataset = run_sweep({"blur": 0.2}).open_dataset()
    promote()
    copy_dataset(dataset, "reversed", lambda video: replace(video, phases=2 - video.phases), classes=("C", "B", "A"))
    assert evaluate("s", data="reversed").record.scores == evaluate("s").record.scores


def test_evaluation_file_has_the_keys_of_format_1(run_sweep, home):
    promote(run_sweep())
    record = evaluate("s").record
    (path,) = home.glob("looks/*.json")
    document = json.loads(path.read_text())
    keys = ["format", "time", "model", "sweep_id", "data", "fingerprint", "labels", "videos", "classes", "scores"]
    assert list(document) == [*keys, "origin"]
    assert (document["format"], document["videos"]) == (1, record.groups)
