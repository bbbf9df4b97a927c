"""Argo Events as a contender: an event source, a sensor and the NATS server between them."""

import json
from pathlib import Path
from typing import Any

from .nats import Nats
from .process import Process

# The defaults of Argo Events' own manifests, for one server in place of three.
STREAM = "maxMsgs: 50000\nmaxAge: 168h\nmaxBytes: -1\nreplicas: 1\nduplicates: 300s"
SOURCE = {
    "group": "",
    "version": "v1",
    "resource": "pods",
    "eventTypes": ["UPDATE"],
    # This keeps the other Pods off the bus, which is far cheaper than a filter in the sensor.
    "filter": {"fields": [{"key": "metadata.labels.state", "operation": "==", "value": "^alert$"}]},
}


def trigger(action: str, sink_url: str) -> dict[str, Any]:
    def copy(path: str, destination: str) -> dict[str, Any]:
        source = {"dependencyName": "pod", "dataKey": f"body.metadata.{path}"}
        return {"src": source, "dest": destination}

    if action == "http":
        payload = [copy("name", "name"), copy("annotations.change", "change")]
        return {"http": {"url": sink_url, "method": "POST", "payload": payload}}
    metadata = {"name": "", "namespace": "", "labels": {"state": "seen"}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    parameters = [copy(field, f"metadata.{field}") for field in ("name", "namespace")]
    return {"k8s": {"operation": "patch", "source": {"resource": pod}, "parameters": parameters}}


class Argo(Process):
    """The event source. Its CPU and memory include those of the sensor and of NATS."""

    def __init__(
        self,
        name: str,
        directory: Path,
        binary: Path,
        nats: Nats,
        env: dict[str, str],
        at_least_once: bool,
    ) -> None:
        template = {"name": "job", **trigger(env["ACTION"], env["SINK_URL"])}
        sensor = {
            "dependencies": [{"name": "pod", "eventSourceName": "job", "eventName": "pods"}],
            "triggers": [{"template": template, "atLeastOnce": at_least_once}],
        }
        metadata = {"name": "job", "namespace": "default"}
        files = {
            "source": {"metadata": metadata, "spec": {"resource": {"pods": SOURCE}}},
            "sensor": {"metadata": metadata, "spec": sensor},
            "bus": {"jetstream": {"url": nats.url(), "streamConfig": STREAM}},
        }
        for file, content in files.items():
            (directory / f"{file}.json").write_text(json.dumps(content))
        command: list[str | Path] = [binary, "sensor", "sensor.json", "bus.json"]
        self.sensor = Process(f"{name}-sensor", directory, command, env)
        self._others = [self.sensor, nats]
        super().__init__(name, directory, [binary, "source", "source.json", "bus.json"], env)

    def cpu(self) -> float:
        return super().cpu() + sum(other.cpu() for other in self._others)

    def memory(self, field: str) -> float:
        return super().memory(field) + sum(other.memory(field) for other in self._others)

    def kill(self) -> None:
        self.sensor.kill()
        super().kill()
