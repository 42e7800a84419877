"""The video implementation of `searchlab.Predictor`: one frame at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageOps

from searchlab.errors import UserError
from searchlab.registry.client import RegisteredModel
from searchlab.video.model import Model, ModelSpec, validate_inputs
from searchlab.video.prediction_inputs import find_encoder
from searchlab.video.training_data import get_training_data


@dataclass(frozen=True)
class FramePrediction:
    probabilities: dict[str, float]
    """By class. A tool model has the one class `Tool`."""
    phase: str | None
    """The most probable class; None for a tool model."""


class FramePredictor:
    def __init__(self, registered: RegisteredModel, model: Model, device: str) -> None:
        self._spec = ModelSpec.from_model(model)
        self._spec.check_can_predict(str(registered), stream=True, is_causal=registered.manifest.causal)
        self._registered = registered
        self._input_shape = tuple(model.input_shape)
        self._device = device
        self.classes = model.classes
        data = get_training_data(registered)
        self.fps = data.fps if data else None
        self.reset()

    def reset(self) -> None:
        self._stream = self._spec.start_stream()

    def push(self, frame: np.ndarray | Image.Image) -> FramePrediction:
        """Predict an RGB image of any size, or a feature vector. An invalid frame leaves the state unchanged."""
        if isinstance(frame, Image.Image):
            frame = np.asarray(ImageOps.exif_transpose(frame).convert("RGB"))
        rows = np.asarray(frame)[None]
        try:
            if rows.ndim == 4:
                pixels = validate_inputs(rows, (*rows.shape[1:3], 3))[0]
                rows = self._encode_image(Image.fromarray(pixels))
            row = validate_inputs(rows, self._input_shape)[0]
        except ValueError as error:
            raise UserError(str(error)) from None
        probabilities = self._stream.push(row)
        phase = self.classes[int(probabilities.argmax())] if self._spec.task == "phase" else None
        return FramePrediction(dict(zip(self.classes, probabilities.tolist(), strict=True)), phase)

    @cached_property
    def _encode_image(self) -> Callable[[Image.Image], np.ndarray]:
        """The encoder is loaded for the first image, because feature vectors need none."""
        encoder = find_encoder(self._registered, self._input_shape)
        encode = encoder.load(self._device)
        return lambda image: encode(np.array([encoder.resize_image(image)]))
