"""What searchlab requires of a video model, and its optional capabilities. A `Model` inherits from nothing here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from searchlab.errors import UserError
from searchlab.video.data import Video


class Model(Protocol):
    """A trained model, as the registry serves it. `ModelSpec` lists the optional methods.

    A static `create_ensemble(members)` replaces the mean of a trial's fold models.
    """

    task: Literal["phase", "tool"]
    classes: Sequence[str]
    """The phases, or `("Tool",)`."""
    input_shape: tuple[int, ...]
    """Of one frame: (features,) as float32, or (height, width, 3) as uint8."""
    online: bool
    """Whether the output for a frame is independent of later frames. If it is missing, `promote` tests that."""

    def __init__(self, directory: Path, device: str = "cpu") -> None: ...

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return probabilities, [frames, classes], for the rows of one video in order."""


class Stream(Protocol):
    def push(self, frame: np.ndarray) -> np.ndarray:
        """Return the probabilities, [classes], for the next frame."""


@dataclass(frozen=True)
class ModelSpec:
    """The members that a Model has, detected once. A missing member is None."""

    task: str | None
    input_shape: tuple[int, ...] | None
    online: bool | None
    has_classes: bool
    missing_members: Sequence[str]
    """Those that predicting frames requires."""
    score: Callable[[Sequence[Video]], dict[str, float]] | None
    """Computes on any labelled videos, as `NAME`, what `step` reports as `val/NAME`."""
    stream: Callable[[], Stream] | None
    """Starts one video, for an online model."""
    encode: Callable[[np.ndarray], np.ndarray] | None
    """Converts pixels to float32 features, [frames, width], for `ingest --encoder`."""

    @classmethod
    def from_model(cls, model: Model) -> "ModelSpec":
        missing = [name for name in ("task", "classes", "input_shape", "predict") if not hasattr(model, name)]
        return cls(
            task=getattr(model, "task", None),
            input_shape=None if "input_shape" in missing else tuple(model.input_shape),
            online=bool(model.online) if hasattr(model, "online") else None,
            has_classes="classes" not in missing,
            missing_members=missing,
            score=getattr(model, "score", None),
            stream=getattr(model, "stream", None),
            encode=getattr(model, "encode", None),
        )

    def check_can_predict(self, model_name: str, *, stream: bool, is_causal: bool) -> None:
        """`is_causal` is whether the model passed the causality test when it was promoted."""
        if self.missing_members:
            raise UserError(
                f"The Model of {model_name} has no `{self.missing_members[0]}`, which predicting frames requires. "
                "Load it with `searchlab.load_registered` and call it directly."
            )
        if stream and not (self.online or is_causal):
            raise UserError(
                f"Model {model_name} is offline: it has not passed the causality test, so it cannot stream. "
                "Predict whole videos."
            )
        if stream and self.stream is None:
            raise UserError(f"The Model of {model_name} has no `stream` method. Predict whole videos.")

    def start_stream(self) -> Stream:
        assert self.stream is not None
        return self.stream()


def validate_inputs(inputs: Any, input_shape: Sequence[int]) -> np.ndarray:
    """Return one video's frames with the dtype that a Model takes. Raise ValueError if they are not valid."""
    rows = np.asarray(inputs)
    if rows.shape[1:] != tuple(input_shape) or rows.dtype.kind not in "fiub":
        expected = ", ".join(map(str, input_shape))
        raise ValueError(
            f"This model takes numbers of shape [frames, {expected}], got {rows.dtype} {list(rows.shape)}."
        )
    if len(input_shape) == 3:
        if rows.dtype != np.uint8 and not ((rows >= 0) & (rows <= 255) & (rows % 1 == 0)).all():
            raise ValueError("This model takes RGB pixels as integers from 0 to 255. Do not scale them.")
        return rows.astype(np.uint8, copy=False)
    rows = rows.astype(np.float32, copy=False)
    if not np.isfinite(rows).all():
        raise ValueError("The features contain NaN or infinity. Fix or remove those frames.")
    return rows
