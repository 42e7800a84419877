"""Which paths can be a trainable's data, and which files its code and parameters name."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from searchlab.provenance.file_listing import MISSING, read_signature
from searchlab.workspace import get_cache_directory

SYSTEM_DIRECTORIES = ("/etc", "/run", "/usr/lib", "/usr/lib64", "/usr/share", "/var/cache")
STANDARD_LIBRARY_DIRECTORY = str(Path(os.__file__).parent)
NON_DATA_PATH = re.compile(
    r"^/(proc|sys)/|(\.pyc?|\.so(\.\d+)*|/\.env[^/]*)$"
    r"|(\.dist-info|\.egg-info|/(site|dist)-packages|/__pycache__|/\.git|/torchinductor_[^/]*)(/|$)"
)
WRITE_FUNCTION = re.compile(
    r"^(im)?(save|write|dump|export)|^to_(csv|parquet|json|hdf|pickle|feather|excel|netcdf|zarr|file|disk)$|Writer$"
)
MAX_PATH_DEPTH = 4
"""How many strings may be joined into one path, as in `Path("data") / "v2" / "train.parquet"`."""


class DataPathFilter(NamedTuple):
    """Excludes code, package metadata, and the files of the system, of libraries and of searchlab."""

    rules: list[tuple[str, bool]]
    """Path prefixes, longest first, and whether the paths that start with each are data."""

    @classmethod
    def from_directories(cls, included: Iterable[str], excluded: Iterable[str]) -> "DataPathFilter":
        """The longer of two prefixes decides, so a project inside a hidden directory of the user's can have data."""
        rules = {f"{directory}/": False for directory in (*SYSTEM_DIRECTORIES, get_cache_directory().parent)}
        rules[f"{Path.home()}/."] = False  # libraries' caches, settings and credentials
        rules |= {f"{directory}/": True for directory in ("/run/media", *included) if directory != "/"}
        excluded = (*excluded, STANDARD_LIBRARY_DIRECTORY, str(get_cache_directory()))
        rules |= {f"{directory}/": False for directory in excluded}
        return cls(sorted(rules.items(), key=lambda rule: -len(rule[0])))

    def is_data(self, absolute_path: str) -> bool:
        path = f"{absolute_path}/"
        is_included = next((is_data for prefix, is_data in self.rules if path.startswith(prefix)), True)
        return is_included and not NON_DATA_PATH.search(absolute_path)


def iter_named_paths(strings: Collection[str], directories: Iterable[str]) -> Iterator[str]:
    """Yield the existing files and directories that `strings` name, alone or joined, relative to `directories`."""
    names = {name for string in strings for name in _iter_path_candidates(string)}
    visited = set(directories)
    bases = set(visited)
    for _ in range(MAX_PATH_DEPTH):
        paths = {os.path.normpath(f"{base}/{name}") for base in bases for name in names if name[0] != "/"}
        paths |= {os.path.normpath(name) for name in names if name[0] == "/"}
        paths -= visited
        visited |= paths
        bases = set(filter(os.path.isdir, paths))
        yield from bases
        yield from (path for path in paths - bases if read_signature(path) != MISSING and "*" not in path)


def _iter_path_candidates(string: str) -> Iterator[str]:
    """A path may be the value of an environment variable, or quoted in SQL."""
    if "\0" in string:
        return
    words = re.findall(r"'([^']+)'", string)
    variable = os.environ.get(string, "") if string.isidentifier() else ""
    for name in (string, variable, *words):
        if name.strip("/.") and "\n" not in name:
            yield os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
            yield name.lstrip("/")  # the end of f"{directory}/train.parquet"
