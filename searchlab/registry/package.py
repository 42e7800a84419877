"""A registered model's directory: its weights, code, manifest, model card and MLflow's files."""

import hashlib
import json
import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from searchlab import filesystem
from searchlab.errors import UserError
from searchlab.provenance import importer
from searchlab.registry import pyfunc_loader
from searchlab.registry.checks import Signature
from searchlab.registry.manifest import CorruptModelError, ModelManifest
from searchlab.registry.pyfunc_loader import (
    CHECKSUMS_FILE,
    MANIFEST_FILE,
    RESOURCE_DIRECTORY,
    SOURCES_FILE,
    WEIGHTS_DIRECTORY,
)
from searchlab.trainable import Context
from searchlab.trainable.folds import create_refit_context
from searchlab.trainable.mlflow_redirect import discard_mlflow_calls

CARD_FILE = "README.md"


def load_model(path: Path, device: str = "cpu") -> Any:
    """Return the package's Model, run by its bundled code. For a trainable without `export`, return the trainable."""
    manifest = ModelManifest.read_file(path)
    if manifest.exported:
        with discard_mlflow_calls():
            return pyfunc_loader.load_bundled_model(path, device)
    context = create_context(manifest, device)
    return manifest.source.load_spec().restore_trainable(manifest.params, context, path / WEIGHTS_DIRECTORY)


def create_context(manifest: ModelManifest, device: str) -> Context:
    """Return the Context of the trial that trained the model."""
    from searchlab.store import Store

    dataset = None
    if manifest.data:
        dataset = Store().open(manifest.data.name)
        if dataset.fingerprint != manifest.data.fingerprint:
            raise UserError(
                f"Dataset {dataset.name} is no longer the one that this model was trained on. Ingest that one again."
            )
    context = Context(None, device, manifest.seed, manifest.epochs)
    if manifest.method == "refit":
        return create_refit_context(context, dataset)
    return replace(context, data=dataset.for_trials() if dataset else None)


def write_checksums(path: Path) -> None:
    (path / CHECKSUMS_FILE).write_text(json.dumps(_compute_checksums(path), indent=1))


def verify_package(path: Path) -> Path:
    """Return `path`, or raise CorruptModelError."""
    is_format_1 = not ModelManifest.read_file(path).task_class
    if is_format_1 and not (path / CHECKSUMS_FILE).exists():
        return path
    problem = pyfunc_loader.describe_corruption(path)
    if problem:
        raise CorruptModelError(f"The model in {path} is corrupt: {problem}.")
    return path


def compute_model_digest(path: Path) -> str:
    """Hash the weights, code and resource files of a verified package. The model's name and version do not count."""
    checksums_file = path / CHECKSUMS_FILE
    checksums = json.loads(checksums_file.read_bytes()) if checksums_file.exists() else _compute_checksums(path)
    checksums.pop(MANIFEST_FILE, None)
    return hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()[:16]


def _compute_checksums(path: Path) -> dict[str, str]:
    """Omit the model card and MLflow's files, which users may edit."""
    included = (MANIFEST_FILE, SOURCES_FILE, WEIGHTS_DIRECTORY, RESOURCE_DIRECTORY)
    checksums = filesystem.compute_checksums(path)
    return {name: checksum for name, checksum in checksums.items() if name.partition("/")[0] in included}


def add_mlflow_files(directory: Path, requirements: Sequence[str], signature: Signature) -> None:
    """Make `directory` a pyfunc model. Call `create_client` first: it must precede any import of MLflow."""
    from mlflow import pyfunc

    with TemporaryDirectory() as temp_directory, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # an example would copy private data to the registry
        loader_package = _copy_loader(Path(temp_directory))
        model_directory = Path(temp_directory, "model")
        pyfunc.save_model(
            model_directory,
            loader_module=f"{loader_package.name}.registry.pyfunc_loader",
            code_paths=[str(loader_package)],
            pip_requirements=list(requirements),
            signature=_convert_signature(signature),
        )
        # MLflow adds the working directory's uv project, which may be unrelated to the model.
        uv_project_files = shutil.ignore_patterns("uv.lock", "pyproject.toml", ".python-version")
        shutil.copytree(model_directory, directory, ignore=uv_project_files, dirs_exist_ok=True)


def _convert_signature(signature: Signature) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

    def convert_columns(types: Mapping[str, str]) -> Any:
        specs = [ColSpec(AnyType() if type_name == "any" else type_name, name) for name, type_name in types.items()]
        return Schema(specs) if specs else None

    if signature == Signature():
        return None
    param_specs = [ParamSpec(flag, "boolean", False) for flag in signature.flags]
    params = ParamSchema(param_specs) if param_specs else None
    return ModelSignature(convert_columns(signature.inputs), convert_columns(signature.outputs), params)


def _copy_loader(parent_directory: Path) -> Path:
    """Name the copy after its content, so that one process can import the loaders of several releases."""
    modules = {
        "registry/pyfunc_loader.py": pyfunc_loader,
        "provenance/importer.py": importer,
        "filesystem.py": filesystem,
    }
    files = {name: Path(str(module.__file__)).read_bytes() for name, module in modules.items()}
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:8]
    package = parent_directory / f"searchlab_loader_{digest}"
    for name, content in files.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_bytes(content)
    return package
