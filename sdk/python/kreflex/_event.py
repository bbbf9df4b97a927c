from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeAlias, TypeVar, cast

Object: TypeAlias = dict[str, Any]
"""A Kubernetes object, as parsed JSON."""

EventType: TypeAlias = Literal[
    "Added",
    "Modified",
    "Deleted",
    "Left",
    "Existing",
    "Deleting",
    "Resync",
    "Schedule",
    "Webhook",
    "Startup",
    "Batch",
]

C = TypeVar("C")


@dataclass(kw_only=True)
class Event(Generic[C]):
    """One occurrence. The defaults are there for tests.

    Annotate a function's parameter as `Event[Config]`, where `Config` is a dataclass, and the
    rule's config is checked against it.
    """

    id: str = ""
    """The same on every retry."""
    type: EventType = "Added"
    rule: str = ""
    source: str = ""
    time: datetime = datetime.fromtimestamp(0, UTC)
    attempt: int = 1
    recovered: bool = False
    """Whether the host inferred the event from a fresh list."""
    object: Object = field(default_factory=dict)
    """Empty for schedules, webhooks, startup and batches."""
    old_object: Object | None = None
    """Set when `type` is `Modified`."""
    data: Any = None
    """The details of a schedule, a webhook, a resync or a batch."""
    config: C = field(default_factory=lambda: cast(C, {}))
