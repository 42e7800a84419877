"""CUDA graphs, each verified once against eager execution, with a fallback to it."""

import gc
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from .adam import Adam
from .training import enable_tf32, use_torch_seed

RELATIVE_TOLERANCE = 1e-3
"""Relative to the change that the eager step makes to each tensor. The same kernels should give the same bits."""
NOISE_FACTOR = 4
"""A replay may also differ by this multiple of the difference between two eager steps, since some kernels race."""
ENABLED_ON_CPU = False
"""Tests and benchmarks set it to take the GPU code path on the CPU, where a replay is the step itself."""

Step = Callable[[], object]
Optimizer = Adam | torch.optim.Optimizer


def is_enabled(device: torch.device | str) -> bool:
    return ENABLED_ON_CPU or torch.device(device).type != "cpu"


class GraphStream:
    """A CUDA stream, and a memory pool for graphs that never replay concurrently."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._lock = threading.RLock()
        self._pool_owner: torch.cuda.CUDAGraph | None = None
        """The pool's first graph. torch cannot reuse a pool whose graphs have all been deleted."""

    @contextmanager
    def use_stream(self) -> Iterator[None]:
        """Queue the block's work on this stream, after all that the current stream has queued."""
        with self._lock, ExitStack() as stack:
            if self._stream is not None:
                self._stream.wait_stream(torch.cuda.current_stream(self.device))
                stack.enter_context(torch.cuda.stream(self._stream))
            yield

    def synchronize(self) -> None:
        if self._stream is not None:
            self._stream.synchronize()

    def capture_step(self, step: Step) -> Step:
        """Return the function that replays `step`."""
        if self._stream is None:
            return step
        graph = torch.cuda.CUDAGraph()
        pool_owner, self._pool_owner = self._pool_owner, None  # a failed capture leaves its pool unusable
        pool = None if pool_owner is None else pool_owner.pool()
        with _isolate_capture(), torch.cuda.graph(graph, pool, self._stream):
            step()
        self._pool_owner = graph if pool_owner is None else pool_owner
        return graph.replay


class GraphSet:
    """Steps by key. After one capture or verification has failed, the steps that are added run eagerly."""

    def __init__(self, stream: GraphStream) -> None:
        self.stream = stream
        self.steps: dict[Hashable, Step] = {}
        self._has_failed = False

    def add_step(self, key: Hashable, step: Step, inputs: Sequence[Tensor], state: Sequence[Tensor]) -> None:
        """Capture `step`, and verify it on the current values of `inputs` and `state`, which are left unchanged.

        `step` may write only to `state`, and may keep no tensor that it allocates. Graphs can therefore share a memory
        pool and replay in any order.
        """
        self.steps[key] = step
        if self._has_failed:
            return
        try:
            with self.stream.use_stream():
                self.steps[key] = _capture_and_verify(self.stream, step, inputs, state)
        except Exception as error:  # an error of `step` itself is raised again by the eager step
            self._has_failed = True
            warnings.warn(f"This trial runs without CUDA graphs, which is slower: {error}", stacklevel=2)
        finally:
            for tensor in state:
                tensor.grad = None  # a failed step may have left one
            self.stream.synchronize()

    def get_metrics(self) -> dict[str, float]:
        return {"train/graphs": float(not self._has_failed)}


