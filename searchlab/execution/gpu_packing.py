"""`gpu: auto`: trials get a whole GPU until one has reported its peak memory, and then several share each GPU."""

import gc
import math
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from searchlab.execution.resources import NodeResources, TrialResources
from searchlab.study.messages import StepResult

if TYPE_CHECKING:
    from searchlab.space.plan import Plan
    from searchlab.study.sweep import Sweep

MAX_TRIALS_PER_GPU = 8
MEMORY_SAFETY_FACTOR = 1.25
"""Later epochs and other configurations may need more memory than has been measured."""
CUDA_CONTEXT_BYTES = 2**30
"""What CUDA and its libraries allocate for a process, which torch does not count."""


class GpuPacker:
    """After the first measurement the GPU fraction only grows: it follows the peak usage, and doubles on an OOM."""

    def __init__(self, resources: TrialResources, max_trials_per_gpu: int = 1) -> None:
        """If `max_trials_per_gpu` is 1, `resources` never changes."""
        self.resources = resources
        self._max_trials_per_gpu = max_trials_per_gpu
        self._peak_usage = 0.0

    def record_usage(self, gpu_fraction: float, result: StepResult) -> None:
        """Update `resources` from the `result` of a task that was allocated `gpu_fraction` of a GPU."""
        if self._max_trials_per_gpu == 1:
            return
        if result.failure and result.failure.kind == "memory":
            self._max_trials_per_gpu = max(1, min(self._max_trials_per_gpu, round(1 / gpu_fraction) // 2))
        self._peak_usage = max(self._peak_usage, result.gpu_share)
        if self._peak_usage:
            trials_in_memory = max(1, int(1 / (MEMORY_SAFETY_FACTOR * self._peak_usage)))
            self.resources = replace(self.resources, gpu=1 / min(self._max_trials_per_gpu, trials_in_memory))


def create_gpu_packer(plan: "Plan", sweep: "Sweep", resources: TrialResources, nodes: list[NodeResources]) -> GpuPacker:
    if plan.space.resources.gpu != "auto" or not resources.gpu:
        return GpuPacker(resources)
    remaining_trials = (plan.trials or math.inf) - sum(trial.state != "running" for trial in sweep.trials)
    return GpuPacker(resources, compute_max_trials_per_gpu(resources, nodes, remaining_trials))


def compute_max_trials_per_gpu(resources: TrialResources, nodes: list[NodeResources], trial_count: float) -> int:
    """Ray fills one GPU before the next, so packing more than the CPUs or `trial_count` allow would idle some GPUs."""
    nodes = [node for node in nodes if resources.count_slots(node)]
    cpu_limit = min(replace(resources, gpu=0).count_slots(node) / node["GPU"] for node in nodes)
    trial_limit = trial_count / sum(node["GPU"] for node in nodes)
    return max(1, int(min(MAX_TRIALS_PER_GPU, cpu_limit, trial_limit)))


def measure_gpu_usage() -> float:
    """Return torch's peak memory since `release_gpu_memory` as a fraction of the GPU's, or 0 if it used none."""
    cuda = _get_initialized_cuda()
    peak_bytes = cuda.max_memory_reserved() if cuda else 0
    if not peak_bytes:
        return 0.0
    return float((peak_bytes + CUDA_CONTEXT_BYTES) / cuda.get_device_properties().total_memory)


def release_gpu_memory() -> None:
    """Free what the previous trial left in torch's cache, where the GPU's other trials cannot use it."""
    cuda = _get_initialized_cuda()
    if cuda:
        gc.collect()
        cuda.empty_cache()
        cuda.reset_peak_memory_stats()


def _get_initialized_cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None
