"""In a program's processes: announce each write before it happens, and map private paths back to the project's.

A function or command runs in a private view of the project, made of symlinks. See `programs/project_view.py`.
"""

import functools
import os
import re
from typing import Any

from searchlab.trial_channel import find_trial, send_request

LOG_FILE = re.compile(r"\.(log|out|err|jsonl)$|tfevents|(^|[/_])(logs?|metrics|history)\.\w+$")
WEIGHTS_FILE = re.compile(
    r"\.(pth?|ckpt|safetensors|bin|pkl|pickle|joblib|h5|hdf5|keras|onnx|npz|ubj|cbm|rds|msgpack)$"
    r"|(model|weight|checkpoint|ckpt|state|best)[^/]*$",
    re.IGNORECASE,
)

_read_paths: set[str] = set()


def is_weights_file(name: str) -> bool:
    return bool(WEIGHTS_FILE.search(name)) and not LOG_FILE.search(name)


def get_project_path(path: str, view_directory: str, project_directory: str) -> str:
    """Return the path in the project, or beside it, for which `path` stands."""
    return os.path.normpath(f"{project_directory}/{os.path.relpath(path, view_directory)}")


def handle_access(kind: str, name: str) -> str:
    """Return the path under which to log the access. Before a write, block until the trial has prepared for it."""
    trial = find_trial()
    if not trial:
        return name
    path = os.path.abspath(name)  # noqa: PTH100 (pathlib is slow, and this runs for every `open`)
    if not path.startswith(trial["directory"]) or "__pycache__" in path:
        return name
    if kind in ("write", "delete") or (kind == "open" and is_weights_file(path)):
        send_request({"write": path, "was_read": path in _read_paths, "is_deletion": kind == "delete"})
    elif kind == "read" and is_weights_file(path):
        _read_paths.add(path)
    for base, view_directory, project_directory in trial["views"]:
        if path.startswith(f"{base}/"):
            return get_project_path(path, view_directory, project_directory)
    return name


@functools.cache
def keep_resolved_paths_private() -> None:
    """Make `realpath`, and so `Path.resolve`, stop at a view's symlinks. A write would otherwise reach the project."""
    realpath = os.path.realpath

    @functools.wraps(realpath)
    def resolve_in_view(path: Any, **options: Any) -> Any:
        resolved = realpath(path, **options)
        trial = find_trial()
        if trial and isinstance(resolved, str) and not resolved.startswith(trial["directory"]):
            absolute = os.path.abspath(path)  # noqa: PTH100
            return absolute if absolute.startswith(trial["directory"]) else resolved
        return resolved

    os.path.realpath = resolve_in_view  # type: ignore[assignment]
