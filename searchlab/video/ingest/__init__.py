"""Convert videos, frames or features, and their labels, to a dataset in the store."""

from searchlab.video.ingest.build import ProgressReporter, build_dataset
from searchlab.video.ingest.dataset_plan import IngestOptions, plan_dataset, plan_files
from searchlab.video.ingest.encoders import (
    Encoder,
    create_encoder,
    create_model_encoder,
    create_pixel_encoder,
    create_resnet50_encoder,
)
from searchlab.video.ingest.labels.annotations import LabelOptions
from searchlab.video.ingest.sources import read_rows

__all__ = [
    "Encoder",
    "IngestOptions",
    "LabelOptions",
    "ProgressReporter",
    "build_dataset",
    "create_encoder",
    "create_model_encoder",
    "create_pixel_encoder",
    "create_resnet50_encoder",
    "plan_dataset",
    "plan_files",
    "read_rows",
]
