"""The code that a model package bundles, and the requirements that it pins instead."""

import functools
import json
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from searchlab.provenance.built_ins import BUILT_IN_PACKAGE
from searchlab.provenance.source import Source
from searchlab.provenance.syntax import extract_references


def write_sources(source: Source, archive_path: Path) -> None:
    """Write a zip of searchlab, the user's files, and the packages that they import and no index could supply."""
    files = {name: text.encode() for name, text in source.python_files.items()}
    user_modules = {Path(name).parts[0].removesuffix(".py") for name in files}
    visited = {"searchlab", "__main__", *sys.stdlib_module_names, *user_modules}
    pending = [(source.model or source.module).partition(":")[0].partition(".")[0], *_iter_top_level_imports(files)]
    while pending:
        module = pending.pop()
        if module not in visited and _is_local_module(module):
            module_files = _read_python_files(module)
            files |= module_files
            pending += _iter_top_level_imports(module_files)
        visited.add(module)
    for package in ("searchlab", BUILT_IN_PACKAGE):  # an editable install maps each from a directory of its own
        files |= _read_python_files(package)
    with zipfile.ZipFile(archive_path, "w") as archive:
        for name in sorted(files):  # without timestamps, so that the same code gives the same bytes
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)


def pin_requirements(modules: Iterable[str]) -> list[str]:
    """Return a pinned requirement for each distribution that provides one of the top-level `modules`."""
    distributions = {name for module in modules for name in _get_module_distributions().get(module, ())}
    return sorted(map(_pin_requirement, distributions - {"searchlab"}))


def _pin_requirement(distribution: str) -> str:
    origin = _read_direct_url(distribution)
    if not origin:
        return f"{distribution}=={metadata.version(distribution).partition('+')[0]}"  # PyPI has no +cpu or +cu128
    if vcs_info := origin.get("vcs_info"):
        return f"{distribution} @ {vcs_info['vcs']}+{origin['url']}@{vcs_info['commit_id']}"
    return f"{distribution} @ {origin['url']}"  # on an index, this name could belong to an unrelated package


@functools.cache
def _get_module_distributions() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def _is_local_module(module: str) -> bool:
    """Return whether `module` belongs to no distribution, or only to editable installs."""
    origins = map(_read_direct_url, _get_module_distributions().get(module, ()))
    return all(origin.get("dir_info", {}).get("editable") for origin in origins)


def _read_direct_url(distribution: str) -> dict:
    """Return where `distribution` was installed from (PEP 610), or {} if that was an index."""
    installed = metadata.distribution(distribution)
    if (installed.read_text("INSTALLER") or "").strip() == "conda":  # its direct_url.json names the build directory
        return {}
    return json.loads(installed.read_text("direct_url.json") or "{}")


def _read_python_files(module: str) -> dict[str, bytes]:
    """Return the source files of `module`, by path relative to a `sys.path` entry."""
    spec = find_spec(module)
    if not spec:
        return {}
    if spec.submodule_search_locations is None and spec.origin and spec.origin.endswith(".py"):
        return {f"{module}.py": Path(spec.origin).read_bytes()}
    return {
        f"{module.replace('.', '/')}/{path.relative_to(directory).as_posix()}": path.read_bytes()
        for directory in spec.submodule_search_locations or ()
        for path in Path(directory).rglob("*.py")
    }


def _iter_top_level_imports(files: Mapping[str, bytes]) -> Iterator[str]:
    for code in files.values():
        yield from (parts[0] for level, parts in extract_references(code).imports if level == 0)
