"""Run a packaged model from its bundled code, whether or not searchlab is installed.

A copy of this file is the package's MLflow loader module, so it must not import the installed searchlab.
"""

import builtins
import hashlib
import importlib
import json
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ..filesystem import describe_checksum_mismatch
from ..provenance.importer import InMemoryImporter

MANIFEST_FILE = "searchlab.json"
CHECKSUMS_FILE = "checksums.json"
SOURCES_FILE = "sources.zip"
WEIGHTS_DIRECTORY = "weights"
RESOURCE_DIRECTORY = "beside"
"""Holds the resource files that the bundled code reads. That code's `__file__` points into it."""


class BundleImporter(InMemoryImporter):
    """Imports a package's code under a private prefix, isolated from other models and from the installed searchlab."""

    def __init__(self, directory: Path, prefix: str) -> None:
        with zipfile.ZipFile(directory / SOURCES_FILE) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        super().__init__(str(directory / RESOURCE_DIRECTORY), files, prefix)
        self.bundled_modules = {Path(name).parts[0].removesuffix(".py") for name in files}
        self.external_modules: set[str] = set()
        """The top-level modules that have been imported so far from outside the bundle."""

    def import_module(self, name: str) -> ModuleType:
        top_level = name.partition(".")[0]
        if top_level in self.bundled_modules:
            return importlib.import_module(f"{self.prefix}.{name}")
        self.external_modules.add(top_level)
        return importlib.import_module(name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._redirect_import}
        super().exec_module(module)

    def _redirect_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if level:
            return builtins.__import__(name, globals, locals, fromlist, level)
        top_level = name.partition(".")[0]
        if top_level not in self.bundled_modules:
            module = builtins.__import__(name, globals, locals, fromlist)
            self.external_modules.add(top_level)
            return module
        module = builtins.__import__(f"{self.prefix}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.prefix}.{top_level}"]


def get_importer(directory: Path) -> BundleImporter:
    """Return the importer of the package in `directory`, installing it on first use."""
    directory = directory.absolute()
    # `__name__` separates this loader's importers from those of another release's loader in the same process.
    identity = __name__.encode() + bytes(directory) + (directory / SOURCES_FILE).read_bytes()
    prefix = f"_searchlab_{hashlib.sha256(identity).hexdigest()[:16]}"
    for finder in sys.meta_path:
        if isinstance(finder, BundleImporter) and finder.prefix == prefix:
            return finder
    importer = BundleImporter(directory, prefix)
    sys.meta_path.insert(0, importer)
    installed_errors = sys.modules.get("searchlab.errors")
    if installed_errors:  # so that a caller's `except UserError` catches the bundled code's errors
        bundled_errors = importer.import_module("searchlab.errors")
        vars(bundled_errors).update(UserError=installed_errors.UserError, Failure=installed_errors.Failure)
    return importer


def describe_corruption(directory: Path) -> str | None:
    """Return which of the package's files is missing or has changed, or None if all match their checksums."""
    try:
        checksums = json.loads((directory / CHECKSUMS_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return f"{CHECKSUMS_FILE} is missing or invalid"
    return describe_checksum_mismatch(directory, checksums)


def load_bundled_model(directory: Path, device: str = "cpu") -> Any:
    members = load_bundled_members(directory, device)
    return members[0] if len(members) == 1 else _load_bundled_task(directory).create_ensemble(members)


def load_bundled_members(directory: Path, device: str = "cpu") -> list[Any]:
    """Return the Model of each fold of an ensemble, or else the package's one Model."""
    manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
    source = manifest["source"]
    importer = get_importer(directory)
    if source.get("model"):
        module_name, _, attribute = source["model"].partition(":")
        model_class = getattr(importer.import_module(module_name), attribute)
    else:
        model_class = getattr(importer.import_module(source["module"]), source["attribute"]).Model
    weights = directory / WEIGHTS_DIRECTORY
    if manifest.get("method") != "ensemble":
        return [model_class(weights, device)]
    get_fold_directory = importer.import_module("searchlab.trainable.folds").get_fold_directory
    return [model_class(get_fold_directory(weights, fold), device) for fold in range(manifest["folds"])]


def _load_bundled_task(directory: Path) -> Any:
    module_name, class_name = json.loads((directory / MANIFEST_FILE).read_bytes())["task_class"].split(":")
    return getattr(get_importer(directory).import_module(module_name), class_name)()


class _PyfuncModel:
    def __init__(self, directory: Path) -> None:
        self._task = _load_bundled_task(directory)
        self._training_data = json.loads((directory / MANIFEST_FILE).read_bytes())["data"]
        self._user_error = get_importer(directory).import_module("searchlab.errors").UserError
        self._model = load_bundled_model(directory)

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            return self._task.serve_request(self._model, data, params or {}, self._training_data)
        except (ValueError, self._user_error) as error:  # the server returns only an MlflowException's message
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def get_raw_model(self) -> Any:
        return self._model


def _load_pyfunc(path: str) -> _PyfuncModel:
    """The entry point that MLflow requires of a loader module."""
    problem = describe_corruption(Path(path))
    if problem:
        raise ValueError(f"The model in {path} is corrupt: {problem}.")
    return _PyfuncModel(Path(path))
