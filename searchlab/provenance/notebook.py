"""Turn a function or class that has no module of its own, as in a notebook, into the source of one."""

import ast
import base64
import contextlib
import hashlib
import inspect
import io
import linecache
import pickle
import symtable
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from searchlab.errors import UserError
from searchlab.filesystem import create_file_atomically
from searchlab.workspace import get_workspace_directory

MAX_EMBEDDED_BYTES = 2**16
"""A larger value is stored in the workspace, because the source is part of sweep.json."""
MAX_VALUE_BYTES = 2**30
VALUE_DIRECTORY = "notebook-values"
LOADER_SOURCE = """\
def _load_value(file):
    import pickle

    with file:
        unpickler = type("Unpickler", (pickle.Unpickler,), {"persistent_load": lambda _, name: globals()[name]})
        return unpickler(file).load()
"""
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def create_reference(value: Any, module: str) -> tuple[str, str | None]:
    """Return `module:name` for a function or class, and the source of that module unless it can be imported."""
    name = getattr(value, "__name__", "")
    if not name.isidentifier() or not callable(value):
        raise UserError(f"{value!r:.100} has no name by which trials could import it. Define it with `def` or `class`.")
    if _is_importable(value):
        return f"{value.__module__}:{name}", None
    writer = _ModuleWriter()
    writer.add_name(name, value)
    return f"{module}:{name}", "\n\n".join([*writer.headers, *writer.statements]) + "\n"


class _ModuleWriter:
    """Writes a statement for each name after those for the names that it uses."""

    def __init__(self) -> None:
        self.headers: dict[str, None] = {}
        self.statements: list[str] = []
        self._values: dict[str, Any] = {}

    def add_name(self, name: str, value: Any) -> None:
        if name in self._values:
            if self._values[name] is not value:
                raise UserError(
                    f"it uses two objects that are both named {name}. Run the cells that define them again."
                )
            return
        self._values[name] = value
        if isinstance(value, ModuleType):
            self.statements.append(f"import {value.__name__}" + ("" if name == value.__name__ else f" as {name}"))
        elif _is_importable(value):
            self.statements.append(f"from {value.__module__} import {value.__name__} as {name}")
        elif _is_definition(value) and name != value.__name__:
            self.add_name(value.__name__, value)
            self.statements.append(f"{name} = {value.__name__}")
        elif _is_definition(value):
            self._add_definition(value)
        else:
            self.statements.append(f"{name} = {self._format_value(name, value)}")

    def _add_definition(self, value: Any) -> None:
        node = _find_definition(value)
        source = ast.unparse(node)
        variables = _get_variables(value)
        if "annotations" in variables and inspect.getmodule(variables["annotations"]) is sys.modules.get("__future__"):
            self.headers = {"from __future__ import annotations": None} | self.headers
        names = sorted(set(_iter_global_names(symtable.symtable(source, "<cell>", "exec"))) & variables.keys())
        for name in names:
            if name == "get_ipython":
                raise UserError(f"{node.name} uses an IPython magic or a `!` command, which trials cannot run.")
            if not name.startswith("__"):
                self.add_name(name, variables[name])
        for attribute in ast.walk(node):  # `import sklearn.metrics` binds only `sklearn`.
            name = ast.unparse(attribute) if isinstance(attribute, ast.Attribute) else ""
            module = sys.modules.get(name)
            if module and module.__name__ == name and name.partition(".")[0] in names:
                self.statements.append(f"import {name}")
        self.statements.append(source)

    def _format_value(self, name: str, value: Any) -> str:
        if type(value) in (str, int, float, bool, type(None), tuple, list, dict):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                text = repr(value)
                if len(text) <= MAX_EMBEDDED_BYTES and repr(ast.literal_eval(text)) == text:
                    return text
        content = self._pickle_value(name, value)
        self.headers[LOADER_SOURCE] = None
        if len(content) <= MAX_EMBEDDED_BYTES:
            encoded = base64.b64encode(content)
            return f"_load_value(__import__('io').BytesIO(__import__('base64').b64decode({encoded!r})))"
        path = get_workspace_directory() / VALUE_DIRECTORY / hashlib.sha256(content).hexdigest()[:32]
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with create_file_atomically(path) as temp_path:
                temp_path.write_bytes(content)
        self.statements.append("from searchlab.workspace import get_workspace_directory as _get_workspace_directory")
        return f"_load_value((_get_workspace_directory() / '{VALUE_DIRECTORY}/{path.name}').open('rb'))"

    def _pickle_value(self, name: str, value: Any) -> bytes:
        def get_persistent_id(_: object, item: Any) -> str | None:
            if not _is_definition(item) or _is_importable(item) or item.__module__ != "__main__":
                return None
            self.add_name(item.__name__, item)
            return item.__name__

        hint = "Create it inside the function, or in a module that the notebook imports."
        too_large = UserError(f"it uses {name}, which is larger than {MAX_VALUE_BYTES // 2**30} GiB. {hint}")
        if isinstance(getattr(value, "nbytes", None), int) and value.nbytes > MAX_VALUE_BYTES:
            raise too_large
        file = io.BytesIO()
        try:
            type("Pickler", (pickle.Pickler,), {"persistent_id": get_persistent_id})(file, protocol=5).dump(value)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"it uses {name}, which cannot be sent to trials: {error}. {hint}") from None
        if file.tell() > MAX_VALUE_BYTES:
            raise too_large
        return file.getvalue()


