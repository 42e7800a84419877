"""Log the files that this process and its forks use.

An audit hook sees what Python opens. What a C library opens raises no audit event, so `library_calls` reports the paths
that are passed to libraries.
"""

import atexit
import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from searchlab.provenance.access_log import ACCESS_FILE, AccessKind, LogSettings, append_record, record_output
from searchlab.provenance.file_listing import MISSING, read_signature
from searchlab.provenance.library_calls import monitor_library_calls
from searchlab.provenance.private_files import handle_access

SUBPROCESS_EVENTS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"}
DIRECTORY_EVENTS = {"os.mkdir", "os.rmdir", "shutil.rmtree"}
FILE_EVENTS = {"open", "os.rename", "os.remove", "os.truncate", "os.listdir", "os.scandir"}
AUDITED_EVENTS = FILE_EVENTS | DIRECTORY_EVENTS | SUBPROCESS_EVENTS
IGNORED_LISTERS = ("_fill_cache", "children", "_iter_files")
"""importlib's two functions that list each entry of `sys.path`, and our own."""


class _AccessLogger:
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._settings = LogSettings.read_file(directory)
        self._logged: set[tuple[str, str, str]] = set()

    def log_access(self, kind: AccessKind, name: str) -> None:
        path = os.path.abspath(name)  # noqa: PTH100 (pathlib is slow, and this runs for every `open`)
        if kind == "delegate":
            append_record(f"{self._directory}/{ACCESS_FILE}", (kind, "", ""))
        # A script that a subprocess runs is not in the sweep's snapshot, so it counts as data.
        elif self._is_data(path.removesuffix(".py") if kind == "open" else path):
            is_relative = not name.startswith("/") and os.getcwd() == self._settings.working_directory  # noqa: PTH109
            self._log_once(kind, path, os.path.normpath(name) if is_relative else path)

    def _is_data(self, path: str) -> bool:
        is_log = path.startswith(self._directory) or path == self._settings.output_log
        return not is_log and self._settings.path_filter.is_data(path)

    def _log_once(self, kind: AccessKind, path: str, name: str) -> None:
        signature = read_signature(path) if kind in ("read", "open") else ""
        record = (kind, name, signature)
        if signature != MISSING and record not in self._logged:
            self._logged.add(record)
            if kind == "write":
                record_output(self._settings.output_log, path)
            append_record(f"{self._directory}/{ACCESS_FILE}", record)


_logger: _AccessLogger | None = None
_is_suspended = ContextVar("is_suspended", default=False)


@contextlib.contextmanager
def suspend_logging() -> Iterator[None]:
    """Ignore this thread's accesses in the block, which are searchlab's own."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)


def log_file_accesses(directory: str | None) -> None:
    """Log to `directory`, which is an InputTracker's `log_directory`. None stops the logging."""
    global _logger
    _logger = None
    if directory:
        _install_hooks()
        _logger = _AccessLogger(directory)


@functools.cache  # once, because an audit hook cannot be removed
def _install_hooks() -> None:
    sys.addaudithook(_handle_audit_event)
    monitor_library_calls(_log_access)
    atexit.register(log_file_accesses, None)  # before the interpreter clears this module's globals


def _log_access(kind: AccessKind, path: Any) -> None:
    if _logger and not _is_suspended.get() and isinstance(path, str | bytes | os.PathLike):
        with contextlib.suppress(OSError, ValueError, TypeError):  # The caller reports an invalid path itself.
            _logger.log_access(kind, handle_access(kind, os.fsdecode(path)))


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in AUDITED_EVENTS or not _logger or _is_suspended.get():
        return
    if event == "open":
        _log_access(_classify_flags(arguments[2]), arguments[0])
    elif event in DIRECTORY_EVENTS:
        with contextlib.suppress(OSError, ValueError, TypeError):
            has_effect = event != "os.mkdir" or not os.path.lexists(arguments[0])
            if has_effect and arguments[-1] in (-1, None):
                handle_access("delete" if event == "shutil.rmtree" else "write", os.fsdecode(arguments[0]))
    elif event in SUBPROCESS_EVENTS:
        _log_access("delegate", "")
        for word in _split_command(arguments[0] if event == "os.system" else arguments[1]):
            directory = arguments[2] if event == "subprocess.Popen" else None
            _log_access("open", os.path.join(os.fsdecode(directory or ""), word))  # noqa: PTH118
    elif event in ("os.listdir", "os.scandir"):
        if sys._getframe().f_back.f_code.co_name not in IGNORED_LISTERS:  # type: ignore[union-attr]
            _log_access("list", arguments[0] or ".")
    elif event == "os.truncate" or arguments[-1] in (-1, None):  # With a `dir_fd`, the path is relative to that.
        for path in arguments[:2]:
            _log_access("write", path)


def _split_command(command: Any) -> list[str]:
    """Return each argument, and each word of an argument that is a script or `--option=value`, but no programs."""
    items = command if isinstance(command, list | tuple) else [command]
    arguments = [os.fsdecode(item) for item in items if isinstance(item, str | bytes | os.PathLike)]
    words = arguments + re.findall(r"[\w./+-]+", " ".join(arguments))
    return [word for word in words if not ("bin/" in word and os.access(word, os.X_OK))]


def _classify_flags(flags: int) -> AccessKind:
    if flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
        return "write"
    return "open" if flags & os.O_RDWR else "read"
