"""Runs an author's functions on events in JSON."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from datetime import datetime
from traceback import walk_tb
from typing import Any, TypeVar, get_args, get_type_hints

from ._config import ConfigError, convert
from ._event import Event
from ._host import QueryError

R = TypeVar("R")


def adapt(handler: Callable[[Any], object], finish: Callable[[object], R]) -> Callable[[str], R]:
    """Raises for a wrong signature, so that the plugin's build fails."""
    if inspect.iscoroutinefunction(handler):
        raise TypeError(f"{handler.__name__} must not be async; queries are synchronous")
    parameters = inspect.signature(handler).parameters
    if not parameters:
        raise TypeError(f"{handler.__name__} must take the event as its argument")
    (config_type,) = get_args(get_type_hints(handler).get(next(iter(parameters)))) or (Any,)
    return lambda text: finish(handler(_event(json.loads(text), config_type)))


def verdict(result: object) -> bool:
    if not isinstance(result, bool):
        raise TypeError(f"filter must return True or False, not {type(result).__name__}")
    return result


def describe(error: BaseException) -> str:
    """Returns the error's text, with the last line of the plugin in its traceback."""
    ours = isinstance(error, ConfigError | QueryError)
    message = str(error) if ours else f"{type(error).__name__}: {error}"
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package != "kreflex" and package not in sys.stdlib_module_names:
            return f"{message} ({os.path.basename(frame.f_code.co_filename)}:{line})"
    return message


def _event(wire: dict[str, Any], config_type: Any) -> Event[Any]:
    return Event(
        id=wire["id"],
        type=wire["type"],
        rule=wire["rule"],
        source=wire["source"],
        time=datetime.fromisoformat(wire["time"]),
        attempt=wire["attempt"],
        recovered=wire["recovered"],
        object=wire.get("object") or {},
        old_object=wire.get("oldObject"),
        data=wire.get("data"),
        config=convert(config_type, wire["config"]),
    )
