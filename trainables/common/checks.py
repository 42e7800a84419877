"""Validation of config fields, datasets and prediction inputs."""

from collections.abc import Sequence

import numpy as np

from searchlab.errors import UserError
from searchlab.video.data import InputKind, TrialData


def check_field(config: object, name: str, is_valid: bool, requirement: str) -> None:
    """Raise ValueError unless `is_valid`. The message names the field as a space does: `lambda_` is `lambda`."""
    if not is_valid:
        raise ValueError(f"{name.removesuffix('_')} must be {requirement}, got {getattr(config, name)}")


def check_minimums(config: object, **minimums: float) -> None:
    for name, minimum in minimums.items():
        check_field(config, name, getattr(config, name) >= minimum, f"at least {minimum}")


def require_dataset(data: TrialData | None, trainable_name: str, kind: InputKind, hint: str) -> TrialData:
    """Return `data` if it holds inputs of `kind`. Otherwise raise UserError, with `hint` on creating such a dataset."""
    if data is None:
        raise UserError(f"{trainable_name} needs a dataset of {kind}: set `data:` in the space, or pass --data. {hint}")
    if data.kind != kind:
        raise UserError(f"{trainable_name} trains on {kind}, but dataset {data.name!r} holds {data.kind}. {hint}")
    return data


def check_frame_counts(data: TrialData, trainable_name: str, **minimum_by_split: int) -> None:
    for split, minimum in minimum_by_split.items():
        frame_count = sum(map(len, getattr(data, split)))
        if frame_count < minimum:
            raise UserError(
                f"The {split} split of {data.name!r} has too few frames: {frame_count}, and {trainable_name} needs "
                f"at least {minimum}. Ingest it again with more videos, a higher --fps or another --split."
            )


def check_frames(inputs: np.ndarray, input_shape: Sequence[int], *, allow_empty: bool) -> None:
    if inputs.shape[1:] != input_shape or inputs.dtype != np.uint8:
        raise UserError(
            f"This model takes uint8 frames of shape {input_shape}, got {inputs.dtype} of shape {inputs.shape[1:]}."
        )
    if not allow_empty and not len(inputs):
        raise UserError("This model takes at least 1 frame, got 0.")
