"""Turns the SDK's values into the JSON that the host reads."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from enum import Enum
from functools import cache
from typing import Any, get_args

from ._actions import Action, Outcome


def dumps(value: Any) -> str:
    """Dataclasses become objects with camelCase keys, without the fields that are `None`."""
    return _ENCODER.encode(value)


def dump_result(result: object) -> str:
    """Accepts any value that a trigger may return."""
    if result is None:
        return ""
    if isinstance(result, Action):
        result = [result]
    if isinstance(result, Iterable) and not isinstance(result, str | Mapping):
        result = Outcome(list(result))
    if not isinstance(result, Outcome):
        raise TypeError(
            f"trigger must return actions, an Outcome or None, not {type(result).__name__}"
        )
    return dumps(_plain(result) | {"actions": [_tagged(action) for action in result.actions]})


@cache
def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


_TAGS = {kind: kind.__name__[0].lower() + kind.__name__[1:] for kind in get_args(Action)}


def _tagged(action: object) -> dict[str, object]:
    for kind in type(action).__mro__:
        if kind in _TAGS:
            return {_TAGS[kind]: action}
    raise TypeError(f"expected an action such as kreflex.Patch, not {type(action).__name__}")


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        pairs = ((camel_case(field.name), getattr(value, field.name)) for field in fields(value))
        return {key: item for key, item in pairs if item is not None}
    if isinstance(value, timedelta):
        return _duration(value)
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _duration(length: timedelta) -> str:
    # Rounds up. A deadline that has just passed gives a negative length, which means "now".
    ms = max(1, -(-length // timedelta(milliseconds=1)))
    return f"{ms}ms" if ms % 1000 else f"{ms // 1000}s"


_ENCODER = json.JSONEncoder(default=_plain, allow_nan=False, separators=(",", ":"))
