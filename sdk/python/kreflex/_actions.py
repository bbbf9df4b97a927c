from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal, Self, TypeAlias

from ._event import Object


@dataclass(frozen=True)
class Target:
    """Names one Kubernetes object."""

    api_version: str
    kind: str
    name: str
    _: KW_ONLY
    namespace: str | None = None
    """Defaults to the event's, else the host's."""
    uid: str | None = None
    """Excludes a later object of the same name."""

    @classmethod
    def of(cls, object: Object) -> Self:
        """Returns the target for this object, including its UID."""
        metadata = object["metadata"]
        return cls(
            object["apiVersion"],
            object["kind"],
            metadata["name"],
            namespace=metadata.get("namespace"),
            uid=metadata.get("uid"),
        )


@dataclass(frozen=True)
class Create:
    """Creates an object. With `generateName`, a retry never makes a second one."""

    object: Object
    _: KW_ONLY
    if_exists: Literal["fail", "skip"] = "fail"


@dataclass(frozen=True)
class Apply:
    """A server-side apply."""

    object: Object
    _: KW_ONLY
    force: bool = False
    """Takes over fields that another manager owns."""


@dataclass(frozen=True)
class Patch:
    """Patches an object or one of its subresources."""

    target: Target
    patch: Object | Sequence[Object]
    _: KW_ONLY
    type: Literal["merge", "json", "strategic"] = "merge"
    subresource: str | None = None


@dataclass(frozen=True)
class Delete:
    """Deletes an object, and succeeds if it is gone already."""

    target: Target
    _: KW_ONLY
    propagation: Literal["Background", "Foreground", "Orphan"] | None = None


@dataclass(frozen=True)
class Evict:
    """Evicts Pods, within their disruption budgets. Only those that are refused are tried again."""

    targets: Sequence[Target]


@dataclass(frozen=True)
class Own:
    """Applies a set of objects and prunes those that it listed last time and lists no more."""

    objects: Sequence[Object]
    _: KW_ONLY
    set: str | None = None
    mode: Literal["sync", "once", "exact"] = "sync"
    """`once` never recreates an object; `exact` also removes what others add to it."""
    adopt: bool = False
    """Takes over an existing object of the same name, unless a loaded rule owns it."""
    namespaces: Sequence[str] | None = None
    """Puts each object in each of these. An empty list prunes the whole set."""


@dataclass(frozen=True)
class KubeEvent:
    """Records a Kubernetes Event on the event's object."""

    reason: str
    message: str
    _: KW_ONLY
    type: Literal["Normal", "Warning"] = "Normal"


@dataclass(frozen=True)
class Http:
    """A request to one of the rule's endpoints."""

    endpoint: str
    _: KW_ONLY
    method: str | None = None
    """Defaults to POST in an action and to GET in a query."""
    path: str | None = None
    """Added to the endpoint's URL. It may end in a query string."""
    headers: Mapping[str, str] | None = None
    body: Any = None
    """Sent as JSON."""
    text: str | None = None
    """Sent as it is, instead of `body`."""
    cloud_event: bool | Mapping[str, str] | None = None
    """`True`, or attributes such as `type` and `source`."""
    success_when: str | None = None
    """CEL on `response`. By default any 2xx status is success."""
    save_as: str | None = None
    """A state key for the response."""


@dataclass(frozen=True)
class SetState:
    """Saves a value in the rule's durable state. `None` deletes the key."""

    key: str
    value: Any
    _: KW_ONLY
    ttl: timedelta | None = None


@dataclass(frozen=True)
class Metric:
    """Updates a Prometheus metric."""

    name: str
    value: float
    _: KW_ONLY
    kind: Literal["counter", "gauge", "histogram"] = "counter"
    labels: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Log:
    """Writes a line after the actions before it have run. `logging` writes immediately."""

    message: str
    _: KW_ONLY
    level: Literal["debug", "info", "warn", "error"] = "info"


Action: TypeAlias = (
    Create | Apply | Patch | Delete | Evict | Own | KubeEvent | Http | SetState | Metric | Log
)
"""Something for the host to do."""


@dataclass(frozen=True)
class Outcome:
    """What a trigger returns when actions alone are not enough."""

    actions: Sequence[Action] = ()
    _: KW_ONLY
    requeue_after: timedelta | None = None
    """Asks for a `Resync` after this long."""
    fail: str | None = None
    """Makes the event a dead letter with this reason. Raise instead to have it retried."""
