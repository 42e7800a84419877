"""The choice between CUDA and the CPU."""


def select_device(*, use_gpu: bool = True) -> str:
    """Return "cuda" if `use_gpu` is set and torch finds a GPU, else "cpu". torch is imported only if it is set."""
    if not use_gpu:
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
