"""Static analysis of Python source: the modules that it imports and the string constants that it contains."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from searchlab.provenance.data_paths import WRITE_FUNCTION


class Import(NamedTuple):
    """A dotted name that may be a module. `from a import b` gives both `a` and `a.b`."""

    level: int
    """The number of leading dots: 0 for an absolute import."""
    parts: tuple[str, ...]

    def resolve_name(self, package: tuple[str, ...]) -> str:
        """Return the absolute module name for an import statement that is in `package`."""
        base = package[: len(package) + 1 - self.level] if self.level else ()
        return ".".join(base + self.parts)


@dataclass(frozen=True)
class ModuleReferences:
    imports: list[Import]
    strings: set[str]


def extract_references(code: str | bytes, filename: str | Path = "<unknown>") -> ModuleReferences:
    """Return the imports and string constants at any depth of `code`. A SyntaxError names `filename`."""
    imports = []
    strings = set()
    for node in ast.walk(ast.parse(code, filename)):
        match node:
            case ast.Import(names=aliases):
                imports += [Import(0, tuple(alias.name.split("."))) for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=level):
                base = tuple(module.split(".")) if module else ()
                imports.append(Import(level, base))
                imports += [Import(level, (*base, alias.name)) for alias in aliases]
            case ast.Constant(value=str(text)):
                strings.add(text)
    return ModuleReferences(imports, strings)


def extract_input_strings(code: str | bytes) -> set[str]:
    """Return the string constants that may name an input: not docstrings, the main block's, or a writer's arguments."""
    tree = ast.parse(code)
    tree.body = [node for node in tree.body if not _is_main_block(node)]
    nodes = list(ast.walk(tree))
    arguments = [argument for node in nodes for argument in _list_writer_arguments(node)]
    variables = {_get_name(node) for argument in arguments for node in ast.walk(argument)} - {""}
    for node in nodes:
        match node:
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) if _get_name(target) in variables:
                arguments.append(node)
            case ast.Call(func=ast.Attribute(attr="add_argument"), args=options):
                if variables & {name.lstrip("-").replace("-", "_") for flag in options for name in _list_strings(flag)}:
                    arguments.append(node)
    docstrings = [node for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)]
    return _list_strings(tree).difference(*map(_list_strings, (*arguments, *docstrings)))


def _is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__main__" in _list_strings(node.test)


def _list_writer_arguments(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.Call(func=ast.Name(id="open"), args=[path, ast.Constant(value=str(mode)), *_]) if "r" not in mode:
            return [path]
        case ast.Call(func=ast.Attribute(value=path, attr="write_text" | "write_bytes")):
            return [path]
        case ast.Call() if WRITE_FUNCTION.search(_get_name(node.func)):
            return [*node.args, *node.keywords]
    return []


def _list_strings(tree: ast.AST) -> set[str]:
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _get_name(node: ast.AST) -> str:
    """Return the last identifier of `name` or `owner.name`, and "" for any other node."""
    return getattr(node, "id", "") or getattr(node, "attr", "")
