"""The settings that are sent once to every worker of a sweep."""

from dataclasses import dataclass, field, replace

from searchlab.execution.cross_validation import DataScheme
from searchlab.execution.dataset_location import DatasetLocation
from searchlab.provenance.input_tracker import InputConfig
from searchlab.provenance.resource_files import ResourceFiles
from searchlab.provenance.source import Source
from searchlab.study.storage import Storage


@dataclass(frozen=True)
class WorkerConfig:
    source: Source
    data: DatasetLocation | None
    storage: Storage
    objectives: tuple[str, ...]
    score_sign: int
    """The first objective, multiplied by this, is a score for which higher is better."""
    epochs: int | None
    assessment_settings: dict[str, object]
    thread_count: int
    gpu_fraction: float
    resource_files: ResourceFiles | None = None
    """None unless the sweep runs on a cluster."""
    inputs: InputConfig = field(default_factory=InputConfig)
    scheme: DataScheme = field(default_factory=DataScheme)

    def install_on_node(self) -> "WorkerConfig":
        """Install the resource files on this node, and return a config whose `source` refers to them."""
        return replace(self, source=self.resource_files.install_on_node(self.source)) if self.resource_files else self