def _is_importable(value: Any) -> bool:
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return False
    return getattr(sys.modules.get(module), name, None) is value


def _is_definition(value: Any) -> bool:
    if inspect.isclass(value):
        return True
    return inspect.isroutine(value) and not inspect.ismethod(value) and inspect.isfunction(_unwrap_named(value))


def _unwrap_named(function: Any) -> Any:
    return inspect.unwrap(function) if getattr(function, "__name__", "").isidentifier() else None


def _list_functions(value: Any) -> list[Any]:
    """Return `value`, or its methods, as far as they have source code."""
    members = [getattr(member, "__func__", member) for member in vars(value).values()]
    functions = map(inspect.unwrap, filter(inspect.isroutine, members if inspect.isclass(value) else [value]))
    return [
        function for function in functions if inspect.isfunction(function) and function.__module__ == value.__module__
    ]


def _get_variables(value: Any) -> Mapping[str, Any]:
    """Return the globals and the closure that the definition of `value` sees."""
    variables = dict(vars(sys.modules[value.__module__]))
    for function in _list_functions(value):
        if linecache.getlines(function.__code__.co_filename):
            variables |= function.__globals__ | inspect.getclosurevars(function).nonlocals
    return variables


def _find_definition(value: Any) -> Definition:
    """`inspect.getsource` cannot find a class in a cell, so search the cells of its methods, and then the latest."""
    codes = [function.__code__ for function in _list_functions(value)]
    for code in codes:
        for node in _iter_definitions("".join(linecache.getlines(code.co_filename)), value.__name__):
            first_line = min(item.lineno for item in (node, *node.decorator_list))
            if first_line <= code.co_firstlineno <= (node.end_lineno or 0):
                return node
    module = sys.modules[value.__module__]
    path = Path(getattr(module, "__file__", ""))
    texts = [path.read_text("utf-8")] if path.is_file() else reversed(vars(module).get("In", []))
    for text in texts if inspect.isclass(value) else ():
        for node in _iter_definitions(text, value.__name__):
            return node
    raise UserError(f"the source code of {value.__name__} is not available. Define it in a cell or in a file.")


def _iter_definitions(text: str, name: str) -> Iterator[Definition]:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    with contextlib.suppress(SyntaxError):
        nodes = list(ast.walk(ast.parse(shell.transform_cell(text) if shell else text)))
        yield from (node for node in reversed(nodes) if isinstance(node, Definition) and node.name == name)


def _iter_global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for child in table.get_children():
        yield from _iter_global_names(child)
