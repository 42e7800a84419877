"""CUDA graphs, emulated on the CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from searchlab.trainables.common import graphs
from searchlab.trainables.sahc import graph_cache


class RecordedGraph(TorchDispatchMode):
    """A replay runs the recorded operators on the same memory, with the same scalars."""

    def __init__(self, step):
        super().__init__()
        self.calls = []
        with self:
            step()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op.overloadpacket.__name__ not in {"_local_scalar_dense", "nonzero", "equal", "lift_fresh"}, op
        result = op(*args, **(kwargs or {}))
        if op.namespace != "profiler":
            self.calls.append((op, args, kwargs or {}, result))
        return result

    @torch.inference_mode()
    def __call__(self):
        for op, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def use_graphs(monkeypatch, capture=lambda step: step):
    """Take the GPU code path, as a new worker would. Return the list of the steps that are captured from now on."""
    steps = []

    def capture_step(stream, step):
        steps.append(step)
        return capture(step)

    monkeypatch.setattr(graphs, "ENABLED_ON_CPU", True)
    monkeypatch.setattr(graphs.GraphStream, "capture_step", capture_step)
    monkeypatch.setattr(graph_cache, "_models", {})
    return steps
