"""The directories that searchlab stores its state in, and checks on stored names and formats."""

import os
import re
from pathlib import Path

from searchlab.errors import UserError

JOB_DIRECTORY_PATTERN = re.compile(r".*/runtime_resources/working_dir_files/[^/]+")
"""A Ray job's working directory. Its name changes with its content, and Ray deletes it after the job."""


def get_workspace_directory() -> Path:
    directory = Path(os.environ.get("SEARCHLAB_HOME") or "~/.searchlab").expanduser().absolute()
    check_outside_job_directory(directory)
    return directory


def get_sweep_argument(path: Path) -> str:
    """Return what names the sweep in `path` on a command line."""
    return path.name if path.parent == get_workspace_directory() / "sweeps" else str(path)


def check_outside_job_directory(*paths: Path | str | None) -> None:
    for path in paths:
        if JOB_DIRECTORY_PATTERN.match(str(path)):
            raise UserError(
                f"{path} is inside the Ray job's working directory, which Ray deletes. "
                "Give SEARCHLAB_HOME, --name and --storage no relative path."
            )


def normalize_job_directory(path: Path | str) -> str:
    """Return a string that is equal for the same relative path in two Ray jobs. Other paths are unchanged."""
    return JOB_DIRECTORY_PATTERN.sub("<job>", str(path))


def get_cache_directory() -> Path:
    """Return the directory for machine-specific files that can be regenerated."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "searchlab"


def check_name(name: str, kind: str) -> str:
    """Return `name` if it is safe as a directory name. `kind` is "dataset", "sweep" or "model"."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise UserError(
            f"{name!r} cannot name a {kind}. Use up to 100 letters, digits and . _ + -, "
            "starting with a letter or a digit."
        )
    return name


def check_format(actual: object, supported: int, label: object) -> None:
    if actual != supported:
        raise UserError(f"{label} has format {actual}, and this searchlab reads format {supported}. Upgrade searchlab.")
