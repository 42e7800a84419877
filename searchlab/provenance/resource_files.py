"""The small files that a user's trainable reads, such as `Path(__file__).with_name("vocabulary.json")`.

Its directory may also hold datasets and secrets. So only files that a string in the code names, or that `inputs` lists,
are sent to other nodes, and a possible credential only if `inputs` lists it.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from searchlab.filesystem import create_directory_once
from searchlab.provenance.credentials import explain_credential
from searchlab.provenance.file_listing import ALL_FILES, list_matching_files
from searchlab.provenance.source import Source
from searchlab.provenance.syntax import extract_references
from searchlab.workspace import get_cache_directory

MAX_BYTES = 8 * 2**20


@dataclass(frozen=True)
class ResourceFiles:
    root: str | None
    """The directory of the trainable's code on the driver."""
    working_directory: Path
    """The driver's."""
    files: dict[str, bytes]
    withheld: dict[str, str]
    """The files that are not sent, each with the reason."""

    @classmethod
    def from_source(cls, source: Source, inputs: Sequence[str] = ()) -> "ResourceFiles":
        """`inputs` holds absolute paths. A sweep can resume from its stored code after `source.root` is deleted."""
        if not source.root or not Path(source.root).is_dir():
            return cls(None, Path.cwd(), {}, {})
        root = Path(source.root)
        code_paths = [root / name for name in source.files or {}]
        files = {}
        withheld = {}
        total_bytes = 0
        for path in sorted(_list_candidate_files(source, root, inputs), key=lambda path: (path.stat().st_size, path)):
            name = path.relative_to(root).as_posix()
            if total_bytes + path.stat().st_size > MAX_BYTES:
                withheld[name] = f"the files would exceed {MAX_BYTES // 2**20} MiB in all."
            elif str(path) not in inputs and (reason := explain_credential(root, name, code_paths)):
                withheld[name] = f"it may be a credential: {reason}. To copy it, list it under `inputs:`."
            else:
                files[name] = path.read_bytes()
                total_bytes += len(files[name])
        return cls(source.root, Path.cwd(), files, withheld)

    def install_on_node(self, source: Source) -> Source:
        """Enter the driver's working directory. If this node lacks a file, return `source` rooted in a cached copy."""
        directory = self.working_directory
        if source.root and source.files and not self._are_files_present(source.root):
            links = {name: Path(source.root, name) for name in self.withheld}
            cached_root = _cache_files(source.encode_files() | self.files, links)
            if directory.is_relative_to(source.root):
                directory = cached_root / directory.relative_to(source.root)
            source = replace(source, root=str(cached_root))
        with contextlib.suppress(OSError):
            os.chdir(directory)
        return source

    def list_missing_files(self, source: Source) -> list[str]:
        return [name for name in self.withheld if not Path(str(source.root), name).exists()]

    def describe_transfer(self) -> list[str]:
        sent = f"Sending these files in {self.root} to the cluster's nodes: {', '.join(self.files)}."
        return ([sent] if self.files else []) + self.describe_withheld()

    def describe_withheld(self) -> list[str]:
        return [f"{self.root}/{name} is not copied, because {reason}" for name, reason in self.withheld.items()]

    def _are_files_present(self, root: str) -> bool:
        try:
            return all(Path(root, name).read_bytes() == content for name, content in self.files.items())
        except OSError:
            return False


def write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def _list_candidate_files(source: Source, root: Path, inputs: Sequence[str]) -> set[Path]:
    code = source.files or {}
    references = list(map(extract_references, source.python_files.values()))
    strings = set(code).union(source.list_input_strings(), *(reference.strings for reference in references))
    parts = {part for string in strings for part in string.split("/")}
    paths = set(_iter_named_files(root, parts))
    if any(imported.parts[:1] == ("hydra",) for reference in references for imported in reference.imports):
        for directory in {root / name for name in parts - {"", ".", ".."}} & set(root.iterdir()):
            paths.update(directory.rglob("*.yaml"))  # Hydra composes files that the code does not name.
        paths.update(path for path in root.glob("*.yaml") if path.stem in parts)
    for name in inputs:
        if Path(name).is_relative_to(root):
            paths.update(map(Path, (name, *list_matching_files(f"{name}/{ALL_FILES}"))))
    return {path for path in paths - {root / name for name in code} if path.is_file() and os.access(path, os.R_OK)}


def _iter_named_files(directory: Path, path_parts: set[str]) -> Iterator[Path]:
    """Yield each readable, non-hidden file whose path below `directory` consists of `path_parts`."""
    for path in directory.iterdir():
        if path.name in path_parts and not path.name.startswith(".") and os.access(path, os.R_OK):
            if path.is_file():
                yield path
            elif path.is_dir() and not directory.resolve().is_relative_to(path.resolve()):  # a symlink cycle
                yield from _iter_named_files(path, path_parts)


def _cache_files(files: dict[str, bytes], links: dict[str, Path]) -> Path:
    def fill_directory(directory: Path) -> None:
        write_files(directory, files)
        for name, target in links.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).symlink_to(target)

    key = hashlib.sha256(repr((files, links)).encode()).hexdigest()[:16]
    return create_directory_once(get_cache_directory() / "code" / key, fill_directory)
