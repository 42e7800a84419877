"""The names and files of image encoders on Hugging Face. Only JSON and safetensors files are downloaded."""

import hashlib
import json
import re
from pathlib import Path
from typing import Literal

from searchlab.errors import UserError

HUB_PREFIX = "hf-hub:"
MAX_TIMEOUT_SECONDS = 86_400
"""A much larger HF_HUB_ETAG_TIMEOUT overflows in the HTTP client."""
WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
CONFIG_FILES = {"timm": (CONFIG_FILE,), "dinov2": (CONFIG_FILE, "preprocessor_config.json")}
_DINOV2_MODEL_TYPES = ("dinov2", "dinov2_with_registers")


def is_hub_name(name: str) -> bool:
    """Return whether `name` is `owner/model[@revision]`. A registered model's `NAME/version` needs HUB_PREFIX."""
    return name.startswith(HUB_PREFIX) or bool(re.fullmatch(r"\w[\w.-]*/(?!v?\d+$)[\w.-]+(@.+)?", name))


def parse_hub_name(name: str) -> tuple[str, str | None]:
    """Return the repository and the revision."""
    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    return repository, revision or None


def fetch_snapshot(name: str, *, include_weights: bool = True) -> Path:
    """Return the model's directory in the Hugging Face cache. The directory's name is the commit hash."""
    repository, revision = parse_hub_name(name)
    directory = fetch_file(repository, CONFIG_FILE, revision).parent
    family = detect_family(directory, repository)
    for filename in CONFIG_FILES[family]:
        fetch_file(repository, filename, directory.name)
    if include_weights:
        fetch_file(repository, WEIGHTS_FILE, directory.name)
    return directory


def detect_family(directory: Path, name: str = "The model") -> Literal["timm", "dinov2"]:
    try:
        config = dict(json.loads((directory / CONFIG_FILE).read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{name} has an invalid configuration: {directory / CONFIG_FILE}.") from None
    if "architecture" in config:
        return "timm"
    model_type = config.get("model_type", "unknown")
    if model_type in _DINOV2_MODEL_TYPES:
        return "dinov2"
    raise UserError(
        f"{name} is not an image encoder from timm or DINOv2: its model type is {model_type!r}. "
        "Use a model such as timm/convnext_tiny.fb_in1k or facebook/dinov2-small."
    )


def compute_snapshot_digest(directory: Path) -> str:
    """Hash the files that determine the features: the weights, the architecture and the preprocessing."""
    digest = hashlib.sha256()
    for filename in (*CONFIG_FILES[detect_family(directory)], WEIGHTS_FILE):
        with (directory / filename).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def find_cached_file(repository: str, filename: str, revision: str | None = None) -> Path | None:
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        path = try_to_load_from_cache(repository, filename, revision=revision)
    except errors.HFValidationError:
        return None
    return Path(path) if isinstance(path, str) else None


def fetch_file(repository: str, filename: str, revision: str | None = None) -> Path:
    """Return the file's path in the Hugging Face cache. Only a cache miss makes a network request."""
    from huggingface_hub import constants, errors, hf_hub_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        cached_path = find_cached_file(repository, filename, revision)
        return cached_path or Path(hf_hub_download(repository, filename, revision=revision))
    except errors.HFValidationError as error:
        raise UserError(f"{repository!r} is not a valid Hugging Face model name: {error}") from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{repository} has no revision {revision} on Hugging Face.") from None
    except errors.RemoteEntryNotFoundError:
        raise UserError(
            f"{repository} has no {filename} on Hugging Face. Use a timm or DINOv2 model with safetensors weights."
        ) from None
    except OSError as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is not None and response.status_code in (401, 403, 404):
            raise UserError(
                f"Hugging Face has no model {repository}, or denies access to it (HTTP {response.status_code}). "
                "Check the name. For a private or gated model, run `hf auth login`."
            ) from None
        revision_option = f" --revision {revision}" if revision else ""
        raise UserError(
            f"Cannot download {repository} from Hugging Face: {error.__cause__ or error}. Without network access, run "
            f"`hf download {repository}{revision_option}` on another machine and set HF_HOME to a copy of its cache."
        ) from error
