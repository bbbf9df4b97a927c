"""Binds the SDK to plugin.wit. It loads only in wasm, where the compiler supplies the bindings."""

import importlib
import json
import logging
import sys
from collections.abc import Callable
from typing import Any

from componentize_py_types import Err
from wit_world.imports import host

from . import _call, _host, _wire


class _HostLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A module's top level runs while the plugin is built, when calling the host would trap.
        if _host.ask is _ask:
            level = host.Level(min(max(record.levelno // 10 - 1, 0), 3))
            host.log(level, _utf8(self.format(record)))


def _utf8(text: str) -> str:
    return text.encode(errors="replace").decode()


def _ask(name: str, request: Any) -> Any:
    try:
        return json.loads(host.query(_wire.dumps({name: request})))
    except Err as error:
        raise _host.QueryError(error.value) from None


def _export(call: Callable[[str], object]) -> Callable[[object, str], object]:
    def method(_self: object, event: str) -> object:
        _host.ask = _ask
        try:
            return call(event)
        except BaseException as error:  # Even SystemExit would otherwise be a bare trap.
            message = _call.describe(error)
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
        raise Err(_utf8(message))

    return method


def world(module: str, exports: list[str]) -> type:
    """The class that componentize-py looks for, serving these functions of the module."""
    logging.basicConfig(level=logging.DEBUG, format="%(message)s", handlers=[_HostLog()])
    # Nothing can be imported once the plugin is built, and strptime would import this late.
    importlib.import_module("_strptime")
    plugin = importlib.import_module(module)
    finish: dict[str, Callable[[object], object]] = {
        "filter": _call.verdict,
        "trigger": _wire.dump_result,
    }
    methods = {name: _export(_call.adapt(getattr(plugin, name), finish[name])) for name in exports}
    return type("WitWorld", (), methods)
