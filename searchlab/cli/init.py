"""The `init` command."""

import re
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import typer

from searchlab.cli.output import JsonFlag, get_console, print_json
from searchlab.errors import UserError

Example = Literal[
    "function", "torchvision", "sklearn", "lightning", "transformers", "xgboost", "lightgbm", "hydra", "torchrun"
]
SCRIPT_NAME = re.compile(r"digits_\w+\.py")


def write_example(
    directory: Annotated[Path, typer.Argument(file_okay=False, help="The output directory.")] = Path(),
    example: Annotated[Example, typer.Option(help="The example to copy.")] = "function",
    as_json: JsonFlag = False,
) -> None:
    """Write a working trainable and space file to start from."""
    spaces = files("searchlab.spaces")
    space_text = (spaces / "examples" / f"{example}.yaml").read_text()
    script_name = SCRIPT_NAME.findall(space_text)[0]
    space_text = space_text.replace(script_name, "trainable.py")
    contents = {
        directory / "trainable.py": (spaces / "examples" / script_name).read_text(),
        directory / "space.yaml": f"# yaml-language-server: $schema=space.schema.json\n{space_text}",
        directory / "space.schema.json": (spaces / "schema.json").read_text(),
    }
    existing_paths = ", ".join(str(path) for path in contents if path.exists())
    if existing_paths:
        raise UserError(f"That would overwrite {existing_paths}. Name another directory: `searchlab init DIRECTORY`.")
    directory.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_text(content)
    if as_json:
        print_json({"files": [str(path) for path in contents]})
    else:
        get_console().print(f"Wrote {', '.join(map(str, contents))}.")
        get_console().print(f"Run it: searchlab sweep {shlex.quote(str(directory / 'space.yaml'))}")
