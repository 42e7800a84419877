"""A registered video model's scores on a test split."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np

from searchlab.errors import UserError
from searchlab.metrics.phases import score_document
from searchlab.registry.client import RegisteredModel
from searchlab.video.data import EncoderInfo, Video
from searchlab.video.dataset import VideoDataset
from searchlab.video.encoder_identity import EncoderIdentity
from searchlab.video.identity import VideoSet, describe_overlap
from searchlab.video.ingest.labels.classes import normalize_class_name
from searchlab.video.ingest.names import format_names, normalize_video_name
from searchlab.video.model import Model, ModelSpec
from searchlab.video.training_data import VideoTrainingData, get_training_data

FPS_TOLERANCE = 0.01
"""Relative."""
LABEL_COLUMNS = {"phase": "phases", "tool": "tools"}


def score_model(registered: RegisteredModel, dataset: VideoDataset, note: Callable[[str], None]) -> dict[str, Any]:
    """Return what `searchlab score --json` prints for a phase model, and `Model.score` as `metrics` for any other."""
    data = get_training_data(registered)
    assert data
    _check_data_leakage(registered, data, dataset)
    _check_overlap(registered, dataset)
    _check_inputs_match(registered, data, dataset)
    test_fps = dataset.description.fps
    if data.fps and test_fps and abs(test_fps / data.fps - 1) > FPS_TOLERANCE:
        note(f"{registered} was trained at {data.fps:g} frames a second, and {dataset.name} has {test_fps:g}.")
    model = registered.load_model(registered.select_device())
    spec = ModelSpec.from_model(model)
    videos = dataset.videos("test")
    if spec.task in LABEL_COLUMNS:
        column = LABEL_COLUMNS[spec.task]
        for video in videos:
            if getattr(video, column) is None:
                raise UserError(
                    f"Test video {video.name} of {dataset.name} has no {spec.task} labels. "
                    f"Ingest it again with --{column}."
                )
    if spec.task == "phase":
        return _score_phases(registered, model, dataset, videos)
    if spec.score is None:
        raise UserError(f"The Model of {registered} has no `score` method. Add one, and run the sweep again.")
    metrics = {name: float(value) if math.isfinite(value) else None for name, value in spec.score(videos).items()}
    return {"videos": len(videos), "metrics": metrics}


def _check_data_leakage(registered: RegisteredModel, data: VideoTrainingData, dataset: VideoDataset) -> None:
    """Match videos by name, and by content to detect a renamed copy. An encoder records only names."""
    encoder = dataset.description.encoder or EncoderInfo("")
    used_splits = {
        "training split of model": (data.train.keys(), set(data.train.values())),
        "validation split of model": (data.val.keys(), set(data.val.values())),
        "training split of the encoder of model": ([*data.encoder_trained_on, *encoder.trained_on], set()),
        "validation split of the encoder of model": ([*data.encoder_picked_on, *encoder.picked_on], set()),
    }
    for split_label, (names, digests) in used_splits.items():
        leaked = _list_test_videos_among(dataset, names, digests)
        if leaked:
            raise UserError(
                f"Data leakage: the test split of {dataset.name} and the {split_label} {registered} both contain "
                f"{format_names(leaked)}. Test on other videos; if only the names are the same, rename the videos."
            )


def _list_test_videos_among(dataset: VideoDataset, names: Iterable[str], digests: Container[str]) -> list[str]:
    normalized_names = set(map(normalize_video_name, names))
    return [
        name
        for name, digest in dataset.get_digests("test").items()
        if normalize_video_name(name) in normalized_names or digest in digests
    ]


def describe_test_overlap(dataset: VideoDataset, used_dataset: VideoDataset) -> str | None:
    used_digests = used_dataset.get_digests("train") | used_dataset.get_digests("val")
    leaked = _list_test_videos_among(dataset, used_digests, set(used_digests.values()))
    if leaked:
        return f"Both contain {format_names(leaked)}; if only the names are the same, rename the videos."
    test_videos = VideoSet.from_description(dataset.description, list(dataset.get_digests("test")))
    return describe_overlap(test_videos, VideoSet.from_description(used_dataset.description, list(used_digests)))


def _check_overlap(registered: RegisteredModel, dataset: VideoDataset) -> None:
    """Detect re-encoded copies, and the videos that public data sets share under different names."""
    test_videos = VideoSet.from_description(dataset.description, list(dataset.get_digests("test")))
    encoder = EncoderIdentity.from_model(registered)
    encoder_model = encoder.find_model() if encoder else None
    if encoder_model and encoder_model.manifest.warm_start_data:
        encoder_model.manifest.warm_start_data.check_data_leakage(f"the warm start of encoder {encoder_model}", dataset)
    for role, model in {"model": registered, "the encoder of model": encoder_model}.items():
        data = model.manifest.data if model else None
        overlap = data and describe_overlap(test_videos, VideoSet.from_training_data(data, [*data.train, *data.val]))
        if overlap:
            raise UserError(
                f"Data leakage: the test split of {dataset.name} has videos that {role} {registered} was trained or "
                f"validated on. {overlap} Test on other videos."
            )


def _check_inputs_match(registered: RegisteredModel, data: VideoTrainingData, dataset: VideoDataset) -> None:
    expected = EncoderIdentity.from_model(registered)
    hint = f"Ingest it again with --encoder {expected.reference}." if expected else "Compute its inputs the same way."
    if dataset.input_shape != data.input_shape:
        raise UserError(
            f"Model {registered} takes frames of shape {list(data.input_shape)}, "
            f"but {dataset.name} has {list(dataset.input_shape)}. {hint}"
        )
    actual = EncoderIdentity.from_dataset(dataset)
    if dataset.fingerprint != data.fingerprint and expected and actual and not expected.matches_identity(actual):
        if expected.name == actual.name and not expected.revision:
            hint = "Two different encoders have had this name. Train and test on datasets from the same one."
        raise UserError(
            f"Model {registered} was trained with encoder {expected}, but {dataset.name} was encoded with "
            f"{actual}. {hint}"
        )


def _score_phases(
    registered: RegisteredModel, model: Model, dataset: VideoDataset, videos: Sequence[Video]
) -> dict[str, Any]:
    """Match the dataset's classes to the model's by name."""
    model_classes = [normalize_class_name(name) for name in model.classes]
    for name in dataset.description.classes:
        if normalize_class_name(name) not in model_classes:
            raise UserError(
                f"{dataset.name} has the phase {name!r}, but the classes of model {registered} are "
                f"{', '.join(model.classes)}. Ingest it with those names."
            )
    model_indices = np.array([model_classes.index(normalize_class_name(name)) for name in dataset.description.classes])
    return score_document(
        [video.name for video in videos],
        [model_indices[video.phases] for video in videos],
        [model.predict(video.inputs).argmax(1) for video in videos],
        model.classes,
        dataset.description.fps,
    )
