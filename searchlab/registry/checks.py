"""The results of the checks that a model must pass before it is registered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

ScoreFunction = Callable[[Sequence[Any]], Mapping[str, float]]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Literal["passed", "failed", "not made"]
    detail: str


@dataclass(frozen=True)
class Signature:
    """What is known of a model's pyfunc requests and responses. A type is one of MLflow's, or `any`."""

    inputs: dict[str, str] = field(default_factory=dict)
    """The type of each named column. It is empty for an array, whose dtype MLflow would enforce too strictly."""
    outputs: dict[str, str] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    """The boolean `params` that a request may set."""


@dataclass(frozen=True)
class ModelReport:
    """The result of `Task.check_model`."""

    checks: Sequence[Check]
    score: ScoreFunction | None
    """Scores the model on groups, or is None if it cannot be scored."""
    signature: Signature
    is_offline: bool = False
    is_causal: bool = False
