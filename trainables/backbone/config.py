"""The backbone's hyperparameters."""

from dataclasses import dataclass

from searchlab.video.hub import is_hub_name

from ..common.checks import check_field, check_minimums

RESNET_FEATURE_COUNTS = {"resnet50": 2048, "resnet18": 512}


@dataclass(frozen=True)
class Config:
    architecture: str = "resnet50"
    """One of torchvision's two ResNets, or the Hugging Face name of a timm or DINOv2 model."""
    pretrained: bool = True
    lr: float = 3e-3
    """High because the ImageNet weights are large, about 0.2, and under batch norm only the relative update matters."""
    weight_decay: float = 0.01
    batch_size: int = 64
    epoch_frames: int = 20_000
    """The maximum number of frames sampled per epoch. Adjacent frames are nearly identical, so a sample suffices."""
    crop: float = 0.6
    """The minimum fraction of a frame's area that a random crop keeps."""
    rotation: float = 10.0
    """The maximum rotation in either direction, in degrees."""
    flip: bool = True
    colour: float = 0.2
    """The maximum relative change of brightness, contrast and saturation."""

    def __post_init__(self) -> None:
        is_known = self.architecture in RESNET_FEATURE_COUNTS or is_hub_name(self.architecture)
        check_field(self, "architecture", is_known, "resnet50, resnet18, or a name such as facebook/dinov2-small")
        check_field(self, "lr", self.lr > 0, "above 0")
        check_field(self, "batch_size", self.batch_size >= 2, "at least 2, for batch norm")
        check_minimums(self, weight_decay=0, epoch_frames=2)
        check_field(self, "crop", 0 < self.crop <= 1, "above 0 and at most 1")
        check_field(self, "rotation", 0 <= self.rotation <= 180, "from 0 to 180")
        check_field(self, "colour", 0 <= self.colour <= 1, "from 0 to 1")
