"""Import modules from source files held in memory. Registered models carry a copy, so it imports no searchlab code."""

from collections.abc import Mapping, Sequence
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType


class InMemoryImporter(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports `files` as if they were in the directory `root`, as submodules of the package `prefix` if it is set."""

    def __init__(self, root: str, files: Mapping[str, bytes], prefix: str = "") -> None:
        self.root = root
        self.files = files
        self.prefix = prefix

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.prefix and fullname.partition(".")[0] != self.prefix:
            return None
        stem = self._get_path_stem(fullname)
        if f"{stem}.py" in self.files or f"{stem}/__init__.py" in self.files:
            return spec_from_file_location(fullname, self.get_filename(fullname), loader=self)
        if not stem or any(file.startswith(f"{stem}/") for file in self.files):
            namespace = ModuleSpec(fullname, None)
            namespace.submodule_search_locations = [] if self.prefix else [f"{self.root}/{stem}"]
            return namespace
        return None

    def get_filename(self, fullname: str) -> str:
        stem = self._get_path_stem(fullname)
        return f"{self.root}/{stem}/__init__.py" if f"{stem}/__init__.py" in self.files else f"{self.root}/{stem}.py"

    def get_data(self, path: str) -> bytes:
        return self.files[path.removeprefix(f"{self.root}/")]

    def _get_path_stem(self, fullname: str) -> str:
        return fullname.removeprefix(self.prefix).lstrip(".").replace(".", "/")
