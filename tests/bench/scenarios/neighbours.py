"""A plain rule, alone and then beside one of each bad neighbour, under the chart's memory limit."""

import itertools
import json
import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from harness.api import Failed
from harness.bench import Bench
from harness.host import Host, Rule, cel_rule
from harness.results import Results, Target

from .peers import delays

ORDER = 12
PODS, CHANGES, PER_SECOND = 1000, 2000, 100
MAX_RUNS = 3
ALONE, BESIDE = "Alone", "Beside the neighbours"
CHART_MIB = 1024
# The memory limit is what the host chooses in the chart's cgroup.
SETTINGS = {
    "KREFLEX_MEMORY_LIMIT": "768Mi",
    "KREFLEX_STATE_LIMIT": "256Mi",
    "KREFLEX_WEBHOOK_LISTEN": "127.0.0.1:0",
}
CONFIG_MAPS = "/api/v1/namespaces/neighbours/configmaps"
LARGE_OBJECTS, LARGE_BYTES = 40, 700_000
SLOW_SENDERS = 200
QUADRATIC = (
    "object.data.all(a, object.data.exists_one(b, object.data[a] == object.data[b]) || true)"
)
LIST = '{"list":{"apiVersion":"v1","kind":"ConfigMap","labelSelector":"large"}}'


def module(body: str, more: str = "") -> str:
    """A plugin whose trigger runs `body` and returns no action. It has room for a list."""
    return f"""(module
      (import "kreflex:plugin/host@1.0.0" "query" (func $query (param i32 i32 i32)))
      (memory (export "memory") 520) (data (i32.const 128) {json.dumps(LIST)})
      (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 1024)
      (func (export "trigger") (param i32 i32) (result i32) {body} i32.const 0) {more})"""


def neighbour(name: str, selector: str, trigger: dict[str, Any], **spec: Any) -> Rule:
    watch = {"kind": "ConfigMap", "namespaces": ["neighbours"], "labelSelector": selector}
    return {
        "apiVersion": "kreflex.dev/v1",
        "kind": "Rule",
        "metadata": {"name": name},
        "spec": {"sources": [{"watch": watch | spec.pop("watch", {})}], "triggers": [trigger]}
        | spec,
    }


def neighbours(bench: Bench, closed_port: int) -> list[Rule]:
    def plugin(name: str, text: str) -> dict[str, str]:
        (bench.scratch / f"{name}.wat").write_text(text)
        return {"plugin": str(bench.scratch / f"{name}.wat")}

    step = "(if (local.get 0) (then (i32.store (local.get 0) (i32.load (local.get 0)))))" * 100
    query = f"(call $query (i32.const 128) (i32.const {len(LIST)}) (i32.const 64))"
    lister, allow = plugin("list", module(query)), [{"kind": "ConfigMap", "verbs": ["list"]}]
    log, call = {"actions": [{"log": {"message": "x"}}]}, {"actions": [{"http": {"endpoint": "e"}}]}
    down = {"e": {"url": f"http://127.0.0.1:{closed_port}"}}
    webhook = [{"webhook": {"path": "/hook", "token": "t"}}]
    existing = {"events": ["Existing"]}
    return [
        neighbour("slow-cel", "keys", log, filters=[{"cel": QUADRATIC}], watch=existing),
        neighbour(
            "endless-plugin", "keys", plugin("spin", module("(loop (br 0))")), watch=existing
        ),
        neighbour(
            "slow-compile", "none", plugin("big", module("", f"(func (param i32) {step})" * 2000))
        ),
        neighbour("large-lists", "small", lister, allow=allow, watch=existing),
        neighbour("more-large-lists", "small", lister, allow=allow, watch=existing),
        neighbour("large-objects", "large", log),
        neighbour("endpoint-down", "busy", call, endpoints=down),
        neighbour(
            "resyncs",
            "small",
            call,
            endpoints=down,
            delivery={"key": "'one'"},
            watch={"resync": "1s"},
        ),
        neighbour("slow-senders", "", log, sources=webhook),
    ]


