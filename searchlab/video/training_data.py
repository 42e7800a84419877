"""What a registered model records about the video dataset that it was trained on."""

from searchlab.registry.client import RegisteredModel
from searchlab.registry.manifest import TrainingData
from searchlab.video.data import EncoderInfo

LABEL_FREE_TRAINABLES = ("Vae", "Future")


class VideoTrainingData(TrainingData, frozen=True):
    """Adds the keys of `VideoDataset.get_input_metadata`."""

    classes: list[str]
    fps: float | None
    source_fps: float | None
    frame_step: float
    """The difference between the frame indices of consecutive rows."""
    consecutive: bool
    """Whether the images were numbered 1, 2, 3 rather than by frame index."""
    encoder: str | None
    encoder_trained_on: list[str]
    encoder_picked_on: list[str]
    encoder_digest: str | None = None
    ingested: str | None = None
    """`Dataset.created`. Format 1 has neither this nor `encoder_digest`."""


def get_training_data(registered: RegisteredModel) -> VideoTrainingData | None:
    data = registered.manifest.data
    return VideoTrainingData.model_validate(data.model_dump()) if data else None


def get_encoder_info(registered: RegisteredModel) -> EncoderInfo:
    """Return what a dataset records when `registered` is its encoder."""
    data = registered.manifest.data
    warm_start_names = _list_warm_start_videos(registered)
    if not data:
        return EncoderInfo(str(registered), picked_on=warm_start_names)
    source = registered.manifest.source
    if registered.manifest.method and source.is_built_in and source.attribute in LABEL_FREE_TRAINABLES:
        # Labels only selected it, so later models may validate on these videos. Nothing may be tested on them.
        return EncoderInfo(str(registered), picked_on=list(dict.fromkeys([*data.train, *warm_start_names])))
    return EncoderInfo(str(registered), list(data.train), list(dict.fromkeys([*data.val, *warm_start_names])))


def _list_warm_start_videos(registered: RegisteredModel) -> list[str]:
    """Return the names of the train and val videos of the sweeps that guided the model's."""
    warm_start_data = registered.manifest.warm_start_data
    datasets = warm_start_data.open_datasets(f"the warm start of encoder {registered}") if warm_start_data else []
    return [
        entry.name
        for dataset in datasets
        for entry in dataset.entries
        if dataset.manifest.task == registered.manifest.task and entry.split != "test"
    ]


def describe_data(training_data: TrainingData) -> list[str]:
    data = VideoTrainingData.model_validate(training_data.model_dump())
    rate = f"{data.fps:g} frames a second" if data.fps else "an unrecorded rate"
    encoder = f"encoder {data.encoder}" if data.encoder else "no recorded encoder"
    sentences = [
        f"{data.name}, fingerprint {data.fingerprint}: {len(data.train)} train and {len(data.val)} val videos.",
        f"Inputs of shape {' x '.join(map(str, data.input_shape))}, at {rate}, from {encoder}.",
    ]
    if data.classes:
        sentences.append(f"Phases: {', '.join(data.classes)}.")
    return sentences
