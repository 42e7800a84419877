"""The interface between searchlab and a model."""

from searchlab.trainable.protocol import (
    Context,
    Model,
    SupportsAssessment,
    SupportsCheckpoint,
    SupportsDataCheck,
    SupportsExport,
    SupportsGpuShare,
    Trainable,
)

__all__ = [
    "Context",
    "Model",
    "SupportsAssessment",
    "SupportsCheckpoint",
    "SupportsDataCheck",
    "SupportsExport",
    "SupportsGpuShare",
    "Trainable",
]
