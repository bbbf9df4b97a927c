"""Checks a rule's config against the type that the author annotated, and builds that type."""

from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from ._wire import camel_case


class ConfigError(Exception):
    def __init__(self, path: str, message: str) -> None:
        super().__init__(f"invalid config: {path} {message}")


_NAMES: dict[Any, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "a map",
    NoneType: "null",
}


def convert(kind: Any, value: Any, path: str = "config") -> Any:
    """A type that JSON has no form for, such as `Any`, takes the value unchecked."""
    origin, args = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return _first_that_fits(args, value, path)
    if origin is Literal:
        return _one_of(args, value, path)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(_one_of(tuple(member.value for member in kind), value, path))
    if isinstance(kind, type) and is_dataclass(kind):
        return _dataclass(kind, convert(dict, value, path), path)
    if origin is float and type(value) is int:
        return float(value)
    if origin in _NAMES and type(value) is not origin:
        raise ConfigError(path, f"must be {_NAMES[origin]}, not {_NAMES[type(value)]}")
    if origin is list and args:
        return [convert(args[0], item, f"{path}[{i}]") for i, item in enumerate(value)]
    if origin is dict and args:
        return {key: convert(args[1], item, f"{path}.{key}") for key, item in value.items()}
    return value


def _first_that_fits(kinds: tuple[Any, ...], value: Any, path: str) -> Any:
    errors = []
    for kind in kinds:
        try:
            return convert(kind, value, path)
        except ConfigError as error:
            errors.append(error)
    raise errors[0]


def _one_of(choices: tuple[Any, ...], value: Any, path: str) -> Any:
    if value not in choices:
        raise ConfigError(path, f"must be one of {', '.join(map(str, choices))}")
    return value


@cache
def _layout(kind: type) -> dict[str, tuple[str, Any, bool]]:
    """For each key: the field's name, its type, and whether it is required."""
    hints = get_type_hints(kind)
    return {
        camel_case(field.name): (
            field.name,
            hints[field.name],
            field.default is MISSING and field.default_factory is MISSING,
        )
        for field in fields(kind)
        if field.init
    }


def _dataclass(kind: type, given: dict[str, Any], path: str) -> Any:
    layout = _layout(kind)
    for key in given:
        if key not in layout:
            raise ConfigError(f"{path}.{key}", f"is unknown; the fields are: {', '.join(layout)}")
    values = {}
    for key, (name, field_kind, required) in layout.items():
        if key in given:
            values[name] = convert(field_kind, given[key], f"{path}.{key}")
        elif required:
            raise ConfigError(f"{path}.{key}", "is missing")
    return kind(**values)
