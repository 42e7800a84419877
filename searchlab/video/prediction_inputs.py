"""Read a user's video, frames or features as the rows that a registered model was trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from searchlab.errors import UserError
from searchlab.registry.client import RegisteredModel, fetch_model
from searchlab.registry.package import load_model
from searchlab.tasks import Batches
from searchlab.video.data import EncoderInfo
from searchlab.video.encoder_identity import EncoderIdentity
from searchlab.video.ingest import Encoder, create_encoder, create_model_encoder, read_rows
from searchlab.video.ingest.encoders import is_registered_name
from searchlab.video.ingest.features import FeatureFile
from searchlab.video.ingest.images import FrameDirectory
from searchlab.video.ingest.names import FEATURE_SUFFIXES
from searchlab.video.ingest.timeline import RATE_TOLERANCE, estimate_spacing
from searchlab.video.model import Model, ModelSpec
from searchlab.video.training_data import get_training_data

BATCH_ROWS = 32


@dataclass(frozen=True)
class RateOptions:
    """The `ingest` options of the same names. An unset rate defaults to that of the model's dataset."""

    fps: float | None = None
    source_fps: float | None = None
    consecutive: bool = False


def find_encoder(registered: RegisteredModel, input_shape: tuple[int, ...]) -> Encoder:
    """Return the encoder that converted frames to the rows that the model was trained on."""
    if len(input_shape) == 3:
        return Encoder(EncoderInfo("pixels"), (input_shape[0], input_shape[1]))
    expected = EncoderIdentity.from_model(registered)
    if not expected:
        raise UserError(
            f"Model {registered} was trained on precomputed features, so it has no encoder for frames. "
            f"Pass {input_shape[0]} features per frame, computed the same way (.npy, .npz or Parquet)."
        )
    try:
        return _load_encoder(expected)
    except UserError as error:
        raise UserError(f"Model {registered} needs its encoder, {expected}, for frames. {error}") from None


def _load_encoder(expected: EncoderIdentity) -> Encoder:
    if not is_registered_name(expected.name):
        encoder = create_encoder(expected.reference)
        if expected.digest not in (None, encoder.digest):
            raise UserError(f"{encoder.weights} has digest {encoder.digest}. Restore the original weights.")
        return encoder
    model = fetch_model(expected.name)
    if not expected.matches_model(model):
        raise UserError(
            f"{model} is now another model: the encoder was deleted, and MLflow reused its version number. "
            "Ingest the data with an encoder that exists, and run the sweep again."
        )
    return create_model_encoder(EncoderInfo(expected.name), model.path, load_model)


def read_inputs(
    registered: RegisteredModel,
    model: Model,
    path: Path,
    options: RateOptions,
    note: Callable[[str], None],
    *,
    stream: bool,
) -> Batches:
    """Return batches of frame indices and input rows."""
    ModelSpec.from_model(model).check_can_predict(str(registered), stream=stream, is_causal=registered.manifest.causal)
    input_shape = tuple(model.input_shape)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    is_feature_file = path.is_file() and path.suffix.lower() in FEATURE_SUFFIXES
    if is_feature_file and len(input_shape) != 1:
        raise UserError(f"Model {registered} takes pixels, not features. Pass a video or a directory of frames.")
    if options.consecutive and not path.is_dir():
        raise UserError("--consecutive describes the names of images, so it needs a directory of frames.")
    encoder = None if is_feature_file else find_encoder(registered, input_shape)
    rates = _resolve_rates(path, registered, options, note, is_feature_file=is_feature_file)
    data = get_training_data(registered)
    if data and data.fps and options.fps and abs(options.fps / data.fps - 1) > RATE_TOLERANCE:
        note(f"{registered} was trained at {data.fps:g} frames a second, and may be less accurate at {options.fps:g}.")
    device = registered.select_device() if encoder else "cpu"
    batch_rows = 1 if stream else BATCH_ROWS
    return read_rows(path, encoder, **vars(rates), width=input_shape[0], batch_size=batch_rows, device=device)


def _resolve_rates(
    path: Path, registered: RegisteredModel, options: RateOptions, note: Callable[[str], None], *, is_feature_file: bool
) -> RateOptions:
    data = get_training_data(registered)
    fps = options.fps or (data.fps if data else None)
    if not is_feature_file and not path.is_dir():
        if not fps:
            raise UserError(
                f"The dataset of model {registered} does not record its frame rate, so {path} cannot be sampled to "
                "match. Pass that rate as --fps."
            )
        return RateOptions(fps, options.source_fps)
    source_fps = options.source_fps or (data.source_fps if data else None)
    frames = FeatureFile(path).frames if is_feature_file else FrameDirectory(path, None, None).timeline.frames
    if frames is None or options.consecutive:
        if source_fps:
            return RateOptions(fps, source_fps, options.consecutive)
        # With no known rate, number the rows as the dataset did, so that they align with the same labels.
        return RateOptions(1, data.frame_step if data else 1.0, options.consecutive)
    frame_step = estimate_spacing(np.sort(frames)) if len(frames) > 1 else None
    if not source_fps:
        if data and frame_step is not None and abs(frame_step / data.frame_step - 1) > RATE_TOLERANCE:
            note(
                f"Frame indices increase by {frame_step:g} here, and by {data.frame_step:g} in the training data. "
                "Check that the frame rate is the same."
            )
        return RateOptions(options.fps)
    if frame_step == 1 and fps and fps < source_fps * (1 - RATE_TOLERANCE) and not options.source_fps:
        if data and data.consecutive and not is_feature_file:
            return RateOptions(fps, source_fps, consecutive=True)
        subsampled_option = f"--source-fps {fps:g}" if is_feature_file else "--consecutive"
        raise UserError(
            f"The frame indices in {path} increase by one, and model {registered} takes {fps:g} frames a second. "
            f"If they are every frame of a video, pass its rate: --source-fps {source_fps:g}. "
            f"If they are {fps:g} a second, add {subsampled_option}."
        )
    return RateOptions(fps, source_fps)
