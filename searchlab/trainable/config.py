"""Build a trainable's dataclass, such as its Config, from the values in a space file."""

import typing
from collections.abc import Mapping
from dataclasses import MISSING
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from searchlab.errors import suggest_name
from searchlab.trainable.nested import Field, get_param_name, list_class_fields, list_union_members
from searchlab.trainable.values import is_among

MAX_NESTING_DEPTH = 6
"""Bounds the fields of a recursive class."""


class ConfigFields:
    """A dataclass's fields, under the names that a space file uses, such as `lambda` or `optimizer.lr`.

    If `cls` is `dict`, every name is a field, and the config is a flat dict.
    """

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.required_names: list[str] = []
        self._fields: dict[str, Field] = {}
        self._adapters: dict[int, TypeAdapter[Any]] = {}
        self._required_parents: list[str] = []
        """The nested configs that have no default, and so are built even if none of their fields is set."""
        if cls is not dict:
            self._add_fields("", list_class_fields(cls, typing.get_type_hints(cls, include_extras=True)), True)
        self.defaults = {name: field.default for name, field in self._fields.items() if field.default is not MISSING}

    def _add_fields(self, prefix: str, fields: list[Field], is_parent_required: bool) -> None:
        for field in fields:
            name = prefix + get_param_name(field.attribute)
            self._fields[name] = field
            is_required = is_parent_required and field.default is MISSING
            is_class = field.config_class not in (None, dict)
            if is_required:
                (self._required_parents if is_class else self.required_names).append(name)
            if name.count(".") < MAX_NESTING_DEPTH:
                self._add_fields(f"{name}.", field.list_fields(), is_required and is_class)

    @property
    def names(self) -> list[str]:
        return list(self._fields)

    def get_field(self, name: str) -> Field:
        """Raise ValueError if there is no such field. A dict whose default has no keys takes any key."""
        if name in self._fields:
            return self._fields[name]
        if self.cls is dict:
            return Field(name, Any, MISSING)
        parent_name, _, key = name.rpartition(".")
        if parent_name in self._fields:
            parent = self._fields[parent_name]
            siblings = [get_param_name(field.attribute) for field in parent.list_fields()]
            if parent.config_class is dict and key and not siblings:
                return Field(key, parent.get_item_hint(), MISSING)
            if not siblings:
                raise ValueError(f"{parent_name} is not a dataclass, a pydantic model or a dict, so it has no fields.")
            dict_hint = " To use a new key, add it to the dict's default." if parent.config_class is dict else ""
            raise ValueError(f"{parent_name} has no field {key!r}. {suggest_name(key, siblings)}{dict_hint}")
        raise ValueError(f"{self.cls.__qualname__} has no such field. {self.suggest_field(name)}")

    def suggest_field(self, name: str) -> str:
        """Prefer a nested field of that very name: `optimizer.lr` for `lr`."""
        nested_names = [other for other in self._fields if other.endswith(f".{name}")]
        return suggest_name(nested_names[0] if nested_names else name, self._fields)

    def _get_adapter(self, hint: Any) -> TypeAdapter[Any]:
        if id(hint) not in self._adapters:  # by identity, because `int | float` equals `float | int`
            self._adapters[id(hint)] = TypeAdapter(tuple[hint], config=ConfigDict(arbitrary_types_allowed=True))
        return self._adapters[id(hint)]

    def convert_value(self, name: str, value: Any) -> Any:
        """Return `value` converted to the annotated type of the field `name`, or raise ValueError."""
        hint = self.get_field(name).hint
        try:
            (converted,) = self._get_adapter(hint).validate_python((value,))
        except ValidationError as error:
            raise ValueError(f"{value!r} is invalid: {error.errors()[0]['msg'].lower()}.") from None
        if type(converted) is not type(value) and _lists_value(hint, value):
            return value  # pydantic matches a Literal with `==`, which would turn 1 into True
        if isinstance(value, bool) and not isinstance(converted, bool):
            raise ValueError(f"expected a number, not {str(value).lower()}.")
        return converted

    def normalize_value(self, name: str, value: Any) -> Any:
        """Return the converted value in its JSON form, so that two spellings of one value compare equal."""
        adapter = self._get_adapter(self.get_field(name).hint)
        return adapter.dump_python((self.convert_value(name, value),), mode="json")[0]

    def normalize_default(self, name: str) -> Any:
        try:
            return self.normalize_value(name, self.defaults[name])
        except ValueError:  # a default need not match its annotation
            return self.defaults[name]

    def find_error(self, values: Mapping[str, Any]) -> str | None:
        """Return why `build_config` rejects `values`, or None if it accepts them."""
        try:
            self.build_config(values)
        except ValueError as error:
            return str(error)
        return None

    def build_config(self, values: Mapping[str, Any]) -> Any:
        """Return an instance. Any exception from the dataclass's own checks is raised as a ValueError."""
        converted = {name: self.convert_value(name, value) for name, value in values.items()}
        if self.cls is dict:
            return converted
        try:
            return self.cls(**self._build_arguments("", converted))
        except Exception as error:
            raise ValueError(str(error) or type(error).__name__) from None

    def _build_arguments(self, prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return, by attribute, the fields directly under `prefix` that `values` sets, in whole or in part."""
        names = (name.removeprefix(prefix) for name in (*values, *self._required_parents) if name.startswith(prefix))
        arguments = {}
        for name in dict.fromkeys(prefix + name.partition(".")[0] for name in names):
            field = self.get_field(name)
            if name in values:
                arguments[field.attribute] = values[name]
            else:
                arguments[field.attribute] = field.replace_fields(self._build_arguments(f"{name}.", values))
        return arguments


def _lists_value(hint: Any, value: Any) -> bool:
    """Return whether `hint`, or a member of that union, is the type of `value` or a Literal that holds it."""
    return any(
        is_among(value, typing.get_args(member))
        if typing.get_origin(member) is typing.Literal
        else member is type(value)
        for member in list_union_members(hint)
    )
