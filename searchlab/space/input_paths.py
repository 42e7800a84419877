"""Resolve the paths in a space's `inputs`."""

import os
from collections.abc import Sequence
from pathlib import Path

from searchlab.errors import suggest_name
from searchlab.space.document import SpaceDocument
from searchlab.workspace import get_workspace_directory


def resolve_input_paths(document: SpaceDocument, names: Sequence[str]) -> list[str]:
    """Return absolute paths. A symlink is kept, so that pointing it at other data is a change."""
    paths = []
    for index, name in enumerate(names):
        with document.locate_errors("inputs", index):
            path = Path(os.path.normpath(document.directory.resolve() / os.path.expanduser(name)))  # noqa: PTH111
            _check_input_path(name, path)
            paths.append(str(path))
    return paths


def _check_input_path(name: str, path: Path) -> None:
    if not name.strip():
        raise ValueError("the path is empty. Name a file or a directory.")
    if "*" in name:
        raise ValueError(f"{name!r} is a pattern. List the files, or their directory.")
    try:
        os.fsencode(path)
    except UnicodeEncodeError as error:
        raise ValueError(f"the locale's {error.encoding} cannot encode {name!r}. Set PYTHONUTF8=1.") from None
    if not path.exists():
        siblings = [sibling.name for sibling in path.parent.glob("*")]
        hint = suggest_name(path.name, siblings) if siblings else ""
        raise ValueError(f"{path} does not exist. The path is relative to the space file. {hint}".rstrip())
    if not os.access(path, os.R_OK) or not (path.is_file() or path.is_dir()):
        raise ValueError(f"{path} is not a readable file or directory.")
    if get_workspace_directory().is_relative_to(path):
        raise ValueError(f"{path} contains the workspace, which every sweep changes. List only the data.")
