"""Compile the kernels that training and validation launch, with no GPU, and print each one's shared memory as JSON.

Usage: compile_kernels.py CAPABILITY. A script, because the test process runs Triton's interpreter.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from searchlab.trainables.common.adam import Adam
from searchlab.trainables.sahc.config import Config
from searchlab.trainables.sahc.fused_step import FusedStep
from searchlab.trainables.sahc.loss import Targets
from searchlab.trainables.sahc.model import Network

FEATURE_COUNT = 8
CLASS_COUNT = 7
CASES = [
    (Config(), 320),
    (Config(kernel_size=1, scales=1, heads=64, lookahead=True, smoothing="log", dropout=0), 1),
    (Config(kernel_size=16, fusion="conv", heads=8), 17),
    (Config(fusion="max", heads=1), 49),
]
run_kernel = triton.JITFunction.run


def compile_kernels(capability):
    """Return (kernel name, bytes of shared memory) for each distinct compilation."""
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    compilations = {}

    def compile_kernel(kernel, *args, warmup, **kwargs):
        compiled = run_kernel(kernel, *args, warmup=True, **kwargs)
        compilations[compiled.hash] = compiled.name, compiled.metadata.shared

    triton.JITFunction.run = compile_kernel
    for config, frame_count in CASES:
        network = Network(config, FEATURE_COUNT, CLASS_COUNT, frame_count)
        step = FusedStep(network, Adam(network, config.lr))
        features = torch.zeros(frame_count, FEATURE_COUNT)
        step.train_on_video(features, Targets(torch.zeros(999, CLASS_COUNT), torch.zeros(999, 1)))
        step.predict_probabilities(network, features)
    return list(compilations.values())


if __name__ == "__main__":
    print(json.dumps(compile_kernels(int(sys.argv[1]))))
