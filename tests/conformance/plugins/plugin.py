"""The conformance plugin in Python. ../README.md says what it must do."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import kreflex as k
from kreflex import query

POD = k.Target("v1", "Pod", "web")

log = logging.getLogger(__name__)
calls = {"filter": 0, "trigger": 0}


@dataclass
class Config:
    label: str


def count(export: str) -> None:
    calls[export] += 1
    if calls[export] % 1000 == 0:
        log.info("%s call %d", export, calls[export])


def task(event: k.Event[Config]) -> str:
    return str(event.object["metadata"].get("annotations", {}).get("do", ""))


def misbehave(event: k.Event[Config], export: str) -> None:
    if task(event) == f"{export}-error":
        raise ValueError("no luck: blåbær")
    if task(event) == f"{export}-panic":
        event.object["metadata"]["finalizers"][7].strip()


def filter(event: k.Event[Config]) -> bool:
    count("filter")
    misbehave(event, "filter")
    return event.config.label in event.object["metadata"].get("labels", {})


def trigger(e: k.Event[Config]) -> Iterator[k.Action] | k.Action | k.Outcome | None:
    count("trigger")
    match task(e):
        case "":
            return save(e.object)
        case "actions":
            return every_action(e.object)
        case "queries":
            return every_query()
        case "denied":
            try:
                return report(query.get(k.Target("v1", "Secret", "key")))
            except k.QueryError as error:
                return report(error.reason == "denied")
        case "denied-uncaught":
            return report(query.http(k.Http("elsewhere")))
        case "event":
            envelope = [e.id, e.type, e.rule, e.source, e.time, e.attempt, e.recovered]
            return report([*envelope, (e.old_object or {})["spec"], e.data, e.config.label])
        case "send":
            return k.Http("api", body=e.object["spec"])
        case "increment":
            return report(e.object["spec"]["n"] + 1)
        case "logs":
            log.debug("at debug")
            log.info("at info")
            log.warning("at warn")
            log.error("at error")
            print("printed")
        case "fail":
            return k.Outcome(fail="beyond repair")
    misbehave(e, "trigger")
    return None


def report(value: object) -> k.Action:
    return k.SetState("report", value)


def save(widget: k.Object) -> Iterator[k.Action]:
    name = widget["metadata"]["name"]
    yield k.SetState(name, widget["spec"])
    if (saved := query.state(name)) is None:
        log.info("saving %s", name)
    else:
        yield k.SetState(f"{name}/previous", saved)


def every_action(widget: k.Object) -> k.Outcome:
    child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "child"}}
    target = k.Target.of(child)
    remove = [{"op": "remove", "path": "/status"}]
    actions: list[k.Action] = [
        k.Create(child),
        k.Create(child, if_exists="skip"),
        k.Apply(child),
        k.Apply(child, force=True),
        k.Patch(target, {"data": None}),
        k.Patch(target, {}, type="strategic"),
        k.Patch(k.Target.of(widget), remove, type="json", subresource="status"),
        k.Delete(target),
        k.Delete(target, propagation="Orphan"),
        k.Evict([]),
        k.Evict([POD]),
        k.Own([]),
        k.Own([child], set="children", mode="once"),
        k.Own([child], set="copies", mode="exact", adopt=True, namespaces=["a", "b"]),
        k.Own([child], set="none", namespaces=[]),
        k.KubeEvent("Seen", "fine"),
        k.KubeEvent("Seen", "odd", type="Warning"),
        k.Http("api", text="plain"),
        k.Http(
            "api",
            method="PUT",
            path="/x?y=1",
            headers={"x-a": "b"},
            body={"snake_case": 1},
            cloud_event=True,
            success_when="response.status < 500",
            save_as="reply",
        ),
        k.SetState("gone", None),
        k.SetState("kept", False, ttl=timedelta(seconds=1.5)),
        k.Metric("seen", 1.5),
        k.Metric("depth", -0.5, kind="gauge", labels={"a": "b"}),
        k.Metric("size", 0.25, kind="histogram"),
        k.Log("fine"),
        k.Log("odd", level="warn"),
    ]
    return k.Outcome(actions, requeue_after=timedelta(seconds=30))


def every_query() -> k.Action:
    found = query.get(k.Target("v1", "ConfigMap", "a", namespace="shop")) or {}
    absent = query.get(k.Target("v1", "ConfigMap", "absent"))
    listed = query.list(
        "v1",
        "ConfigMap",
        namespace="shop",
        label_selector="tier=web",
        field_selector="metadata.name!=b",
    )
    response = query.http(k.Http("api", path="/tea"))
    names = [item["metadata"]["name"] for item in listed]
    fields = [response.status, response.headers["x-pot"], response.body]
    earlier = query.logs(POD, container="app", previous=True, tail_lines=2, since_seconds=60)
    return report([found["metadata"]["labels"], absent, names, *fields, query.logs(POD), earlier])
