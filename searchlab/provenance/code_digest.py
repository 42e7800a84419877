"""Digests of Python source that change only if its behaviour may change."""

import ast
import hashlib
from typing import Any

DIGEST_FORMAT = 2
MASK_QUOTES = str.maketrans("'\"", "\0\1")
UNMASK_QUOTES = str.maketrans("\0\1", "'\"")


def compute_code_digest(code: str | bytes) -> str:
    """Return a digest that is independent of comments, docstrings, layout and the Python version."""
    return _hash_text(_serialize_node(ast.parse(code)))


def _serialize_node(node: Any) -> str:
    """Serialize like `ast.dump`, less everything that differs between Python versions."""
    if isinstance(node, list):
        return ",".join(_serialize_node(item) for item in node if not _is_no_op(item))
    if isinstance(node, ast.Constant | ast.MatchSingleton):
        return f"Constant({node.value!a})"  # `repr` depends on the Unicode version
    if isinstance(node, ast.JoinedStr):  # 3.12 inserts empty strings
        return f"JoinedStr({_serialize_node([part for part in node.values if getattr(part, 'value', None) != ''])})"
    if not isinstance(node, ast.AST):
        return ascii(node)
    # A field that a later version adds is None, 0 or empty in code that does not use the new syntax.
    fields = {name: _serialize_node(value) for name, value in sorted(ast.iter_fields(node)) if value}
    arguments = ",".join(f"{name}=[{text}]" for name, text in fields.items() if text)
    return f"{type(node).__name__}({arguments})"


def _is_no_op(node: Any) -> bool:
    """Return True for a docstring, and for the `pass` that one may replace."""
    match node:
        case ast.Pass() | ast.Expr(value=ast.Constant(value=str())):
            return True
    return False


def matches_format_1_digest(code: str | bytes, digest: str) -> bool:
    """Return whether `digest` is the hash of `ast.unparse`, docstrings included, under a Python from 3.11 to 3.14."""
    tree = ast.parse(code)
    if _hash_text(ast.unparse(tree)) == digest:
        return True
    return _hash_text(ast.unparse(_QuoteMasker().visit(tree)).translate(UNMASK_QUOTES)) == digest


class _QuoteMasker(ast.NodeTransformer):
    """Makes `ast.unparse` ignore an f-string's replacement fields when it chooses the quotes, as 3.12 and 3.13.0 do."""

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.FormattedValue:
        field = ast.unparse(self.generic_visit(node))[1:-1]
        return ast.FormattedValue(ast.Name(field.translate(MASK_QUOTES), ast.Load()), conversion=-1, format_spec=None)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
