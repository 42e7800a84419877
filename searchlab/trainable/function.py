"""Derive a Config from a function's signature."""

import copy
import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

from searchlab.trainable.nested import infer_hint


def create_config_class(function: Callable[..., Any]) -> type:
    """Return `dict`, which takes any parameter, if the function has only `**kwargs`."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError("an `async` function cannot be a trainable. Call it with `asyncio.run` from a plain function.")
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise ValueError(f"parameters are passed by name, but {parameter.name} is positional-only. Remove the `/`.")
    named = [item for item in parameters if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)]
    if not named and any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return dict
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    fields = [(parameter.name, _get_hint(parameter, namespace), _create_field(parameter)) for parameter in named]
    return dataclasses.make_dataclass(getattr(function, "__name__", "function"), fields, kw_only=True)


def _get_hint(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return infer_hint(parameter.default)
    holder = type("Holder", (), {"__annotations__": {"value": parameter.annotation}})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except NameError:  # The type is imported only for type checking.
        return infer_hint(parameter.default)


def _create_field(parameter: inspect.Parameter) -> Any:
    if parameter.default is parameter.empty:
        return dataclasses.field(default=None) if parameter.name in ("epochs", "seed") else dataclasses.field()
    if type(parameter.default).__hash__ is None:
        return dataclasses.field(default_factory=functools.partial(copy.deepcopy, parameter.default))
    return dataclasses.field(default=parameter.default)
