"""Find a trainable's source files by following its imports, without running them."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import decode_source, find_spec
from pathlib import Path, PurePosixPath

from searchlab.provenance.syntax import extract_references


def list_module_files(root: Path, module: str) -> list[str]:
    """Return the files under `root` that importing `module` executes."""
    parts = module.split(".")
    if not all(parts) or parts[0] == "searchlab" or parts[0] in sys.stdlib_module_names:
        return []
    packages = ["/".join(parts[:depth]) + "/__init__.py" for depth in range(1, len(parts) + 1)]
    return [file for file in (*packages, "/".join(parts) + ".py") if (root / file).is_file()]


def read_user_files(root: Path, module: str) -> dict[str, str]:
    """Return the text of `module` and of every file under `root` that it imports, by path relative to `root`."""
    return read_imported_files(root, list_module_files(root, module))


def read_imported_files(root: Path, names: Sequence[str], texts: Mapping[str, str] | None = None) -> dict[str, str]:
    """As `read_user_files`, starting from the files `names`. Those in `texts` need not exist."""
    files: dict[str, str] = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        if name not in files:
            files[name] = texts[name] if texts and name in texts else decode_source((root / name).read_bytes())
            package = PurePosixPath(name).parent.parts
            for imported in extract_references(files[name], root / name).imports:
                pending += list_module_files(root, imported.resolve_name(package))
    return files


def read_installed_files(module: str) -> dict[str, bytes]:
    """Return the files of `module` and the targets of their relative imports, by path relative to its directory."""
    spec = find_spec(module)
    if not spec or not spec.origin:
        raise ModuleNotFoundError(f"No module named {module!r}")
    origin = Path(spec.origin)
    files: dict[str, bytes] = {}
    pending = list(origin.parent.rglob("*.py")) if spec.submodule_search_locations else [origin]
    while pending:
        path = pending.pop()
        name = os.path.relpath(path, origin.parent)
        if name not in files:
            files[name] = path.read_bytes()
            pending += _iter_relative_imports(files[name], path)
    return files


def _iter_relative_imports(code: bytes, path: Path) -> Iterator[Path]:
    for level, parts in extract_references(code, path).imports:
        if level and parts:
            stem = path.parents[level - 1].joinpath(*parts)
            yield from filter(Path.is_file, (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"))
