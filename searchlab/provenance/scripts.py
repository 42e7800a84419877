"""Find the program and the scripts that a space's `command` names."""

import os
import re
import shutil
import sys
from collections.abc import Collection, Sequence
from importlib.util import decode_source
from pathlib import Path

from searchlab.errors import UserError, suggest_name
from searchlab.provenance.discovery import list_module_files, read_imported_files

SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".pl", ".rb")
MAX_SCRIPT_BYTES = 2**20


def get_search_path() -> str:
    """Return PATH for a command. Unless another environment is active, `python` is the one that runs searchlab."""
    directories = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    is_activated = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_DEFAULT_ENV", "base") != "base"
    return os.pathsep.join(reversed(directories) if is_activated else directories)


def check_program(name: str, directory: Path, stored_names: Collection[str] = ()) -> None:
    """Raise UserError unless `name` is executable, or is a script, whose copy in the snapshot will be."""
    path = directory / name
    if "${" in name or shutil.which(str(path) if "/" in name else name, path=get_search_path()):
        return
    if "/" in name and (os.path.normpath(name) in stored_names or _has_shebang(path)):
        return
    if path.is_file():
        example = f"[python, {name}, ...]" if name.endswith(".py") else f"./{name}, and make it executable"
        raise UserError(f"{name} is not a program on PATH. Write {example}.")
    hint = " Make each argument a separate item of the list." if " " in name else ""
    raise UserError(f"the program {name} was not found{f' in {directory}' if '/' in name else ' on PATH'}.{hint}")


def find_scripts(words: Sequence[str], directory: Path) -> dict[str, Path]:
    """Return the existing scripts among `words`, by word. `-m package.module` counts as one."""
    scripts: dict[str, Path] = {}
    for previous_word, word in zip(["", *words], words, strict=False):
        path = Path(os.path.normpath(directory / word))
        if previous_word == "-m":
            names = list_module_files(directory, f"{word}.__main__")
            scripts |= {f"-m {name}": directory / name for name in {*names, *list_module_files(directory, word)}}
        elif _is_script(path) and (word != words[0] or ("/" in word and path.is_relative_to(directory))):
            scripts[word] = path
    return scripts


def check_scripts_exist(words: Sequence[str], directory: Path) -> None:
    """Raise UserError if the interpreter's first operand looks like a script, and there is no such file."""
    word = next((word for word in words[1:] if not word.startswith("-")), "")
    path = directory / word
    if re.fullmatch(r"[^\s=$]+", word) and path.suffix.lower() in SCRIPT_SUFFIXES and not path.exists():
        siblings = [sibling.name for sibling in path.parent.glob(f"*{path.suffix}")]
        hint = suggest_name(path.name, siblings) if siblings else ""
        raise UserError(f"{path} does not exist. The path is relative to the space file. {hint}".rstrip())


def read_scripts(root: Path, paths: Sequence[Path]) -> dict[str, str]:
    """Return the scripts under `root`, what they import, and the scripts that they run, by path relative to `root`."""
    files: dict[str, str] = {}
    pending = list(paths)
    while pending:
        path = pending.pop()
        if not path.is_relative_to(root) or path.relative_to(root).as_posix() in files:
            continue
        if path.suffix == ".py":
            for base in {root, path.parent}:  # A script imports its siblings, and a module imports from the root.
                for name, text in read_imported_files(base, [path.relative_to(base).as_posix()]).items():
                    files[(base / name).relative_to(root).as_posix()] = text
        else:
            text = files[path.relative_to(root).as_posix()] = decode_source(path.read_bytes())
            pending += find_scripts(["", *re.findall(r"[\w./-]+", text)], root).values()
    return files


def _is_script(path: Path) -> bool:
    try:
        is_small_file = path.is_file() and path.stat().st_size <= MAX_SCRIPT_BYTES
    except (OSError, ValueError):  # The word is no valid path.
        return False
    return is_small_file and (path.suffix.lower() in SCRIPT_SUFFIXES or _has_shebang(path))


def _has_shebang(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False
