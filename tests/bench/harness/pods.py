"""The workload: Pods of about 5 KB, and a stream of changes of which one in ten alerts."""

import json
import random
import time
import uuid
from base64 import b64decode, b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from .api import Api, wait_until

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

    @property
    def alerts(self) -> bool:
        return self.number % 10 == 0

    @property
    def state(self) -> str:
        return "alert" if self.alerts else "ok"


class Pods:
    def __init__(self, api: Api, etcd: str) -> None:
        self.count = 0
        self._api, self._etcd = api, etcd
        self._random = random.Random(1)
        self._changes = 0

    def grow_to(self, count: int) -> None:
        """Copies the first Pod within etcd, which is many times faster than creating each."""
        if self.count == 0:
            self._create_first()
        first = name_of(0)
        uid = json.loads(self._api.call("GET", f"{PATH}/{first}"))["metadata"]["uid"]
        stored = self._ask_etcd("range", {"key": text((KEYS + first).encode())})
        original = b64decode(stored["kvs"][0]["value"])

        def put(name: str) -> dict[str, Any]:
            # Both replacements keep their length, so the protobuf stays valid.
            value = original.replace(first.encode(), name.encode())
            value = value.replace(uid.encode(), str(uuid.uuid4()).encode())
            return {"requestPut": {"key": text((KEYS + name).encode()), "value": text(value)}}

        for start in range(self.count, count, BATCH):
            names = map(name_of, range(start, min(start + BATCH, count)))
            self._ask_etcd("txn", {"success": [put(name) for name in names]})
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
        return [Change(number, self._random.randrange(self.count)) for number in numbers]

    def write(self, changes: list[Change], per_second: float) -> dict[int, float]:
        """Returns the time at which each write began, by its number."""
        began, start = {}, time.monotonic()
        for index, change in enumerate(changes):
            time.sleep(max(0, start + index / per_second - time.monotonic()))
            metadata = {
                "labels": {"state": change.state},
                "annotations": {"change": str(change.number)},
            }
            began[change.number] = time.time()
            self._api.call("PATCH", f"{PATH}/{name_of(change.pod)}", {"metadata": metadata})
        return began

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
        url, body = f"{self._etcd}/v3/kv/{verb}", json.dumps(request).encode()
        with build_opener(ProxyHandler({})).open(url, body) as response:
            return json.load(response)


def text(data: bytes) -> str:
    return b64encode(data).decode()
