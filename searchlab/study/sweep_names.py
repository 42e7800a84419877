"""A sweep's default name. Space files of one name, such as `space.yaml` in two projects, get separate sweeps."""

import functools
import glob
import hashlib
import logging
import re
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from searchlab.provenance.source import Source
from searchlab.space.document import SHIPPED_SPACES_PACKAGE, SpaceDocument
from searchlab.study.header import HEADER_FILE, SweepHeader, read_header
from searchlab.study.sweep_directory import resolve_sweep_path
from searchlab.workspace import normalize_job_directory

MAX_NAME_LENGTH = 100

logger = logging.getLogger("searchlab")


def select_default_name(document: SpaceDocument, dataset_name: str | None, load_source: Callable[[], Source]) -> str:
    """Return the space's name, with its directory's as a prefix if another project's sweep has that name."""
    directory = document.directory.resolve()
    base_name = _replace_invalid_characters(f"{document.name}-{dataset_name}" if dataset_name else document.name)
    prefixed_name = _replace_invalid_characters(f"{directory.name[:40]}-{base_name}")
    names = [base_name, prefixed_name, f"{prefixed_name}-{hashlib.sha256(bytes(directory)).hexdigest()[:6]}"]
    paths = {name: resolve_sweep_path(name) for name in names if name == base_name or len(name) <= MAX_NAME_LENGTH}
    headers = {name: read_header(path) for name, path in paths.items() if (path / HEADER_FILE).exists()}
    load_source = functools.cache(load_source)
    for name, header in headers.items():
        if _is_same_project(header, document, load_source):
            return name
    name = next((name for name in paths if name not in headers), base_name)
    if name != base_name:
        logger.warning("Sweep %s belongs to another project, so this one is named %s.", base_name, name)
    return name


def _is_same_project(header: SweepHeader, document: SpaceDocument, load_source: Callable[[], Source]) -> bool:
    """If the sweep's space file is gone or unknown, the project may have moved, so compare the code."""
    directory = document.directory.resolve()
    if normalize_job_directory(header.space_directory or "") == normalize_job_directory(directory):
        return True
    is_shipped = directory.is_relative_to(Path(str(files(SHIPPED_SPACES_PACKAGE))).resolve())
    is_user_file = bool(document.line_numbers) and not is_shipped
    pattern = f"{glob.escape(document.name)}.y*ml"
    if is_user_file and header.space_directory and any(Path(header.space_directory).glob(pattern)):
        return False
    source = load_source()
    has_same_root = any(location.root == source.root for location in header.locations)
    return has_same_root or not header.source.describe_change(source)


def _replace_invalid_characters(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip("-.+")
