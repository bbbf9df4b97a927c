"""kreflex as a contender, and the rules that give it the job."""

import json
import re
import time
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from .api import Failed
from .process import Process

Rule = dict[str, Any]


def cel_rule(name: str, state: str = "alert", kind: str = "Pod") -> Rule:
    body = {"name": "${object.metadata.name}", "change": "${object.metadata.annotations.change}"}
    return rule(
        name,
        kind,
        {"cel": f"object.metadata.?labels.?state.orValue('') == '{state}'"},
        {"actions": [{"http": {"endpoint": "sink", "body": body}}]},
    )


def plugin_rule(name: str, plugin: Path, state: str = "alert", kind: str = "Pod") -> Rule:
    used = {"plugin": str(plugin), "config": {"state": state}}
    return rule(name, kind, used, used)


def patch_rule(name: str, plugin: Path) -> Rule:
    used = {"plugin": str(plugin), "config": {"state": "alert", "patch": True}}
    patching = rule(name, "Pod", used, used)
    patching["spec"]["allow"] = [{"kind": "Pod", "verbs": ["patch"]}]
    return patching


def rule(name: str, kind: str, filter_: dict[str, Any], trigger: dict[str, Any]) -> Rule:
    spec = {
        "sources": [{"watch": {"kind": kind, "events": ["Added", "Modified"]}}],
        "filters": [filter_],
        "triggers": [trigger],
        "endpoints": {"sink": {"url": {"env": "SINK_URL"}}},
    }
    return {
        "apiVersion": "kreflex.dev/v1",
        "kind": "Rule",
        "metadata": {"name": name},
        "spec": spec,
    }


def write_variant(plugin: Path, number: int, file: Path) -> Path:
    """Returns the same code with a custom section added: a different plugin to the host."""
    label = f"variant-{number}".encode()
    staged = file.with_suffix(".tmp")
    staged.write_bytes(plugin.read_bytes() + bytes([0, len(label) + 1, len(label)]) + label)
    return staged.replace(file)


class Host(Process):
    """A host whose state and compile cache are in its directory, unless `env` overrides them."""

    def __init__(
        self, name: str, directory: Path, binary: Path, rules: list[Rule], env: dict[str, str]
    ) -> None:
        (directory / "rules").mkdir(exist_ok=True)
        for each in rules:
            (directory / "rules" / f"{each['metadata']['name']}.json").write_text(json.dumps(each))
        subdirectories = {"KREFLEX_STATE": "state", "KREFLEX_CACHE_DIR": "compiled"}
        command: list[str | Path] = [binary, "run", "rules", "--listen", "127.0.0.1:0"]
        super().__init__(name, directory, command, subdirectories | env)
        self._address = ""

    def get(self, path: str) -> tuple[int, bytes]:
        if not self._address:
            found = re.search(r"listening(?! for).*?(127\.0\.0\.1:\d+)", self.log())
            if found is None:
                return 503, b""
            self._address = found[1]
        connection = HTTPConnection(self._address)
        connection.request("GET", path, headers={"connection": "close"})
        with connection.getresponse() as response:
            return response.status, response.read()

    def rules(self) -> list[dict[str, Any]]:
        return list(json.loads(self.get("/status")[1])["rules"])

    def metric(self, name: str) -> float:
        """Returns the sum of a metric's series."""
        values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", self.get("/metrics")[1].decode(), re.M)
        return sum(map(float, values))

    def wait_until_running(self) -> float:
        """Returns the seconds from the host's start until every rule was running."""
        self.wait_until("be ready", lambda: self.get("/readyz")[0] == 200)
        self.wait_until("run", self._is_running)
        return time.monotonic() - self.started

    def _is_running(self) -> bool:
        states = {rule["state"] for rule in self.rules()}
        if "Failed" in states:
            raise Failed(f"{self.name} cannot load a rule")
        return states <= {"Running"}

    def shared_cache(self) -> dict[str, str]:
        """Returns the environment with which another host uses this host's compile cache."""
        return {"KREFLEX_CACHE_DIR": str(self.directory / "compiled")}

    def state_size(self) -> float:
        """Returns the state's size in MiB, including the write-ahead log."""
        return sum(file.stat().st_size for file in (self.directory / "state").iterdir()) / 2**20
