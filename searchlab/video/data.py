"""The video data that trainables and models receive. It needs only NumPy."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from searchlab.errors import UserError

if TYPE_CHECKING:
    import torch

    from searchlab.store import Split

InputKind = Literal["features", "pixels"]
UNLABELLED = -1
"""The value of `Video.phases` in a row with no label. The row stays in the input, and counts in no loss or score."""


@dataclass(frozen=True, eq=False)
class Video:
    name: str
    split: "Split"
    frames: np.ndarray
    """Each row's frame index in the source, ascending: int64 [rows]."""
    inputs: np.ndarray
    """Float32 [rows, features], or uint8 [rows, height, width, 3]."""
    phases: np.ndarray | None = None
    """Class indices, or UNLABELLED: int64 [rows]."""
    tools: np.ndarray | None = None
    """One flag per tool: uint8 [rows, tools]."""
    subject: str | None = None
    """The patient or surgeon. Videos with the same subject are always in the same split and the same fold."""

    def __len__(self) -> int:
        return len(self.frames)

    def tensor(self) -> "torch.Tensor":
        """Return `inputs` as a CPU tensor that shares its memory. Do not write to it."""
        import torch

        with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch has no read-only tensors
            return torch.from_numpy(self.inputs)

    def get_columns(self) -> dict[str, np.ndarray]:
        """Features are stored as float32 and integer pixels as uint8. Other inputs keep their dtype."""
        input_dtype: Any = self.inputs.dtype
        if self.inputs.ndim == 2:
            input_dtype = np.float32
        elif self.inputs.ndim == 4 and self.inputs.dtype.kind in "iu":
            input_dtype = np.uint8
        dtypes = {"frames": np.int64, "inputs": input_dtype, "phases": np.int64, "tools": np.uint8}
        return {
            name: self._convert_column(name, dtype) for name, dtype in dtypes.items() if getattr(self, name) is not None
        }

    def _convert_column(self, name: str, dtype: Any) -> np.ndarray:
        values = np.asarray(getattr(self, name))
        converted = np.ascontiguousarray(values, dtype)
        is_rounding = values.dtype.kind == converted.dtype.kind == "f"
        if values.dtype != converted.dtype and not is_rounding and not np.array_equal(values, converted):
            raise UserError(
                f"The {name} of {self.name} are {values.dtype}, with values that {converted.dtype} cannot hold."
            )
        return converted


@dataclass(frozen=True)
class EncoderInfo:
    """The encoder that converted frames to a dataset's inputs."""

    name: str
    """`resnet50`, `pixels`, or a registered model as `NAME/version`."""
    trained_on: Sequence[str] = ()
    """The videos in its training split."""
    picked_on: Sequence[str] = ()
    """The videos whose scores selected its trial and epoch. A refit that needs no labels has trained on them too."""


@dataclass(frozen=True)
class Description:
    """The meaning of a video dataset's rows."""

    task: ClassVar[str] = "video"

    classes: Sequence[str] = ()
    """Phase names in class order; empty without phase labels."""
    tool_names: Sequence[str] = ()
    fps: float | None = None
    """Rows per second, if known."""
    source_fps: float | None = None
    """The frame rate that `Video.frames` refers to, if known."""
    synthetic: bool = False
    encoder: EncoderInfo | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    """Where the data came from. It is not part of the fingerprint."""

    @property
    def encoder_digest(self) -> str | None:
        """Identifies the encoder's weights. None for an encoder without any, or if the dataset did not record it."""
        return self.provenance.get("encoder_digest")

    def get_label_names(self) -> Sequence[Sequence[str]]:
        return self.classes, self.tool_names

    def count_labels(self, video: Video) -> dict[str, Any]:
        phase_counts = []
        if video.phases is not None:
            phases = np.asarray(video.phases)
            phase_counts = np.bincount(phases[phases != UNLABELLED], minlength=len(self.classes)).tolist()
        tool_rows = 0 if video.tools is None else int(video.tools.any(axis=1).sum())
        return {"phase_counts": phase_counts, "tool_rows": tool_rows}


@dataclass(frozen=True)
class TrialData:
    """A trial's `context.data`. It has no reference to the test split."""

    name: str
    fingerprint: str
    description: Description
    input_shape: tuple[int, ...]
    train: Sequence[Video]
    val: Sequence[Video]

    @property
    def kind(self) -> InputKind:
        return get_input_kind(self.input_shape)

    @property
    def classes(self) -> Sequence[str]:
        return self.description.classes


def get_input_kind(input_shape: Sequence[int]) -> InputKind:
    return "features" if len(input_shape) == 1 else "pixels"
