"""Stands in for the host, so that any test runner can call a plugin's functions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from . import _host
from ._actions import Http, Target
from ._event import Object
from .query import HttpResponse, ListQuery, LogsQuery

__all__ = ["host"]


@contextmanager
def host(
    *,
    get: Callable[[Target], Object | None] | None = None,
    list: Callable[[ListQuery], list[Object]] | None = None,
    http: Callable[[Http], HttpResponse] | None = None,
    logs: Callable[[LogsQuery], str] | None = None,
    state: Mapping[str, Any] | None = None,
) -> Iterator[None]:
    """Responds to the queries made inside the `with` block. A query with no function is denied."""

    def ask(name: str, request: Any) -> Any:
        if name == "state":
            return deepcopy((state or {}).get(request["key"]))
        if name == "get" and get:
            return deepcopy(get(request))
        if name == "list" and list:
            return deepcopy(list(request))
        if name == "http" and http:
            return asdict(http(request))
        if name == "logs" and logs:
            return logs(request)
        raise _host.QueryError(f"denied: the test host has no response to {name} queries")

    previous, _host.ask = _host.ask, ask
    try:
        yield
    finally:
        _host.ask = previous
