"""Write kreflex plugins in Python.

A plugin is a module with a function named `filter`, one named `trigger`, or both. Each takes an
`Event`. A filter returns a bool. A trigger returns or yields actions, or returns an `Outcome` or
`None`. An exception fails the attempt. `print` and `logging` write to the host's log.
"""

from . import query
from ._actions import (
    Action,
    Apply,
    Create,
    Delete,
    Evict,
    Http,
    KubeEvent,
    Log,
    Metric,
    Outcome,
    Own,
    Patch,
    SetState,
    Target,
)
from ._event import Event, EventType, Object
from ._host import QueryError
from .query import HttpResponse

__all__ = [
    "Action",
    "Apply",
    "Create",
    "Delete",
    "Event",
    "EventType",
    "Evict",
    "Http",
    "HttpResponse",
    "KubeEvent",
    "Log",
    "Metric",
    "Object",
    "Outcome",
    "Own",
    "Patch",
    "QueryError",
    "SetState",
    "Target",
    "query",
]
