"""Constraints between parameters: arithmetic, comparisons and logic, interpreted and never passed to `eval`."""

import ast
import keyword
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any

from searchlab.trainable.nested import get_config_value, get_param_name
from searchlab.trainable.values import are_values_equal, is_among

MAX_CHARACTERS = 300
CONSTANTS = {"true": True, "false": False, "null": None}
STRING_OR_WORD = re.compile(r"""(["'])(?:\\.|(?!\1).)*\1|\w+""")
EXPRESSION_KEYWORDS = {"and", "or", "not", "in", "is", "if", "else", "for", "True", "False", "None"}
BINARY_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # as floats, so that no operand can grow without bound
}
COMPARISON_OPERATORS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
TYPED_OPERATORS = COMPARISON_OPERATORS | {
    ast.Eq: are_values_equal,
    ast.NotEq: lambda left, right: not are_values_equal(left, right),
    ast.In: is_among,
    ast.NotIn: lambda item, items: not is_among(item, items),
}
EXPRESSION_NODES = (ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.BinOp, ast.Compare)
OPERAND_NODES = (ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple)
ALLOWED_NODES = (*EXPRESSION_NODES, *OPERAND_NODES, *BINARY_OPERATORS, *COMPARISON_OPERATORS)


class Constraint:
    def __init__(self, text: str, typed_names: Collection[str] = ()) -> None:
        """Raise ValueError if `text` is not a valid constraint.

        `typed_names` have choices such as 1 and 1.0, so they equal only a value of the same type.
        """
        if len(text) > MAX_CHARACTERS:
            raise ValueError(f"a constraint may have at most {MAX_CHARACTERS} characters. Split it into several.")
        try:
            tree = ast.parse(STRING_OR_WORD.sub(_escape_keyword, text.strip()), mode="eval").body
        except SyntaxError as error:
            raise ValueError(f"{text!r} is not an expression: {error.msg}.") from None
        self._tree = _NameJoiner().visit(tree)
        nodes = list(ast.walk(self._tree))
        if not all(isinstance(node, ALLOWED_NODES) for node in nodes):
            raise ValueError("use only parameters, values, + - * / // % **, comparisons, in, and, or, not.")
        self.text = text
        self.names = {node.id for node in nodes if isinstance(node, ast.Name)} - CONSTANTS.keys()
        self._typed_names = set(map(to_constraint_name, typed_names))

    def is_satisfied(self, config: object) -> bool:
        values = CONSTANTS | {name: _convert_value(get_config_value(config, name)) for name in self.names}
        try:
            return bool(self._evaluate_node(self._tree, values))
        except (ArithmeticError, TypeError, ValueError):
            return False

    def _evaluate_node(self, node: ast.expr, values: Mapping[str, Any]) -> Any:
        match node:
            case ast.Name(name):
                return values[name]
            case ast.List(items) | ast.Tuple(items):
                return [self._evaluate_node(item, values) for item in items]
            case ast.BoolOp(op, operands):
                for operand in operands:
                    value = self._evaluate_node(operand, values)
                    if bool(value) == isinstance(op, ast.Or):
                        break
                return value
            case ast.UnaryOp(op, operand):
                value = self._evaluate_node(operand, values)
                return not value if isinstance(op, ast.Not) else -value
            case ast.BinOp(left, op, right):
                sides = [_to_fraction(self._evaluate_node(side, values)) for side in (left, right)]
                return BINARY_OPERATORS[type(op)](*sides)
            case ast.Compare(left, ops, rights):
                is_typed = any(getattr(side, "id", None) in self._typed_names for side in (left, *rights))
                operators = TYPED_OPERATORS if is_typed else COMPARISON_OPERATORS
                sides = [_round_fraction(self._evaluate_node(side, values)) for side in (left, *rights)]
                return all(operators[type(op)](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
        return ast.literal_eval(node)


class _NameJoiner(ast.NodeTransformer):
    """Give each parameter one Name node, with its name in the space: `optimizer.lr`, `lambda`."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(get_param_name(node.id), ast.Load())

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        parent = self.visit(node.value)
        if not isinstance(parent, ast.Name):
            return node
        return ast.Name(f"{parent.id}.{get_param_name(node.attr)}", ast.Load())


def to_constraint_name(name: str) -> str:
    """A hyphen would be a subtraction, so a command's `batch-size` is `batch_size` in a constraint."""
    return name.replace("-", "_")


def _escape_keyword(match: re.Match[str]) -> str:
    """Turn a parameter such as `lambda` into its attribute, `lambda_`."""
    return f"{match[0]}_" if keyword.iskeyword(match[0]) and match[0] not in EXPRESSION_KEYWORDS else match[0]


def _convert_value(value: Any) -> Any:
    """Return a Config's value as a constraint spells it."""
    match value:
        case Enum():
            return _convert_value(value.value)
        case PurePath():
            return str(value)
        case list() | tuple():
            return list(map(_convert_value, value))
    return value


def _to_fraction(value: Any) -> Fraction | float:
    """Arithmetic is exact for the decimal digits that the user wrote, so that 0.1 + 0.2 is 0.3."""
    if isinstance(value, int | Fraction):
        return Fraction(value)
    number = float(value)
    return Fraction(str(number)) if math.isfinite(number) else number


def _round_fraction(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_round_fraction, value))
    if type(value) is Fraction:
        return int(value) if value.denominator == 1 else float(value)
    return value
