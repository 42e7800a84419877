"""The checks that run on a cluster's node: it needs the driver's software, the dataset and the sweep's storage."""

import hashlib
import os
import signal
import sys
from importlib.metadata import version
from pathlib import Path

from searchlab.errors import UserError
from searchlab.execution.resources import count_local_gpus
from searchlab.execution.worker_config import WorkerConfig
from searchlab.formatting import format_count
from searchlab.provenance.scripts import check_program
from searchlab.provenance.source import Source
from searchlab.store import CorruptDatasetError
from searchlab.study.storage import CorruptDirectoryError, Storage, generate_key

CHECKED_PACKAGES = ("searchlab", "torch", "numpy", "pyarrow", "scikit-learn")
PACKAGE_DIRECTORY = Path(__file__).parents[1]
DRIVER_ONLY_DIRECTORIES = {"cli", "ingest", "registry", "report", "selection"}
"""Subpackages, at any depth, that no trial imports. All others count as worker code, so new ones are covered."""
SEPARATE_DIRECTORIES = {"spaces", "trainables"}
"""Inside the package in a wheel, but not in a checkout. `check_node` compares the trainable separately."""
IMPORT_TIMEOUT_SECONDS = 600
PROBE_FILE = "probe"
SHARED_STORAGE_HINT = "Give --storage a path that every node mounts, or an s3:// URI that every node has the keys to."


def check_node(config: WorkerConfig, probe_key: str, driver_versions: dict[str, str], gpu_count: float) -> list[str]:
    """Raise UserError if this node cannot run the sweep, and return warnings. The node's name precedes each message."""
    check_software(driver_versions)
    check_storage(config.storage, probe_key)
    source = config.install_on_node().source
    warnings = []
    missing_files = config.resource_files.list_missing_files(source) if config.resource_files else []
    if missing_files:
        names = ", ".join(missing_files)
        warnings.append(f"lacks {names}, which the trainable names and which is not sent. Copy it there.")
    _unhide_gpus()
    _check_trainable(source)
    if config.gpu_fraction and _uses_torch(source):
        check_gpus(gpu_count)
    elif config.gpu_fraction and not count_local_gpus():  # A library such as JAX or XGBoost may still use them.
        warnings.append("offers GPUs that its torch cannot use, so `context.device` is 'cpu' there.")
    try:
        if config.data:
            config.data.prepare_node()
    except CorruptDatasetError as error:
        raise UserError(f"cannot get the data. {error}") from None
    except OSError as error:
        raise UserError(f"cannot get the data: {error}. {SHARED_STORAGE_HINT}") from None
    return warnings


def list_worker_files() -> list[Path]:
    excluded = DRIVER_ONLY_DIRECTORIES | SEPARATE_DIRECTORIES
    files = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    return [file for file in files if excluded.isdisjoint(file.relative_to(PACKAGE_DIRECTORY).parts)]


def get_software_versions() -> dict[str, str]:
    # Builds of one version, such as +cpu and +cu130, are compatible.
    versions = {package: version(package).partition("+")[0] for package in CHECKED_PACKAGES}
    # Two checkouts of searchlab can have the same version number.
    code = "".join(file.read_text("utf-8") for file in list_worker_files())
    versions["searchlab"] += f" (code {hashlib.sha256(code.encode()).hexdigest()[:8]})"
    return versions


def check_software(driver_versions: dict[str, str]) -> None:
    for package, actual in get_software_versions().items():
        expected = driver_versions.get(package)
        if actual != expected:
            raise UserError(f"has {package} {actual}, but the driver has {expected}. Install the same.")


def write_probe(storage: Storage) -> str:
    """Write a small directory to `storage` and return its key."""
    key = generate_key("probe")
    with storage.write_directory(key) as directory:
        (directory / PROBE_FILE).write_text(key)
    return key


def read_probe(storage: Storage, key: str) -> None:
    with storage.read_directory(key) as directory:
        (directory / PROBE_FILE).read_text()


def check_storage(storage: Storage, probe_key: str) -> None:
    """Check that this node can read the driver's probe and write its own."""
    try:
        read_probe(storage, probe_key)
        storage.delete(write_probe(storage))
    except (OSError, CorruptDirectoryError) as error:
        raise UserError(f"does not share the storage at {storage.uri} ({error}). {SHARED_STORAGE_HINT}") from None


def check_gpus(offered_count: float) -> None:
    _unhide_gpus()
    usable_count = count_local_gpus()
    if usable_count < offered_count:
        raise UserError(
            f"offers {format_count(offered_count, 'GPU')}, but its torch can use {usable_count}. "
            f"Install a build of torch that matches its NVIDIA driver, or start it with --gpus {usable_count}."
        )


def _unhide_gpus() -> None:
    """Ray empties CUDA_VISIBLE_DEVICES for a task that requested no GPU, and CUDA reads it only once."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        del os.environ["CUDA_VISIBLE_DEVICES"]


def _uses_torch(source: Source) -> bool:
    """The trainable must be loaded. Its text is searched too, because it may import torch inside a function."""
    return "torch" in sys.modules or any("torch" in text for text in (source.files or {}).values())


def _check_trainable(source: Source) -> None:
    def raise_timeout(*_: object) -> None:
        raise UserError(f"Its import took more than {IMPORT_TIMEOUT_SECONDS:g} s.")

    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, IMPORT_TIMEOUT_SECONDS)  # The driver waits for this check.
    try:
        source.load_spec()
        if source.command and not source.command.script_words:
            check_program(source.command.words[0], Path(str(source.root)), source.files or ())
    except UserError as error:
        raise UserError(f"cannot load the trainable. {error}") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    change = source.describe_installed_change()
    if change:
        raise UserError(f"has other code for {source.module} than the driver ({change}). Install the same.")
