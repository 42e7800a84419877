"""Registered models in MLflow's model registry."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from searchlab import devices
from searchlab.errors import Failure, UserError, suggest_name
from searchlab.registry.artifacts import create_logged_model, fetch_package, hash_text, upload_package
from searchlab.registry.manifest import CorruptModelError, ModelManifest
from searchlab.registry.model_card import add_test_scores
from searchlab.registry.package import CARD_FILE, load_model
from searchlab.tracking.client import (
    create_client,
    get_tracking_uri,
    is_server_uri,
    iterate_pages,
    limit_retries,
    redact_uri,
)
from searchlab.tracking.links import remove_section_comments
from searchlab.tracking.text import sanitize_key, sanitize_value
from searchlab.workspace import get_workspace_directory

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION_ALIAS = "champion"
HTTP_RETRY_COUNT = 2


@dataclass(frozen=True)
class RegisteredModel:
    """One version of a model, with its files on this machine."""

    name: str
    version: int
    path: Path
    manifest: ModelManifest
    created: float
    """When it was registered, as a Unix timestamp."""
    tags: dict[str, str]

    def __str__(self) -> str:
        return f"{self.name}/{self.version}"

    def read_card(self) -> str:
        """The file may be a cached copy, from before the latest evaluation."""
        return remove_section_comments(add_test_scores((self.path / CARD_FILE).read_text(encoding="utf-8"), self.tags))

    def load_model(self, device: str = "cpu") -> Any:
        return load_model(self.path, device)

    def select_device(self) -> str:
        return devices.select_device(use_gpu=self.manifest.uses_torch)


@dataclass(frozen=True)
class VersionInfo:
    """The registry's metadata of a version, which needs no download."""

    name: str
    version: int
    aliases: list[str]
    created: float
    run_id: str | None
    tags: dict[str, str]


@dataclass(frozen=True)
class Champion:
    name: str
    version: int
    run_id: str
    manifest: ModelManifest | None
    """None if its files are corrupt."""


def fetch_model(reference: str) -> RegisteredModel:
    """`reference` is `NAME` (its champion), `NAME@alias` or `NAME/version`."""
    with open_registry() as registry:
        return registry.fetch_model(reference)


def load_registered(reference: str, device: str = "cpu") -> Any:
    """Return a registered model's Model. For a trainable without `export`, return the trainable at its best epoch."""
    return fetch_model(reference).load_model(device)


def list_versions(name: str | None = None) -> list[VersionInfo]:
    """Return the versions of the model `name`, or of all models, oldest first."""
    with open_registry() as registry:
        names = [name] if name else registry.list_names()
        return [version for model_name in names for version in registry.list_versions(model_name)]


def roll_back_champion(name: str, version: int | None = None) -> tuple[int | None, int]:
    """Make `version`, by default the one that the champion replaced, the champion. Return the old and new versions."""
    with open_registry() as registry, registry.lock_model(name):
        current = registry.get_aliases(name).get(CHAMPION_ALIAS)
        if version is None:
            replaced = registry.find_version(name).tags.get("replaced")
            if not replaced:
                raise UserError(f"{name}/{current} is that model's first champion, so there is none to roll back to.")
            version = int(replaced)
        registry.fetch_model(f"{name}/{version}")  # raises unless that version is usable
        registry.set_champion_alias(name, version, expected_version=current)
    return current, version


@contextlib.contextmanager
def open_registry() -> Iterator["Registry"]:
    """Yield the registry, and convert the errors of MLflow and its backends to Failure."""
    uri = redact_uri(get_tracking_uri())
    try:
        with limit_retries(HTTP_RETRY_COUNT):
            yield Registry(create_client())
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("mlflow", "sqlalchemy", "requests", "botocore"):
            raise
        raise Failure(f"MLflow at {uri} failed: {redact_uri(str(error))}\nFix that, and run this again.") from None


