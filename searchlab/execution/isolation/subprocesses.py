"""Make a new interpreter that a trial starts, such as a DataLoader's or joblib's worker, import the sweep's code."""

import marshal
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from searchlab.provenance.file_access import log_file_accesses
from searchlab.provenance.importer import InMemoryImporter
from searchlab.provenance.private_files import keep_resolved_paths_private
from searchlab.trial_channel import find_trial, is_first_rank

SETTINGS_FILE = ".settings"
SITECUSTOMIZE = """\
import sys

if sys.prefix == {prefix!r}:
    sys.path.append({package_parent!r})
    from searchlab.execution.isolation.subprocesses import initialize_subprocess

    initialize_subprocess(__file__)
"""


class _ProjectImporter(InMemoryImporter):
    """Applies only while `root` is in `sys.path`, so that an unrelated program can have modules of the same names."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = super().find_spec(fullname)
        return spec if spec and os.path.realpath(self.root) in map(os.path.realpath, sys.path) else None


def configure_subprocesses(
    directory: Path, root: str | None, files: Mapping[str, bytes], access_log_directory: str
) -> None:
    """Write a `sitecustomize` module to `directory`, and put that first in PYTHONPATH."""
    (directory / SETTINGS_FILE).write_bytes(marshal.dumps((root, dict(files), access_log_directory)))
    code = SITECUSTOMIZE.format(prefix=sys.prefix, package_parent=str(Path(__file__).parents[3]))
    (directory / "sitecustomize.py").write_text(code, encoding="utf-8")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))


def initialize_subprocess(sitecustomize_path: str) -> None:
    directory = Path(sitecustomize_path).parent
    shadowed = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if Path(entry) != directory])
    if shadowed and shadowed.loader:
        shadowed.loader.exec_module(module_from_spec(shadowed))
    root, files, access_log_directory = marshal.loads((directory / SETTINGS_FILE).read_bytes())
    if root:
        sys.meta_path.insert(0, _ProjectImporter(root, files))
    trial = find_trial()
    if trial:
        keep_resolved_paths_private()
    if trial and "rank_terminal" in trial and not is_first_rank():
        for descriptor in filter(os.isatty, (1, 2)):
            os.dup2(os.open(trial["rank_terminal"], os.O_WRONLY | os.O_NOCTTY), descriptor)
    log_file_accesses(access_log_directory)
