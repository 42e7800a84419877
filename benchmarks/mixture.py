"""CPU time per effective sample of the mixture, against a Stan model that loops over frames and dimensions.

Both fit the same simulated encodings from the same initial values. The time covers a whole fit, without compilation.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.table import Row, run_benchmark
from searchlab import cmdstan
from searchlab.trainables.vae import mixture

STAN_FILES = [mixture.STAN_FILE, Path(__file__).with_name("mixture_loops.stan")]


def get_cpu_seconds() -> float:
    """Return the user and system time of this process and its children."""
    return sum(os.times()[:4])


def measure_sampling(frames: int, latent: int, iterations: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    component = (rng.random(frames) < 0.66).astype(int)
    encodings = rng.normal(rng.normal(0, 0.5, (2, latent))[component], rng.uniform(0.6, 1.2, (2, latent))[component])
    # A warm-up fit, so that neither measurement includes imports.
    mixture.fit_mixture(encodings, "diagonal", "latent", chains=2, warmup=20, draws=20, seed=0)
    cpu_ms_per_sample = []
    means = []
    for stan_file in STAN_FILES:
        cmdstan.build_executable(stan_file)
        start = get_cpu_seconds()
        posterior = mixture.fit_mixture(
            encodings, "diagonal", "latent", chains=2, warmup=iterations, draws=iterations, seed=0, stan_file=stan_file
        )
        cpu_ms_per_sample.append(1e3 * (get_cpu_seconds() - start) / posterior.ess)
        means.append(posterior.means.mean(0))
    np.testing.assert_allclose(*means, atol=0.02, err_msg="The two programs found different posteriors.")
    label = f"An effective sample of the mixture's slowest parameter, {frames:,} x {latent}"
    yield Row(label, cpu_ms_per_sample[0], "ms", "Stan with loops", cpu_ms_per_sample[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1241, help="default: the paper's training set")
    parser.add_argument("--latent", type=int, default=20)
    parser.add_argument("--iterations", type=int, default=500, help="of warm-up, and of draws, in each of 2 chains")
    with threadpool_limits(1):
        run_benchmark(parser, measure_sampling)
