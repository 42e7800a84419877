"""The CPUs and GPUs that each trial gets."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from searchlab.cpus import count_cpus
from searchlab.formatting import format_count

if TYPE_CHECKING:
    from searchlab.space.plan import Plan

NodeResources = dict[str, float]
"""A node's "CPU" and "GPU" counts. A missing key means 0."""

ROUNDING_TOLERANCE = 1e-6

logger = logging.getLogger("searchlab")


@dataclass(frozen=True)
class TrialResources:
    cpu: float
    gpu: float

    def __str__(self) -> str:
        return f"{format_count(self.cpu, 'CPU')} and {format_count(self.gpu, 'GPU')}"

    @property
    def thread_count(self) -> int:
        return max(1, int(self.cpu))

    def count_slots(self, node: NodeResources) -> int:
        """Return how many trials fit on `node` concurrently. A fractional GPU cannot span two devices."""
        cpu_slots = math.floor(node.get("CPU", 0) / self.cpu + ROUNDING_TOLERANCE)
        if not self.gpu:
            return cpu_slots
        gpu_count = int(node.get("GPU", 0))
        if self.gpu < 1:
            return min(cpu_slots, gpu_count * math.floor(1 / self.gpu + ROUNDING_TOLERANCE))
        return min(cpu_slots, int(gpu_count // self.gpu))


def check_local_resources(plan: "Plan") -> None:
    """Raise UserError if one trial does not fit on this machine. Does not start Ray."""
    gpu_count = 0 if plan.space.resources.gpu in ("auto", 0) else count_local_gpus()
    _fit_resources(plan, [{"CPU": count_cpus(), "GPU": gpu_count}], "this machine")


def request_first_node(plan: "Plan", request_node: Callable[[TrialResources], bool]) -> None:
    """Let a cluster grow until one trial fits, if it can. For `gpu: auto`, try a node with a GPU first."""
    requested = plan.space.resources
    for gpu_count in (1, 0) if requested.gpu == "auto" else (requested.gpu,):
        if request_node(TrialResources(requested.cpu, gpu_count)):
            return


def resolve_trial_resources(plan: "Plan", nodes: list[NodeResources], *, is_local: bool) -> TrialResources:
    """Return `space.resources` with `gpu: auto` resolved. Raise UserError if a trial fits on none of `nodes`."""
    if not is_local:
        return _fit_resources(plan, nodes, "the cluster's largest node")
    if nodes[0].get("GPU") and not count_local_gpus():  # Ray detects a GPU that this build of torch cannot use.
        nodes = [nodes[0] | {"GPU": 0}]
        if plan.space.resources.gpu == "auto":
            logger.warning("Trials run on the CPU, because torch cannot use this machine's GPU: `searchlab doctor`.")
    return _fit_resources(plan, nodes, "this machine")


def count_local_gpus() -> int:
    import torch

    # `device_count` asks NVML, which also counts GPUs whose driver is too old for this build of torch.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _fit_resources(plan: "Plan", nodes: list[NodeResources], location: str) -> TrialResources:
    requested = plan.space.resources
    max_cpus = max(node.get("CPU", 0) for node in nodes)
    max_gpus = max(node.get("GPU", 0) for node in nodes)
    resources = TrialResources(requested.cpu, min(max_gpus, 1) if requested.gpu == "auto" else requested.gpu)
    if resources.gpu > max_gpus:
        raise plan.document.make_error(
            ["resources", "gpu"],
            f"each trial asks for {resources.gpu:g} GPU, but {location} has {max_gpus:g} that torch can use. "
            "Write `gpu: auto` to use GPUs where there are some, or give --address a cluster that has enough.",
        )
    if not any(map(resources.count_slots, nodes)):
        gpu_note = " (or too few on the nodes with GPUs)" if resources.gpu else ""
        hint = "Ask for fewer." if max_cpus else "Add a node that has them."
        raise plan.document.make_error(
            ["resources", "cpu"],
            f"each trial asks for {resources.cpu:g} CPUs, but {location} has {max_cpus:g}{gpu_note}. {hint}",
        )
    return resources