class TrainingStep:
    """Wraps a function from input tensors to a loss. On a GPU it has TF32 products, and a graph per input shape."""

    def __init__(self, train: Callable[..., Tensor], network: nn.Module, optimizer: Optimizer) -> None:
        """`train(network, optimizer, *inputs)` takes one step. Their tensors must not be replaced afterwards."""
        device = next(network.parameters()).device
        self._network = network
        self._optimizer = optimizer
        self._train = partial(train, network, optimizer)
        self._graphs = GraphSet(GraphStream(device)) if is_enabled(device) else None
        self._buffers: dict[Hashable, list[Tensor]] = {}
        self._loss = torch.zeros((), device=device)

    def __call__(self, *inputs: Tensor) -> Tensor:
        if self._graphs is None:
            return self._train(*inputs)
        if not self._optimizer.state:  # torch's optimisers create it in their first step
            _store_loss(self._train, inputs, self._loss)
            return self._loss.clone()
        key = tuple(tensor.shape for tensor in inputs)
        if key not in self._buffers:
            buffers = _clone_tensors(inputs)
            step = partial(_store_loss, self._train, buffers, self._loss)
            self._graphs.add_step(key, step, buffers, [*list_state(self._network, self._optimizer), self._loss])
            self._buffers[key] = buffers
        copy_tensors(self._buffers[key], inputs)
        self._graphs.steps[key]()
        return self._loss.clone()

    def get_metrics(self) -> dict[str, float]:
        return self._graphs.get_metrics() if self._graphs else {}


def list_state(network: nn.Module, optimizer: Optimizer) -> list[Tensor]:
    """Return the tensors that a training step writes."""
    states = [optimizer.state] if isinstance(optimizer, Adam) else optimizer.state.values()
    return [*network.parameters(), *network.buffers(), *(tensor for state in states for tensor in state.values())]


@torch.no_grad()
def copy_tensors(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Group by dtype, because torch 2.11 otherwise launches a kernel per tensor."""
    for dtype in {target.dtype for target in targets}:
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0].dtype == dtype]
        torch._foreach_copy_([target for target, _ in pairs], [source for _, source in pairs])


def _store_loss(train: Callable[..., Tensor], inputs: Sequence[Tensor], loss: Tensor) -> None:
    with enable_tf32():
        loss.copy_(train(*inputs))


def _capture_and_verify(stream: GraphStream, step: Step, inputs: Sequence[Tensor], state: Sequence[Tensor]) -> Step:
    tensors = [*state, *inputs]
    initial_values = _clone_tensors(tensors)

    @contextmanager
    def restore_afterwards() -> Iterator[None]:
        try:
            with use_torch_seed(0, stream.device):
                yield
        finally:
            copy_tensors(tensors, initial_values)

    with restore_afterwards():
        step()  # also a warm-up, since a capture must not compile kernels
        expected = _clone_tensors(state)
        changes = _compute_distances(initial_values[: len(state)], expected)
    with restore_afterwards():
        with _forbid_synchronization(stream.device):
            step()
        tolerances = RELATIVE_TOLERANCE * changes + NOISE_FACTOR * _compute_distances(state, expected)
    with restore_afterwards():
        for tensor in inputs:  # to detect a graph that has captured an input as a constant
            tensor.zero_()
        replay = stream.capture_step(step)
    with restore_afterwards():
        replay()
        if not (_compute_distances(state, expected) <= tolerances).all():
            raise RuntimeError("graph replay and eager execution gave different results")
    return replay


@contextmanager
def _forbid_synchronization(device: torch.device) -> Iterator[None]:
    """Raise RuntimeError if the block waits for the GPU. In a capture, that would also corrupt torch's generator."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(warnings.catch_warnings(action="ignore"))  # torch warns that this mode is a prototype
            stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
            torch.cuda.set_sync_debug_mode("error")
        yield


@contextmanager
def _isolate_capture() -> Iterator[None]:
    """Make cuBLAS take its workspace from the graph's pool, as `torch.compile` does, and pause garbage collection.

    Otherwise all graphs that were captured on one stream share a workspace, which deleting any of them can free.
    Collecting an earlier graph during a capture would invalidate the capture.
    """
    with ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        torch._C._cuda_clearCublasWorkspaces()
        stack.callback(torch._C._cuda_clearCublasWorkspaces)
        yield


@torch.no_grad()
def _clone_tensors(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.clone() for tensor in tensors]


@torch.no_grad()
def _compute_distances(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> Tensor:
    differences = torch._foreach_sub(list(tensors), list(others))
    return torch.stack(torch._foreach_norm([difference.float() for difference in differences]))
