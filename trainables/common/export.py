"""An exported model: a JSON file of settings and a safetensors file of weights."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import ClassVar

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from searchlab.workspace import check_format


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """The schema of the JSON file. Each model's subclass names its two files and adds its fields.

    It is not a pydantic model, so that the trainables run on GPU images that lack pydantic.
    """

    SETTINGS_FILE: ClassVar[str]
    WEIGHTS_FILE: ClassVar[str]

    format: int = 1


def save_export(directory: Path, settings: ExportSettings, weights: Mapping[str, Tensor]) -> None:
    settings_path = directory / settings.SETTINGS_FILE
    weights_path = directory / settings.WEIGHTS_FILE
    save_file({name: weight.cpu().contiguous() for name, weight in weights.items()}, weights_path)
    settings_path.write_text(json.dumps(asdict(settings), indent=1))
    shutil.copymode(settings_path, weights_path)  # safetensors ignores the umask: only the owner could read the file


def load_settings[Settings: ExportSettings](directory: Path, schema: type[Settings]) -> Settings:
    document = json.loads((directory / schema.SETTINGS_FILE).read_bytes())
    check_format(document["format"], schema.format, f"The model in {directory}")
    for field in fields(schema):
        if isinstance(field.type, type) and is_dataclass(field.type):
            document[field.name] = field.type(**document[field.name])
    return schema(**document)


def load_weights(directory: Path, settings: ExportSettings, network: nn.Module, device: str) -> None:
    """Replace the tensors of `network`, which may be on the meta device, with the exported ones on `device`."""
    network.load_state_dict(load_file(directory / settings.WEIGHTS_FILE, device), assign=True)
