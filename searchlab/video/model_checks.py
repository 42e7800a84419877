"""The checks of a video model before it is registered: causality, prediction and streaming."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from searchlab.errors import UserError
from searchlab.registry.checks import Check, ModelReport, Signature
from searchlab.video.data import Video
from searchlab.video.model import Model, ModelSpec, Stream

OUTPUT_TOLERANCE = 1e-4
FEATURE_SAMPLE_ROWS = 1500
PIXEL_SAMPLE_ROWS = 16
STREAM_SAMPLE_ROWS = 400

Outputs = dict[str, tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]]
"""By name: a Model's method, and its output for the whole sample."""


def check_model(model: Model, videos: Sequence[Video]) -> ModelReport:
    spec = ModelSpec.from_model(model)
    rows = _sample_rows(spec.input_shape, videos)
    outputs: Outputs = {}
    prediction_error = None
    if rows is not None and spec.input_shape is None:
        with suppress(Exception):  # without `input_shape`, the Model may take other inputs than a video's rows
            outputs["predict"] = (model.predict, np.asarray(model.predict(rows), float))
    elif rows is not None:
        try:
            outputs["predict"] = (model.predict, np.asarray(model.predict(rows)))
        except UserError as error:  # raised by a model that can only encode
            prediction_error = str(error)
        if spec.encode is not None:
            outputs["encode"] = (spec.encode, np.asarray(spec.encode(rows)))
    causality, is_causal = _check_causality(spec, rows, outputs)
    checks = [causality]
    if prediction_error:
        checks.append(Check("prediction", "not made" if outputs else "failed", prediction_error))
    elif rows is not None and spec.input_shape and (spec.online or is_causal) and spec.stream is not None:
        checks.append(_check_stream(model, spec.start_stream(), rows[:STREAM_SAMPLE_ROWS]))
    return ModelReport(
        checks=checks,
        score=spec.score,
        signature=_build_signature(model, spec),
        is_offline=is_causal is False,
        is_causal=is_causal is True,
    )


def _build_signature(model: Model, spec: ModelSpec) -> Signature:
    """Describe the requests and responses of `serving.serve_request`."""
    outputs = {"Phase": "string"} if spec.task == "phase" else {}
    return Signature(
        inputs=dict.fromkeys(getattr(model, "input_columns", ()), "any"),
        outputs=outputs | dict.fromkeys(map(str, model.classes), "double") if spec.has_classes else {},
        flags=[] if spec.encode is None else ["encode"],
    )


def _check_causality(spec: ModelSpec, rows: np.ndarray | None, outputs: Outputs) -> tuple[Check, bool | None]:
    """Also return whether the model is causal, or None if that cannot be tested."""
    if spec.online is False:
        return Check("causality", "not made", "the model declares that it is offline."), False
    if (
        rows is None
        or len(rows) < 2
        or not outputs
        or not all(_is_per_frame(output, rows) for _, output in outputs.values())
    ):
        reason = "the model gives no numbers for each frame of a video, or no video has two frames."
        return Check("causality", "not made", reason), None
    cuts = sorted({1, len(rows) - 1, *np.random.default_rng(0).integers(1, len(rows), 3).tolist()})
    violation = _find_causality_violation(rows, outputs, cuts)
    if not violation:
        detail = (
            f"removing or changing later frames changed no earlier output, at {len(cuts)} cuts in {len(rows)} frames."
        )
        return Check("causality", "passed", detail), True
    if spec.online:
        detail = f"the model claims to be online, but {violation}. Make it causal, or set its `online` to False."
        return Check("causality", "failed", detail), False
    return Check("causality", "not made", f"the model is registered as offline, because {violation}."), False


def _find_causality_violation(rows: np.ndarray, outputs: Outputs, cuts: Sequence[int]) -> str | None:
    """Describe the first case in which removing or changing later frames changes an earlier output."""
    for method_name, (method, expected) in outputs.items():
        tolerance = OUTPUT_TOLERANCE * max(1, np.abs(expected).max())
        for cut in cuts:
            altered_tail = 255 - rows[cut:] if rows.dtype == np.uint8 else 1 - 2 * rows[cut:][::-1]
            variants = {"removing": rows[:cut], "changing": np.concatenate([rows[:cut], altered_tail])}
            for operation, variant in variants.items():
                cause = f"{operation} the frames from {cut} on"
                try:
                    difference = np.abs(np.asarray(method(variant), float)[:cut] - expected[:cut]).max()
                except Exception as error:
                    return f"{cause} made `{method_name}` fail with {error!r}"
                if not difference <= tolerance:  # NaN fails too
                    return f"{cause} changed an earlier output of `{method_name}` by {difference:.2g}"
    return None


def _is_per_frame(output: np.ndarray, rows: np.ndarray) -> bool:
    return output.dtype.kind in "fiub" and output.shape[:1] == rows.shape[:1]


def _check_stream(model: Model, stream: Stream, rows: np.ndarray) -> Check:
    streamed = np.array([stream.push(row) for row in rows])
    difference = np.abs(streamed - model.predict(rows)).max()
    detail = f"{len(rows)} frames, pushed one at a time, differ from the whole video's by at most {difference:.2g}."
    return Check("streaming", "passed" if difference <= OUTPUT_TOLERANCE else "failed", detail)


def _sample_rows(input_shape: tuple[int, ...] | None, videos: Sequence[Video]) -> np.ndarray | None:
    """Return the start of the longest video, or random rows if there are no videos."""
    input_shape = videos[0].inputs.shape[1:] if videos else input_shape
    if input_shape is None:
        return None
    takes_pixels = len(input_shape) == 3
    row_count = PIXEL_SAMPLE_ROWS if takes_pixels else FEATURE_SAMPLE_ROWS
    if videos:
        return np.array(max(videos, key=len).inputs[:row_count])
    rng = np.random.default_rng(0)
    shape = (row_count, *input_shape)
    return rng.integers(0, 256, shape, np.uint8) if takes_pixels else rng.standard_normal(shape, np.float32)
