"""Synchronous queries to the host. Each may raise `QueryError`."""

import builtins
from dataclasses import dataclass, field
from typing import Any, cast

from . import _host
from ._actions import Http, Target
from ._event import Object

__all__ = ["HttpResponse", "ListQuery", "LogsQuery", "get", "http", "list", "logs", "state"]


@dataclass(frozen=True)
class ListQuery:
    """The arguments of `list`, as a test's host sees them."""

    api_version: str
    kind: str
    namespace: str | None = None
    label_selector: str | None = None
    field_selector: str | None = None


@dataclass(frozen=True)
class LogsQuery:
    """The arguments of `logs`, as a test's host sees them."""

    target: Target
    container: str | None = None
    previous: bool = False
    tail_lines: int | None = None
    since_seconds: int | None = None


@dataclass(frozen=True)
class HttpResponse:
    """An endpoint's response."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    """Names are in lower case."""
    body: Any = None
    """Parsed if it is JSON, else a string."""


def get(target: Target) -> Object | None:
    """Reads one object, or `None` if there is none."""
    return cast(Object | None, _host.ask("get", target))


def list(
    api_version: str,
    kind: str,
    *,
    namespace: str | None = None,
    label_selector: str | None = None,
    field_selector: str | None = None,
) -> builtins.list[Object]:
    """Reads the objects that match, by default in all namespaces that the rule's `allow` covers."""
    request = ListQuery(api_version, kind, namespace, label_selector, field_selector)
    return cast(builtins.list[Object], _host.ask("list", request))


def state(key: str, default: Any = None) -> Any:
    """Reads what `SetState` saved, or `default`."""
    value = _host.ask("state", {"key": key})
    return default if value is None else value


def http(request: Http) -> HttpResponse:
    """Calls an endpoint with one of its `queryMethods`."""
    response = _host.ask("http", request)
    return HttpResponse(response["status"], response.get("headers", {}), response.get("body"))


def logs(
    target: Target,
    *,
    container: str | None = None,
    previous: bool = False,
    tail_lines: int | None = None,
    since_seconds: int | None = None,
) -> str:
    """Reads the end of a Pod's log: 100 lines by default, and up to 1 MiB."""
    request = LogsQuery(target, container, previous, tail_lines, since_seconds)
    return cast(str, _host.ask("logs", request))
