"""One training step of the paper's future-prediction LSTM, on one thread: tuned, plain PyTorch, and the lower bound."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, distributions, nn

from benchmarks.table import Row, run_benchmark
from searchlab.trainable import Context
from searchlab.trainables.common.matmul import matmul_right_transposed
from searchlab.trainables.future import Future
from searchlab.trainables.future.kernels.density import MIN_LOG_SCALE
from searchlab.trainables.future.model import Network
from searchlab.video.data import Description, TrialData, Video

CONFIG = Future.Config()
STEP_COUNT = 20
MATRIX_SIZE = 1024


class PlainFuture(nn.Module):
    """A copy of `network` in stock torch layers and distributions."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.centre = network.centre
        self.spread = network.spread
        self.magnitude = network.magnitude
        self.gaussian_count = network.config.gaussians
        self.feature_count = len(network.centre)
        state_size = network.config.state
        self.encoder = nn.LSTM(self.feature_count, state_size)
        self.decoder = nn.LSTM(state_size, state_size)
        self.density = nn.Linear(state_size, self.gaussian_count * (2 * self.feature_count + 1))
        self.load_state_dict(dict(network.named_parameters()))

    def compute_loss(self, sequences: Tensor) -> Tensor:
        past, future = sequences.chunk(2)
        state = self.encoder(past / self.magnitude)[0][-1]
        outputs = self.density(self.decoder(state.expand(len(future), -1, -1))[0])
        means, log_scales, logits = outputs.split(self.gaussian_count * self.feature_count, dim=2)
        shape = (*future.shape[:2], self.gaussian_count, self.feature_count)
        normal = distributions.Normal(means.view(shape), log_scales.view(shape).clamp(min=MIN_LOG_SCALE).exp())
        density = distributions.MixtureSameFamily(
            distributions.Categorical(logits=logits), distributions.Independent(normal, 1)
        )
        return -density.log_prob((future - self.centre) / self.spread).mean() / self.feature_count


def measure_latent_size(latent_size: int, repeats: int) -> Iterator[Row]:
    encodings = np.random.default_rng(0).standard_normal((1000, latent_size), np.float32)
    video = Video("noise", "train", np.arange(len(encodings)), encodings)
    tuned = Future(CONFIG, Context(TrialData("noise", "", Description(), (latent_size,), [video], [video])))
    plain = PlainFuture(tuned.network)
    optimizer = torch.optim.Adam(plain.parameters(), CONFIG.lr)
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)

    def train_plain_batch(batch: Tensor) -> None:
        optimizer.zero_grad()
        plain.compute_loss(batch).backward()
        optimizer.step()

    def measure_cpu_ms(run_step: Callable[[Tensor], object], step_count: int = STEP_COUNT) -> float:
        batches = torch.randn(step_count, 2 * CONFIG.length, CONFIG.batch_size, latent_size)
        start = time.process_time()
        for batch in batches:
            run_step(batch)
        return 1e3 * (time.process_time() - start) / step_count

    def measure_matmul_ms() -> float:
        torch_ms = measure_cpu_ms(lambda _: matrix @ matrix, 1)
        onednn_ms = measure_cpu_ms(lambda _: matmul_right_transposed(matrix, matrix), 1)
        return min(torch_ms, onednn_ms)

    samples = [
        (measure_cpu_ms(train_plain_batch), measure_cpu_ms(tuned.train_batch), measure_matmul_ms())
        for _ in range(repeats)
    ]
    plain_ms, tuned_ms, matmul_ms = map(statistics.median, zip(*samples, strict=True))
    # Each matrix element multiplies each frame of a batch once in the forward pass and twice in the backward pass.
    element_count = sum(weight.numel() for weight in plain.parameters() if weight.dim() == 2)
    multiplication_count = 3 * CONFIG.length * CONFIG.batch_size * element_count
    label = f"Future-prediction step, latent {latent_size}"
    yield Row(label, tuned_ms, "ms", "plain PyTorch", plain_ms)
    yield Row(label, tuned_ms, "ms", "floor at the best float32", matmul_ms * multiplication_count / MATRIX_SIZE**3)


def measure_steps(latent: list[int], repeats: int) -> Iterator[Row]:
    os.environ["SEARCHLAB_WORKER"] = "1"  # as in a sweep's worker, where the trainable configures the allocator
    torch.set_num_threads(1)
    for latent_size in latent:
        yield from measure_latent_size(latent_size, repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latent", type=int, nargs="+", default=[20, 80])
    parser.add_argument("--repeats", type=int, default=11)
    run_benchmark(parser, measure_steps)
