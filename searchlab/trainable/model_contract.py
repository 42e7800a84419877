"""Check a trainable's Model class without constructing it, which would need a trained export."""

import inspect
from pathlib import Path
from typing import Any


def check_model_class(model_class: Any) -> None:
    """Raise ValueError unless `Model(directory, device).predict(inputs)` is a valid call."""
    if not callable(model_class):
        raise ValueError(f"`Model` must be a class, not {model_class!r:.100}.")
    error = _find_call_error(model_class, Path(), "cpu")
    if error:
        raise ValueError(
            f"searchlab calls `Model(directory, device)`, but the constructor is {error}. Write "
            '`def __init__(self, directory, device="cpu")`, and read the rest from the files that `export` wrote.'
        )
    members = list_model_members(model_class)
    if members is not None and "predict" not in members:
        raise ValueError("`Model` has no `predict` method. Add `def predict(self, inputs)`.")
    check_method(model_class, "predict", "inputs")


def check_method(model_class: Any, name: str, argument_name: str) -> None:
    """Raise ValueError if the class has the method `name`, and it cannot be called with one argument."""
    method = inspect.getattr_static(model_class, name, None)
    error = _find_call_error(method, None, None) if inspect.isfunction(method) else None
    if error:
        raise ValueError(f"searchlab calls `Model.{name}({argument_name})`, but the method is {error}.")


def list_model_members(model_class: Any) -> set[str] | None:
    """Return a superset of an instance's attributes, or None if they cannot be known without an instance."""
    if not inspect.isclass(model_class) or "__getattr__" in vars(model_class):
        return None
    members = {*dir(model_class), *getattr(model_class, "__dataclass_fields__", ())}
    for _, method in inspect.getmembers_static(model_class, inspect.isfunction):
        members.update(inspect.unwrap(method).__code__.co_names)
    return members


def _find_call_error(function: Any, *arguments: Any) -> str | None:
    try:
        signature = inspect.signature(function)
    except ValueError:  # A compiled class may have no signature.
        return None
    try:
        signature.bind(*arguments)
    except TypeError as error:
        return f"`({', '.join(signature.parameters)})`: {error}"
    return None
