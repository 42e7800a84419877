"""The latest trial's features on the device, and their statistics, which its folds and later trials reuse."""

from collections.abc import Hashable

import torch
from torch import Tensor

from searchlab.video.data import TrialData, Video

from .standardization import Standardization, fit_standardization

MAX_STANDARDIZATIONS = 32

_cache: dict[Hashable, Tensor] = {}
_standardizations: dict[Hashable, Standardization] = {}


def upload_features(data: TrialData, device: torch.device) -> dict[Video, Tensor]:
    """Return each video's features, on `device` if they fit in half of its free memory and otherwise on the host."""
    keys = {video: _get_cache_key(video, data.fingerprint, device) for video in (*data.train, *data.val)}
    for key in _cache.keys() - keys.values():
        del _cache[key]
    missing = [video for video, key in keys.items() if key not in _cache]
    missing_bytes = sum(video.inputs.nbytes for video in missing)
    if device.type == "cuda" and 2 * missing_bytes > torch.cuda.mem_get_info(device)[0]:
        return {video: video.tensor() for video in keys}
    _cache.update({keys[video]: video.tensor().to(device) for video in missing})
    return {video: _cache[key] for video, key in keys.items()}


def get_standardization(data: TrialData, device: torch.device) -> Standardization:
    """Fit it once per train split: that takes longer than many epochs on a GPU."""
    key = tuple(_get_cache_key(video, data.fingerprint, device) for video in data.train)
    if key not in _standardizations:
        if len(_standardizations) == MAX_STANDARDIZATIONS:
            _standardizations.clear()
        _standardizations[key] = fit_standardization(data.train, device)
    return _standardizations[key]


def _get_cache_key(video: Video, fingerprint: str, device: torch.device) -> Hashable:
    inputs = video.inputs
    if inputs.flags.writeable:  # the store's arrays are read-only, so `fingerprint` does not cover this one
        return object()
    # The shape, the strides and the first row distinguish slices of one stored video.
    return fingerprint, video.name, inputs.shape, inputs.strides, inputs[0].tobytes(), device