@dataclass
class Registry:
    client: "MlflowClient"

    def list_names(self) -> list[str]:
        return sorted(model.name for model in iterate_pages(self.client.search_registered_models))

    def get_aliases(self, name: str) -> dict[str, int]:
        names = self.list_names()
        if name not in names:
            raise UserError(
                f"There is no model named {name!r}. {suggest_name(name, names)} `searchlab promote` registers one."
            )
        return {alias: int(version) for alias, version in self.client.get_registered_model(name).aliases.items()}

    def list_versions(self, name: str) -> list[VersionInfo]:
        aliases = self.get_aliases(name)
        return [
            VersionInfo(
                name=name,
                version=number,
                aliases=[alias for alias in aliases if aliases[alias] == number],
                created=version.creation_timestamp / 1000,
                run_id=version.run_id or None,
                tags=dict(version.tags),
            )
            for number, version in sorted(self._search_versions(name).items())
        ]

    def find_version(self, reference: str) -> "ModelVersion":
        name, alias, number = _parse_reference(reference)
        aliases = self.get_aliases(name)
        if number is None:
            if alias not in aliases:
                raise UserError(f"Model {name} has no alias {alias!r}. {suggest_name(alias, aliases)}")
            number = aliases[alias]
        versions = self._search_versions(name)
        if number not in versions:
            raise UserError(f"Model {name} has no version {number}. `searchlab models {name}` lists its versions.")
        return versions[number]

    def fetch_model(self, reference: str) -> RegisteredModel:
        version = self.find_version(reference)
        try:
            path = fetch_package(self.client, version)
        except CorruptModelError as error:
            hint = f"Restore the files of {version.name}/{version.version}, or promote its sweep again with --replace."
            raise CorruptModelError(f"{error} {hint}") from None
        manifest = ModelManifest.read_file(path)
        created = version.creation_timestamp / 1000
        return RegisteredModel(version.name, int(version.version), path, manifest, created, dict(version.tags))

    def find_champion(self, name: str) -> Champion | None:
        if name not in self.list_names() or CHAMPION_ALIAS not in self.get_aliases(name):
            return None
        version = self.find_version(name)
        manifest = None
        with contextlib.suppress(CorruptModelError):
            manifest = ModelManifest.read_file(fetch_package(self.client, version))
        return Champion(name, int(version.version), version.run_id, manifest)

    def register_version(self, name: str, package: Path, run_id: str, replaced: int | None) -> int:
        """Store `package` as a logged model, and register that as a new version that has no alias yet."""
        model = create_logged_model(self.client, name, run_id)
        upload_package(self.client, model, package)
        if name not in self.list_names():
            self.client.create_registered_model(name)
        version = self.client.create_model_version(
            name,
            model.artifact_location,  # MLflow would resolve a models:/ URI with its global client, not with this one
            run_id,
            _build_tags(ModelManifest.read_file(package), replaced),
            description=sanitize_value((package / CARD_FILE).read_text(encoding="utf-8")),
            model_id=model.model_id,
        )
        return int(version.version)

    def set_champion_alias(self, name: str, version: int, *, expected_version: int | None) -> None:
        """Call under `lock_model`. Aliases have no compare-and-set, so a race with another machine is only narrowed."""
        if self.get_aliases(name).get(CHAMPION_ALIAS) != expected_version:
            raise Failure(f"Another client moved {name}@{CHAMPION_ALIAS} meanwhile, so it was not set. Run this again.")
        self.client.set_registered_model_alias(name, CHAMPION_ALIAS, str(version))

    def lock_model(self, name: str) -> FileLock:
        """A server's lock is outside the workspace, because several workspaces on this machine may share the server."""
        if is_server_uri(self.client.tracking_uri):
            return FileLock(Path(tempfile.gettempdir(), f"searchlab-{os.getuid()}-{hash_text(name)}.lock"))
        return FileLock(get_workspace_directory() / "models" / f".{hash_text(name)}.lock")

    def _search_versions(self, name: str) -> dict[int, "ModelVersion"]:
        query = f'name = "{name}"' if "'" in name else f"name = '{name}'"
        return {int(version.version): version for version in iterate_pages(self.client.search_model_versions, query)}


def _build_tags(manifest: ModelManifest, replaced: int | None) -> dict[str, str]:
    tags = {
        "sweep": manifest.sweep,
        "trial": manifest.trial,
        "metric": manifest.metric,
        "value": manifest.value,
        "confirmed": manifest.confirmed and manifest.confirmed["mean"],
        "data": manifest.data and manifest.data.name,
        "data_fingerprint": manifest.data and manifest.data.fingerprint,
        "code_version": manifest.code_version,
        "caution": ", ".join(manifest.labels) or None,
        "replaced": replaced,
    }
    tags |= {f"params.{name}": value for name, value in manifest.params.items()}
    return {sanitize_key(key): sanitize_value(str(value)) for key, value in tags.items() if value is not None}


def _parse_reference(reference: str) -> tuple[str, str, int | None]:
    """Return the name, alias and version. The alias applies if the version is None."""
    match = re.fullmatch(r"(?:models:/)?([^@/]+)(?:@([^@/]+)|/v?([0-9]{1,9}))?", reference.strip())
    if not match:
        raise UserError(f"{reference!r} does not name a model. Write NAME, NAME@alias or NAME/version.")
    name, alias, version = match.groups()
    return name, alias or CHAMPION_ALIAS, int(version) if version else None
