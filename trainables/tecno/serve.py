"""A trained TeCNO, for whole videos and for one frame at a time."""

import numpy as np

from ..sahc.serve import Metadata, PhaseModel
from ..sahc.stream import DilatedLayersState, PhaseStream, compute_softmax
from .config import Config
from .model import Network


class Stream(PhaseStream):
    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.stages = [DilatedLayersState(layers) for layers in network.stage_layers]

    def _compute_logits(self, projected: np.ndarray) -> np.ndarray:
        logits = self._apply_linear("heads.0", self.stages[0].process_step(projected))
        for stage, layers in enumerate(self.stages[1:], start=1):
            hidden = self._apply_linear(f"stage_projections.{stage - 1}", compute_softmax(logits))
            logits = self._apply_linear(f"heads.{stage}", layers.process_step(hidden))
        return logits


class Model(PhaseModel):
    METADATA_FILE = "tecno.json"
    network: Network

    @staticmethod
    def create_network(metadata: Metadata) -> Network:
        return Network(Config(**metadata["config"]), metadata["features"], len(metadata["classes"]))

    def _start_network_stream(self) -> Stream:
        return Stream(self.network)
