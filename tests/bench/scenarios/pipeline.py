"""The pipeline alone: a durable host with the Rust plugin, fed from a recording at full speed."""

import time

from harness.bench import SETTLING, Bench
from harness.host import plugin_rule
from harness.pods import COUNT
from harness.replay import Replay
from harness.results import Results, Target

ORDER = 4
EVENTS = 50_000
WHO = "kreflex, Rust plugin"


def measure(bench: Bench) -> None:
    bench.pods.grow_to(COUNT)
    replay = Replay(bench.api)
    kubeconfig = bench.api.write_kubeconfig(bench.scratch / "replay", replay.url)
    for _ in bench.each_run():
        host = bench.host([plugin_rule("job", bench.rust_plugin)], KUBECONFIG=str(kubeconfig))
        host.wait_until_running()
        replay.await_watch()
        time.sleep(SETTLING)
        changes = bench.pods.next_changes(EVENTS)
        before, began = host.cpu(), time.time()
        replay.play(changes)
        [calls] = bench.await_calls([host], changes)
        bench.results.add("per cpu second", WHO, EVENTS / (host.cpu() - before))
        bench.results.add("per second", WHO, EVENTS / (max(c.arrived for c in calls) - began))


def details(results: Results) -> str:
    columns = {"per cpu second": "Events per CPU-second", "per second": "Events per second"}
    runs = len(results.samples("per second", WHO))
    return f"{runs} runs of {EVENTS:,} events.\n\n{results.table(columns, [WHO])}"


def targets(results: Results) -> list[Target]:
    if not results.has("event", "kopf"):
        return []
    times = results.median("per cpu second", WHO) * results.median("event", "kopf") / 1e6
    wanted = "at least 15 times kopf's live figure"
    return [
        Target("The pipeline's events per CPU-second", wanted, f"{times:.1f} times", times >= 15)
    ]
