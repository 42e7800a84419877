"""Report the paths that code passes to libraries such as pyarrow, h5py and sqlite3, which open files in C.

`sys.monitoring` calls back once for each function and each call in the user's code. Unless its name suggests file
access, the callback disables itself there, so that training runs at full speed.
"""

import atexit
import functools
import glob
import os
import re
import sqlite3
import sys
from collections.abc import Callable
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

from searchlab.provenance.access_log import AccessKind
from searchlab.provenance.data_paths import STANDARD_LIBRARY_DIRECTORY, WRITE_FUNCTION
from searchlab.provenance.file_listing import ALL_FILES, list_matching_files

TOOL_ID = 4
"""`sys.monitoring` reserves 0, 1, 2 and 5 for debuggers, coverage, profilers and optimizers."""
READ_FUNCTION = re.compile(r"_?(im)?(read|load|scan|from_)|dataset$|Parquet(File|Dataset)$")
OPEN_FUNCTION = re.compile(r"open|connect$|File$|Dataset$|Store$|Capture$|Reader$|memory_map$")
DIRECTORY_FUNCTION = re.compile(r"(read|scan)_(table|parquet|csv|ipc)$|dataset$|ParquetDataset$")
PATH_PARAMETER = re.compile(r"(?i)(f|fp|fname|name|source|dest|base_dir|where|uri|url|database)$|.*(path|file)")
SQLITE_WRITE_ACTIONS = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_DELETE}
"""A schema change counts as one of these. SQLite also authorizes an UPDATE of its schema table when it only reads."""
NON_USER_PREFIXES = (STANDARD_LIBRARY_DIRECTORY, "<", f"{Path(__file__).parents[1]}/")

AccessCallback = Callable[[AccessKind, Any], None]


def monitor_library_calls(log_access: AccessCallback) -> None:
    monitoring = sys.monitoring
    monitoring.use_tool_id(TOOL_ID, "searchlab")
    monitoring.register_callback(TOOL_ID, monitoring.events.PY_START, functools.partial(_handle_start, log_access))
    monitoring.register_callback(TOOL_ID, monitoring.events.CALL, functools.partial(_handle_call, log_access))
    monitoring.set_events(TOOL_ID, monitoring.events.PY_START)
    for event in (monitoring.events.PY_START, monitoring.events.CALL):
        atexit.register(monitoring.register_callback, TOOL_ID, event, None)  # before this module's globals are cleared
    sqlite3.connect = sqlite3.dbapi2.connect = _wrap_sqlite_connect(sqlite3.connect, log_access)


def _handle_start(log_access: AccessCallback, code: CodeType, _offset: int) -> object:
    """Log the path arguments of a library's Python function."""
    if "site-packages/" not in code.co_filename and "dist-packages/" not in code.co_filename:
        if not code.co_filename.startswith(NON_USER_PREFIXES):
            sys.monitoring.set_local_events(TOOL_ID, code, sys.monitoring.events.CALL)
        return sys.monitoring.DISABLE
    name = code.co_qualname.removesuffix(".__init__").rpartition(".")[2]
    kind = _classify_function(name)
    parameters = kind and list(filter(PATH_PARAMETER.match, code.co_varnames[: code.co_argcount]))
    if not kind or not parameters:
        return sys.monitoring.DISABLE
    arguments = sys._getframe(1).f_locals
    mode = arguments.get("mode")
    if kind == "open" and isinstance(mode, str) and mode in ("r", "rb", "w", "wb"):
        kind = "read" if mode[0] == "r" else "write"
    _log_paths(log_access, kind, name, arguments.get(parameters[0]))
    return None


def _handle_call(log_access: AccessCallback, _code: CodeType, _offset: int, function: Any, argument: Any) -> object:
    """Log the first argument of a compiled function that the user's code calls."""
    # Plain functions, Cython's and compiled methods are all descriptors. Importing `inspect` would delay each process.
    if not isinstance(function, type | BuiltinFunctionType | MethodType) and not hasattr(type(function), "__get__"):
        return sys.monitoring.DISABLE
    name = getattr(function, "__name__", "")
    kind = _classify_function(name)
    implementation = function.__init__ if isinstance(function, type) else getattr(function, "__func__", function)  # type: ignore[misc]
    module = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    if not kind or isinstance(implementation, FunctionType) or module in sys.stdlib_module_names:
        return sys.monitoring.DISABLE
    if isinstance(argument, str | os.PathLike | list):
        _log_paths(log_access, kind, name, argument)
    elif kind == "write" and name != "write":  # as in `index.save(path)`, where the first argument is `index`
        log_access("delegate", "")
    else:
        return sys.monitoring.DISABLE
    return None


def _classify_function(name: str) -> AccessKind | None:
    if WRITE_FUNCTION.search(name):
        return "write"
    if READ_FUNCTION.match(name):
        return "read"
    return "open" if OPEN_FUNCTION.search(name) else None


def _log_paths(log_access: AccessCallback, kind: AccessKind, function_name: str, argument: Any) -> None:
    """A reader of tables also takes a list of files, a directory or a glob pattern."""
    if kind != "read" or not DIRECTORY_FUNCTION.match(function_name):
        log_access(kind, argument)
        return
    for item in argument if isinstance(argument, list) else [argument]:
        if isinstance(item, str | os.PathLike):
            name = os.path.expanduser(os.fsdecode(item))  # noqa: PTH111
            pattern = f"{name}/{ALL_FILES}"
            paths = glob.glob(name, recursive=True) if "*" in name else [name, pattern, *list_matching_files(pattern)]  # noqa: PTH207
            for path in paths:
                log_access("read", path)


def _wrap_sqlite_connect(connect: Callable[..., sqlite3.Connection], log_access: AccessCallback) -> Callable:
    """SQLite opens every database for writing, so only the statements tell an input from an output."""

    @functools.wraps(connect)
    def connect_and_log(*arguments: Any, **options: Any) -> sqlite3.Connection:
        connection = connect(*arguments, **options)
        database = os.fsdecode(arguments[0] if arguments else options["database"])
        path = database.removeprefix("file:").partition("?")[0] if database.startswith("file:") else database

        def log_write(action: int, table: str | None, _column: object, schema: str | None, _trigger: object) -> int:
            is_write = action in SQLITE_WRITE_ACTIONS or (action == sqlite3.SQLITE_UPDATE and table != "sqlite_master")
            if is_write and schema == "main" and path not in ("", ":memory:"):
                log_access("write", path)
            return sqlite3.SQLITE_OK

        log_access("read", path)
        connection.set_authorizer(log_write)
        return connection

    return connect_and_log
