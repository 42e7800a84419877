"""List, read and replace the fields of a nested config: a dataclass, a pydantic model or a dict."""

import contextlib
import copy
import dataclasses
import keyword
import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ValidationError

from searchlab.trainable.values import are_values_equal

FLOAT_HINT = float | bool | str | list[Any] | dict[str, Any] | None
"""Converts an integer to a float, and leaves other JSON values unchanged."""


@dataclass(frozen=True)
class Field:
    attribute: str
    hint: Any
    default: Any
    """MISSING if there is none."""

    @property
    def config_class(self) -> type | None:
        """The class of this field's nested config, or None if it has none."""
        if self.default is not MISSING and self.default is not None:
            return _get_config_class(type(self.default))
        classes = set(map(_get_config_class, list_union_members(self.hint))) - {None}
        return classes.pop() if len(classes) == 1 else None

    def list_fields(self) -> list["Field"]:
        """Return the nested config's fields. Their defaults are the values in this field's default, if it has one."""
        cls = self.config_class
        if cls is dict:
            return list(self._iter_dict_fields())
        fields = list_class_fields(cls, _get_hints(cls)) if cls else []
        if self.default is MISSING:
            return fields
        return [dataclasses.replace(field, default=getattr(self.default, field.attribute, MISSING)) for field in fields]

    def _iter_dict_fields(self) -> Iterator["Field"]:
        defaults = self.default if isinstance(self.default, dict) else {}
        hints = _get_hints(self.hint) if typing.is_typeddict(self.hint) else {}
        for key in defaults | hints:
            if isinstance(key, str) and "." not in key:
                default = defaults.get(key, MISSING)
                yield Field(key, hints.get(key) or self.get_item_hint(default), default)

    def get_item_hint(self, default: Any = MISSING) -> Any:
        """Return the type of a value in this field's dict."""
        for member in list_union_members(self.hint):
            arguments = typing.get_args(member)
            if _get_config_class(member) is dict and len(arguments) == 2 and arguments[1] is not Any:
                return arguments[1]
        return infer_hint(default)

    def replace_fields(self, changes: Mapping[str, Any]) -> Any:
        """Return a new nested config: this field's default, with `changes` by attribute."""
        cls: Any = self.config_class
        arguments = _recover_arguments(self.default) if isinstance(self.default, cls) else {}
        with contextlib.suppress(Exception):  # A value such as a module cannot be copied, and stays shared.
            arguments = copy.deepcopy(arguments)
        arguments |= changes
        if not issubclass(cls, BaseModel):
            return cls(**arguments)
        try:
            return cls.model_validate(arguments, by_name=True)
        except ValidationError as error:
            details = error.errors()[0]
            raise ValueError(": ".join([*map(str, details["loc"]), details["msg"]])) from None


def list_class_fields(cls: Any, hints: Mapping[str, Any]) -> list[Field]:
    """Return the constructor's arguments of a dataclass or a pydantic model."""
    if issubclass(cls, BaseModel):
        return [
            Field(name, Annotated[info.annotation, *info.metadata, None], _get_model_default(info))
            for name, info in cls.model_fields.items()
        ]
    return [
        Field(
            field.name,
            hints.get(field.name, Any),
            field.default_factory() if callable(field.default_factory) else field.default,
        )
        for field in dataclasses.fields(cls)
        if field.init
    ]


def infer_hint(default: Any) -> Any:
    """Return the type of a value that has no annotation. An integer default, such as 0, may stand for a float."""
    return FLOAT_HINT if isinstance(default, float) else Any


def list_union_members(hint: Any) -> list[Any]:
    origin = typing.get_origin(hint)
    if origin is Annotated:
        return list_union_members(typing.get_args(hint)[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in typing.get_args(hint) for member in list_union_members(argument)]
    return [hint]


def get_param_name(attribute: str) -> str:
    """Return an attribute's name in a space file: `lambda_` is `lambda` there."""
    return attribute[:-1] if attribute.endswith("_") and keyword.iskeyword(attribute[:-1]) else attribute


def get_config_value(config: Any, name: str) -> Any:
    """Return the value of the parameter `name`, or None if it or its parent is not set."""
    if isinstance(config, Mapping):
        config = {str(key).replace("-", "_"): value for key, value in config.items()}
        if name in config:
            return config[name]
    key, _, remainder = name.partition(".")
    attribute = f"{key}_" if keyword.iskeyword(key) else key
    value = config.get(key, config.get(attribute)) if isinstance(config, Mapping) else getattr(config, attribute, None)
    return get_config_value(value, remainder) if remainder else value


def _get_config_class(hint: Any) -> type | None:
    cls = typing.get_origin(hint) or hint
    if cls is dict or cls is Mapping or typing.is_typeddict(cls):
        return dict
    return cls if isinstance(cls, type) and (dataclasses.is_dataclass(cls) or issubclass(cls, BaseModel)) else None


def _get_hints(cls: type) -> dict[str, Any]:
    """A library's dataclass may name types that it imports only for type checking. Omit those annotations."""
    with contextlib.suppress(NameError, TypeError):
        return typing.get_type_hints(cls, include_extras=True)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {field.name: infer_hint(field.default) for field in fields}


def _get_model_default(info: Any) -> Any:
    if info.is_required():
        return MISSING
    return None if info.default_factory_takes_validated_data else info.get_default(call_default_factory=True)


def _recover_arguments(config: Any) -> dict[str, Any]:
    """Return the constructor's arguments for `config`, without the values that its class derives from other fields."""
    if isinstance(config, dict):
        return dict(config)
    if isinstance(config, BaseModel):
        return {name: value for name, value in config if name in config.model_fields_set}
    arguments = {field.name: getattr(config, field.name) for field in dataclasses.fields(config) if field.init}
    with contextlib.suppress(Exception):  # The class may have required fields, and arrays cannot be compared.
        plain = type(config)()
        return {name: value for name, value in arguments.items() if not are_values_equal(value, getattr(plain, name))}
    return arguments
