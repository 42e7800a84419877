"""Import a user's code from the snapshot that a sweep stores."""

import contextlib
import linecache
import sys
import traceback
from collections.abc import Iterator

from searchlab.errors import UserError
from searchlab.provenance.importer import InMemoryImporter


class SnapshotImporter(InMemoryImporter):
    """Imports the stored files under their original paths, whether or not those exist on this machine."""

    def install(self) -> None:
        """Put this importer first in `sys.meta_path`, in place of any other snapshot's."""
        for previous in [finder for finder in sys.meta_path if isinstance(finder, SnapshotImporter)]:
            if previous.root == self.root and previous.files == self.files:
                return
            previous._unload_modules()
            sys.meta_path.remove(previous)
        self._unload_modules()
        sys.meta_path.insert(0, self)
        for name, code in self.files.items():  # tracebacks must show the code that ran, even if the file was edited
            path = f"{self.root}/{name}"
            linecache.cache[path] = (len(code), None, code.decode().splitlines(keepends=True), path)
        if self.root not in sys.path:
            sys.path.append(self.root)  # for sibling modules that are imported by a computed name

    def _unload_modules(self) -> None:
        for name in [name for name in sys.modules if self.find_spec(name)]:
            del sys.modules[name]


@contextlib.contextmanager
def report_import_errors(module: str) -> Iterator[None]:
    """Convert an exception in the user's code to a UserError with its traceback, less the importlib frames.

    The code sees no command-line arguments, as in a trial.
    """
    arguments = sys.argv
    sys.argv = [f"{module}.py"]
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        start = next((index for index, frame in enumerate(frames) if frame.name == "<module>"), len(frames))
        lines = traceback.format_list([frame for frame in frames[start:] if "importlib" not in frame.filename])
        details = "".join([*lines, *traceback.format_exception_only(error)]).rstrip()
        raise UserError(f"Importing {module} failed:\n{details}") from None
    finally:
        sys.argv = arguments
