"""A trial's private working directory: symlinks to the project's files, which are replaced by copies on a write.

So relative paths read the project's data, but trials that all write `model.pt` do not overwrite each other's.
"""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from searchlab.provenance.private_files import get_project_path, is_weights_file

VIEW_PATH = "_3/_2/_1/_project"
"""The parents stand for the project's, so that `../data` works."""
MAX_ANCESTOR_ENTRIES = (1000, 100, 100)
MAX_MIRRORED_ENTRIES = 20_000
"""A larger directory stays shared. One is never mirrored in part, because `rglob` and `find` skip symlinked ones."""
MAX_EAGER_ENTRIES = 2000
MAX_COPIED_FILE_BYTES = 2**20
MAX_COPIED_WEIGHTS_BYTES = 2**30
SHARED_DIRECTORY = re.compile(r"\..*|data(sets?)?|.*cache_*|node_modules|venv", re.IGNORECASE)
"""Trials share what they download or preprocess into these."""


class ProjectView:
    def __init__(self, base: Path, project: Path) -> None:
        self.base = base
        self.project = project
        self.path = base / VIEW_PATH
        self.path.mkdir(parents=True, exist_ok=True)
        marker = base.with_suffix(".created")
        if not marker.exists():
            marker.touch()
        self.creation_time_ns = marker.stat().st_mtime_ns
        """Copies of the project's files are older. What the program writes is not."""
        _link_entries(project, self.path)
        for original, private, limit in zip(project.parents, self.path.parents, MAX_ANCESTOR_ENTRIES, strict=False):
            _link_entries(original, private, limit)

    def write_code(self, files: Mapping[str, bytes]) -> None:
        """Put the sweep's snapshot in place of the project's current code."""
        for name, content in files.items():
            path = self.path / name
            self._mirror_directories(path.parent)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_bytes(content)
            path.chmod(0o755)
            self._backdate_file(path)

    def make_private(self, path: Path) -> bool:
        """Replace the symlinks that lead to `path`. Return whether it is a file of the project's."""
        link = self._find_link(path)
        if link and link.is_dir() and (is_weights_file(path.name) or not SHARED_DIRECTORY.fullmatch(link.name)):
            self._mirror_tree(link, MAX_MIRRORED_ENTRIES)
            link = self._find_link(path)
        if link != path or not path.is_file():
            return False
        self._copy_file(path)
        return True

    def detach_tree(self, path: Path) -> None:
        """Let the program delete the directory `path`, even a shared one, without deleting the project's."""
        if path.is_dir():
            self._mirror_directories(path)

    def copy_likely_outputs(self) -> None:
        """For a program whose writes are not announced: make small directories, small files and weights private."""
        for path in list(self.path.iterdir()):
            if self._is_own_link(path) and path.is_dir() and not SHARED_DIRECTORY.fullmatch(path.name):
                self._mirror_tree(path, MAX_EAGER_ENTRIES)
        for directory, _, names in self.path.walk():
            for path in (directory / name for name in names):
                limit = MAX_COPIED_WEIGHTS_BYTES if is_weights_file(path.name) else MAX_COPIED_FILE_BYTES
                is_shared = path.name.startswith(".") or not self._is_own_link(path)  # such as credentials
                if not is_shared and path.is_file() and path.stat().st_size <= limit:
                    self._copy_file(path)

    def get_output_name(self, path: Path) -> str | None:
        """Return the name under which a file in this view is kept, or None for a download or a cache."""
        parts = [part for part in path.relative_to(self.path, walk_up=True).parts if part != ".."]
        is_cached = len(parts) > 1 and SHARED_DIRECTORY.fullmatch(parts[0]) and parts[0] != ".hydra"
        if "__pycache__" in parts or (is_cached and not is_weights_file(path.name)):
            return None
        return "/".join(parts)

    def _is_own_link(self, path: Path) -> bool:
        """The program may create symlinks too."""
        original = get_project_path(str(path), str(self.path), str(self.project))
        return path.is_symlink() and str(path.readlink()) == original

    def _find_link(self, path: Path) -> Path | None:
        """Return the outermost of this view's symlinks among `path` and its parents."""
        candidates = (item for item in (*reversed(path.parents), path) if self.base in item.parents)
        return next(filter(self._is_own_link, candidates), None)

    def _mirror_directories(self, path: Path) -> None:
        while link := self._find_link(path):
            self._mirror_level(link)

    def _mirror_level(self, link: Path) -> None:
        if not self._mirror_tree(link, MAX_EAGER_ENTRIES):
            original = link.readlink()
            link.unlink()
            link.mkdir()
            _link_entries(original, link)

    def _mirror_tree(self, link: Path, max_entry_count: int) -> bool:
        original = link.readlink()
        entries = list(itertools.islice(iter_entries(original), max_entry_count + 1))
        if len(entries) > max_entry_count or self.base.is_relative_to(original.resolve()):
            return False
        link.unlink()
        link.mkdir()
        for entry in entries:
            path = link / Path(entry.path).relative_to(original)
            if entry.is_dir(follow_symlinks=False):
                path.mkdir()
            else:
                path.symlink_to(entry.path)
        return True

    def _copy_file(self, link: Path) -> None:
        temp_path = link.with_name(".searchlab-copy")
        with contextlib.suppress(PermissionError):  # The program cannot read it either.
            shutil.copy2(link, temp_path)
            self._backdate_file(temp_path)
            temp_path.replace(link)

    def _backdate_file(self, path: Path) -> None:
        time_ns = min(path.stat().st_mtime_ns, self.creation_time_ns - 2 * 10**9)
        os.utime(path, ns=(time_ns, time_ns))


def iter_entries(directory: Path | str) -> Iterator[os.DirEntry[str]]:
    """Yield everything under `directory`, parents first, without following symlinks."""
    with contextlib.suppress(OSError), os.scandir(directory) as entries:  # It is unreadable, or was just deleted.
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                yield from iter_entries(entry.path)


def _link_entries(original: Path, private: Path, max_entry_count: int | None = None) -> None:
    try:
        names = os.listdir(original)  # noqa: PTH208 (pathlib is slow, and this runs for every trial)
    except OSError:  # On another node, the directory may not exist.
        return
    if len(names) <= (max_entry_count or len(names)):
        for name in set(names) - {"__pycache__", *os.listdir(private)}:  # noqa: PTH208
            os.symlink(os.path.join(original, name), f"{private}/{name}")  # noqa: PTH118, PTH211
