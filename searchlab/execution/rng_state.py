"""The state of the global random generators, so that a resumed trial continues the same random sequence."""

import json
import random
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

STATE_FILE = "searchlab-random.json"


class _TorchSeeder(MetaPathFinder):
    """Seeds torch when it is imported, for a trainable that imports it inside a method."""

    seed = 0

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname) if fullname == "torch" else None
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute_module(module)
                module.manual_seed(self.seed)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


_torch_seeder = _TorchSeeder()


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    _torch_seeder.seed = seed
    torch = sys.modules.get("torch")
    if torch:
        torch.manual_seed(seed)
    elif _torch_seeder not in sys.meta_path:
        sys.meta_path.insert(0, _torch_seeder)


def get_rng_state(device: str) -> dict[str, Any]:
    state = {"random": random.getstate(), "numpy": np.random.get_state(legacy=False)}
    torch = sys.modules.get("torch")
    if torch:
        state["torch"] = torch.get_rng_state()
        if device == "cuda":
            state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_rng_state(state: dict[str, Any], device: str) -> None:
    version, internal_state, gauss_next = state["random"]
    random.setstate((version, tuple(internal_state), gauss_next))
    np.random.set_state(state["numpy"])
    if "torch" in state:
        import torch

        torch.set_rng_state(torch.as_tensor(state["torch"], dtype=torch.uint8, device="cpu"))
        if device == "cuda" and "cuda" in state:
            torch.cuda.set_rng_state(torch.as_tensor(state["cuda"], dtype=torch.uint8, device="cpu"))


def save_rng_state(directory: Path, device: str) -> None:
    (directory / STATE_FILE).write_text(json.dumps(get_rng_state(device), default=lambda array: array.tolist()))


def load_rng_state(directory: Path, device: str) -> None:
    set_rng_state(json.loads((directory / STATE_FILE).read_bytes()), device)
