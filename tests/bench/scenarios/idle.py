"""Ten rules on ten kinds, half of them with a plugin, while nothing changes."""

import time

from harness.bench import Bench
from harness.host import Host, cel_rule, plugin_rule, write_variant
from harness.pods import COUNT
from harness.results import Results, Target, figure

ORDER = 6
# Long enough for every watch to be renewed once.
SECONDS = 60
WITH_PLUGIN = ["Pod", "Deployment", "Job", "Service", "Namespace"]
WITH_CEL = ["ConfigMap", "Secret", "Node", "Ingress", "StatefulSet"]
WARM, COLD = "Compiled code from the cache", "After compiling its plugins"
MAX_RUNS = 3


def measure(bench: Bench) -> None:
    bench.pods.grow_to(COUNT)
    rules = [cel_rule(kind.lower(), kind=kind) for kind in WITH_CEL]
    for number, kind in enumerate(WITH_PLUGIN):
        plugin = write_variant(bench.rust_plugin, number, bench.scratch / f"{number}.wasm")
        rules.append(plugin_rule(kind.lower(), plugin, kind=kind))
    # Idle hosts do not disturb each other, so the runs go side by side.
    hosts: dict[Host, str] = {}
    for _ in range(min(bench.runs, MAX_RUNS)):
        cold = bench.host(rules)
        cold.wait_until_running()
        warm = bench.host(rules, **cold.shared_cache())
        warm.wait_until_running()
        hosts |= {cold: COLD, warm: WARM}
    time.sleep(5)
    before = {host: host.cpu() for host in hosts}
    time.sleep(SECONDS)
    for host, who in hosts.items():
        bench.results.add("idle cpu", who, (host.cpu() - before[host]) / SECONDS * 100)
        bench.results.add("idle rss", who, host.rss())
        bench.results.add("idle anonymous", who, host.memory("RssAnon"))
    bench.await_calls(list(hosts), [])


def details(results: Results) -> str:
    columns = {
        "idle rss": "RSS, MiB",
        "idle anonymous": "Of that, anonymous",
        "idle cpu": "CPU, % of a core",
    }
    runs = len(results.samples("idle rss", WARM))
    return f"{runs} hosts of each, for {SECONDS} s.\n\n{results.table(columns, [WARM, COLD])}"


def targets(results: Results) -> list[Target]:
    warm, cold = (results.median("idle rss", who) for who in (WARM, COLD))
    cpu = max(results.median("idle cpu", who) for who in (WARM, COLD))
    return [
        Target("Idle with 10 rules", "under 0.2% of a core", f"{cpu:.2f}%", cpu < 0.2),
        Target("Idle with 10 rules", "under 40 MiB", f"{figure(warm)} MiB", warm < 40),
        Target("The same, after compiling", "under 40 MiB", f"{figure(cold)} MiB", cold < 40),
    ]
