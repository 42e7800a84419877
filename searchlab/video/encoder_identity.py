"""Which encoder made a dataset's inputs. `NAME/version` is ambiguous, because MLflow reuses version numbers."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from searchlab.errors import UserError
from searchlab.registry.client import RegisteredModel, fetch_model
from searchlab.registry.package import compute_model_digest
from searchlab.video.dataset import VideoDataset
from searchlab.video.ingest.encoders import is_registered_name
from searchlab.video.training_data import get_training_data

CLOCK_TOLERANCE_SECONDS = 60
"""Between the machine that ingested a dataset and the registry's."""


@dataclass(frozen=True)
class EncoderIdentity:
    name: str
    digest: str | None
    latest_creation_time: float
    """The encoder existed by this Unix time. It identifies the encoder if no digest was recorded."""
    revision: str | None = None
    """The commit hash of a Hugging Face model."""

    @property
    def reference(self) -> str:
        """The value of `--encoder` that selects it."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def __str__(self) -> str:
        return f"{self.name} (digest {self.digest})" if self.digest else self.name

    @classmethod
    def from_dataset(cls, dataset: VideoDataset) -> "EncoderIdentity | None":
        description = dataset.description
        if not description.encoder:
            return None
        return cls(description.encoder.name, description.encoder_digest, _parse_ingest_time(dataset.created))

    @classmethod
    def from_model(cls, registered: RegisteredModel) -> "EncoderIdentity | None":
        """Return the encoder of the dataset that `registered` was trained on."""
        data = get_training_data(registered)
        if not data or not data.encoder:
            return None
        ingest_time = _parse_ingest_time(data.ingested) if data.ingested else registered.created
        revision = (data.model_extra or {}).get("encoder_revision")
        return cls(data.encoder, data.encoder_digest, min(ingest_time, registered.created), revision)

    def matches_model(self, model: RegisteredModel) -> bool:
        if self.digest:
            return self.digest == compute_model_digest(model.path)
        return model.created <= self.latest_creation_time

    def find_model(self) -> RegisteredModel | None:
        """Return the registered model that is this encoder, if it still exists."""
        if is_registered_name(self.name):
            with suppress(UserError):
                model = fetch_model(self.name)
                return model if self.matches_model(model) else None
        return None

    def matches_identity(self, other: "EncoderIdentity") -> bool:
        if self.digest and other.digest:
            return self.digest == other.digest
        if self.name != other.name:
            return False
        if is_registered_name(self.name):
            with suppress(UserError):  # the version has been deleted, and nothing has reused its number
                model = fetch_model(self.name)
                return self.matches_model(model) == other.matches_model(model)
        return True


def _parse_ingest_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp() + CLOCK_TOLERANCE_SECONDS