def create_objects(bench: Bench) -> None:
    def create(name: str, label: str, data: dict[str, str]) -> None:
        metadata = {"name": name, "labels": {label: ""}}
        bench.api.call("POST", CONFIG_MAPS, {"metadata": metadata, "data": data})

    bench.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": "neighbours"}})
    for n in range(LARGE_OBJECTS):
        create(f"large-{n}", "large", {"a": random.Random(n).randbytes(LARGE_BYTES // 2).hex()})
    for n in range(24):
        create(f"small-{n}", "small", {})
    for n in range(2):
        create(f"keys-{n}", "keys", {f"k{key}": "v" for key in range(20_000)})
    create("busy", "busy", {"a": "x" * 1_000_000})


@contextmanager
def repeating(every: float, work: Callable[[], object]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(every):
            work()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(repeat)
        try:
            yield
        finally:
            done.set()
        running.result()


def disturb(bench: Bench, host: Host, stack: ExitStack) -> None:
    """Adds the neighbours to a running host, so that their compiles and lists are measured too."""
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    for rule in neighbours(bench, closed.getsockname()[1]):
        (host.directory / "rules" / f"{rule['metadata']['name']}.json").write_text(json.dumps(rule))
    port = int(re.findall(r"for webhooks.*?127\.0\.0\.1:(\d+)", host.log())[0])
    for _ in range(SLOW_SENDERS):
        sender = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        sender.sendall(b"POST /hook HTTP/1.1\r\nContent-Length: 10\r\n\r\n")
    api, changes = bench.api.another(), itertools.count()

    def change() -> None:
        api.call("PATCH", f"{CONFIG_MAPS}/busy", {"data": {"n": str(next(changes))}})

    stack.enter_context(repeating(0.1, change))


def run(bench: Bench, who: str) -> None:
    host = bench.host([cel_rule("job")], **SETTINGS)
    host.wait_until_running()
    probes: list[float] = []

    def probe() -> None:
        began = time.monotonic()
        if host.get("/healthz")[0] != 200:
            raise Failed("/healthz has failed")
        probes.append((time.monotonic() - began) * 1e3)

    changes = bench.pods.next_changes(CHANGES)
    with ExitStack() as stack:
        stack.enter_context(repeating(0.05, probe))
        if who == BESIDE:
            disturb(bench, host, stack)
        began = bench.pods.write(changes, PER_SECOND)
        [calls] = bench.await_calls([host], changes)
    if who == BESIDE:
        states = {rule["name"]: rule["state"] for rule in host.rules()}
        if "Failed" in states.values() or states["endpoint-down"] != "Degraded":
            raise Failed(f"the neighbours have not all misbehaved: {states}")
    for percent, delay in delays(calls, began).items():
        bench.results.add(f"neighbours {percent}", who, delay)
    bench.results.add("neighbours healthz", who, max(probes))
    bench.results.add("neighbours rss", who, host.peak_rss())
    bench.kill_all()


def measure(bench: Bench) -> None:
    bench.runs = min(bench.runs, MAX_RUNS)
    bench.pods.grow_to(PODS)
    create_objects(bench)
    for _ in bench.each_run():
        run(bench, ALONE)
        run(bench, BESIDE)


def details(results: Results) -> str:
    columns = {
        "neighbours p50": "Write to call, p50, ms",
        "neighbours p99": "p99, ms",
        "neighbours healthz": "Slowest `/healthz`, ms",
        "neighbours rss": "Peak RSS, MiB",
    }
    runs = len(results.samples("neighbours p99", ALONE))
    table = results.table(columns, [ALONE, BESIDE])
    return f"{runs} runs of {CHANGES:,} changes. No call was lost or repeated.\n\n{table}"


def targets(results: Results) -> list[Target]:
    lag = results.median("neighbours p99", BESIDE) - results.median("neighbours p99", ALONE)
    probe, rss = (max(results.samples(f"neighbours {name}", BESIDE)) for name in ("healthz", "rss"))
    title = "A plain rule beside bad neighbours"
    return [
        Target(title, "p99 within 100 ms of its own", f"{lag:+.1f} ms", lag <= 100),
        Target(title, "`/healthz` within 1 s", f"{probe:.0f} ms", probe <= 1000),
        Target(title, "peak RSS under the chart's 1 GiB", f"{rss:.0f} MiB", rss < CHART_MIB),
    ]
