"""The workload: Pods of about 5 KB, and a stream of changes of which one in ten alerts."""

import json
import random
import time
import uuid
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .api import Api, Failed, wait_until

COUNT = 10_000
PATH = "/api/v1/namespaces/shop/pods"
KEYS = "/registry/pods/shop/"
# etcd's limit on the operations in one transaction.
BATCH = 128


def name_of(index: int) -> str:
    return f"checkout-7c9f6d54b8-{index:06}"


@dataclass(frozen=True)
class Change:
    number: int
    pod: int
    alerts: bool

    @property
    def state(self) -> str:
        return "alert" if self.alerts else "ok"


class Pods:
    def __init__(self, api: Api, etcd: str) -> None:
        self.count = 0
        self._api, self._etcd = api, HTTPConnection(urlsplit(etcd).netloc)
        self._random = random.Random(1)
        self._changes = 0

    def grow_to(self, count: int) -> None:
        if self.count == 0:
            self._create_first()
        self._copy_first(range(self.count, count), BATCH)
        self.count = count
        cached = f"{PATH}/{name_of(count - 1)}?resourceVersion=0"
        wait_until("the server's cache", lambda: self._api.send("GET", cached)[0] == 200)

    def size(self) -> int:
        """Returns the size in bytes of one Pod as JSON."""
        return len(self._api.call("GET", f"{PATH}/{name_of(0)}"))

    def version(self) -> str:
        listed = json.loads(self._api.call("GET", f"{PATH}?limit=1"))
        return str(listed["metadata"]["resourceVersion"])

    def next_changes(self, count: int) -> list[Change]:
        """Returns changes, each to a Pod picked at random."""
        numbers = range(self._changes + 1, self._changes + count + 1)
        self._changes += count
        return [Change(n, self._random.randrange(self.count), alerts=n % 10 == 0) for n in numbers]

    def write(self, changes: list[Change], per_second: float) -> dict[int, float]:
        """Returns the time at which each write began, by its number."""
        began, start = {}, time.monotonic()
        for index, change in enumerate(changes):
            time.sleep(max(0, start + index / per_second - time.monotonic()))
            began[change.number] = time.time()
            self._patch(change.pod, change.state, str(change.number))
        return began

    def touch(self) -> None:
        """Makes a change that does not alert."""
        self._changes += 1
        self._patch(0, "ok", str(self._changes))

    def alert_all(self) -> list[Change]:
        """Makes every Pod alert. The API server would take half a minute to write them all."""
        self._changes += 1
        self._patch(0, "alert", str(self._changes))
        # A watch cannot resume within a transaction, whose writes share one resource version.
        self._copy_first(range(1, self.count), at_once=1)
        return [Change(self._changes, pod, alerts=True) for pod in range(self.count)]

    def are_all(self, state: str) -> bool:
        others = self._api.call("GET", f"{PATH}?labelSelector=state!={state}&limit=1")
        return not json.loads(others)["items"]

    def revision(self) -> int:
        """Returns etcd's count of writes, which costs the API server nothing."""
        return int(self._ask_etcd("range", {"key": text(b"none")})["header"]["revision"])

    def _patch(self, pod: int, state: str, change: str) -> None:
        metadata = {"labels": {"state": state}, "annotations": {"change": change}}
        self._api.call("PATCH", f"{PATH}/{name_of(pod)}", {"metadata": metadata})

    def _copy_first(self, pods: Iterable[int], at_once: int) -> None:
        """Writes to etcd itself, which is many times faster than a request for each Pod."""
        first = name_of(0)
        uid = json.loads(self._api.call("GET", f"{PATH}/{first}"))["metadata"]["uid"]
        stored = self._ask_etcd("range", {"key": text((KEYS + first).encode())})
        original = b64decode(stored["kvs"][0]["value"])

        def put(name: str) -> dict[str, Any]:
            # Both replacements keep their length, so the protobuf stays valid.
            value = original.replace(first.encode(), name.encode())
            value = value.replace(uid.encode(), str(uuid.uuid5(uuid.UUID(uid), name)).encode())
            return {"requestPut": {"key": text((KEYS + name).encode()), "value": text(value)}}

        names = [name_of(pod) for pod in pods]
        for start in range(0, len(names), at_once):
            self._ask_etcd("txn", {"success": list(map(put, names[start : start + at_once]))})
        # A read with no resource version waits until the server's cache has caught up with etcd.
        self._api.call("GET", f"{PATH}?fieldSelector=metadata.name={first}")

    def _create_first(self) -> None:
        pod = json.loads(Path(__file__).with_name("pod.json").read_text())
        pod["metadata"]["name"] = name_of(0)
        self._api.call("POST", "/api/v1/namespaces", {"metadata": {"name": "shop"}})
        account = {"metadata": {"name": "default"}}
        self._api.call("POST", "/api/v1/namespaces/shop/serviceaccounts", account)
        self._api.call("POST", f"{PATH}?fieldManager=kube-controller-manager", pod)
        status = f"{PATH}/{name_of(0)}/status?fieldManager=kubelet"
        self._api.call("PATCH", status, {"status": pod["status"]})
        self.count = 1

    def _ask_etcd(self, verb: str, request: dict[str, Any]) -> Any:
        self._etcd.request("POST", f"/v3/kv/{verb}", json.dumps(request).encode())
        with self._etcd.getresponse() as response:
            if response.status != 200:
                raise Failed(f"etcd gave {response.status}: {response.read()[:500]!r}")
            return json.load(response)


def text(data: bytes) -> str:
    return b64encode(data).decode()
