"""Every contender at once: the first sync, then one stream of real writes."""

import time
from functools import partial

from harness.bench import Bench
from harness.host import cel_rule, plugin_rule
from harness.pods import COUNT
from harness.process import Process, memory_columns
from harness.results import Results, Target, figure, percentile
from harness.sink import Call

ORDER = 1
CHANGES, PER_SECOND = 3000, 100
PLUGIN, VALUE = "kreflex, Rust plugin", "kreflex, Rust with Value"
SCRIPT, CEL, COLD = "kreflex, script", "kreflex, CEL", "kreflex, compiling its plugin"
ARGO, FLOOR = "Argo Events", "curl, the floor"
NATIVE = ["kube-rs", "client-go"]
CONTENDERS = [PLUGIN, VALUE, SCRIPT, CEL, *NATIVE, ARGO, "kopf"]


def measure(bench: Bench) -> None:
    add = bench.results.add
    bench.pods.grow_to(COUNT)
    add("pod bytes", "", bench.pods.size())
    rules = {
        PLUGIN: plugin_rule("job", bench.rust_plugin),
        VALUE: plugin_rule("job", bench.value_plugin),
        SCRIPT: plugin_rule("job", bench.script),
        CEL: cel_rule("job"),
    }
    cache = bench.compile([bench.rust_plugin, bench.value_plugin, bench.script])
    for _ in bench.each_run():
        # One at a time. kopf goes early, since it tidies up for some seconds after its list.
        callers: dict[str, Process] = {ARGO: bench.argo()}
        for kind in ("kopf", *NATIVE):
            callers[kind] = bench.peer(kind)
        cold = bench.host([rules[PLUGIN]])
        cold.wait_until_running()
        for number, (who, rule) in enumerate(rules.items()):
            callers[who] = host = bench.host_apart(str(number), [rule], **cache)
            host.wait_until_running()
        everyone = callers | {FLOOR: bench.floor()}
        time.sleep(2)
        add("sync", COLD, cold.cpu())
        bench.add_memory("peers", COLD, cold)
        cold.kill()
        synced = {who: process.cpu() for who, process in everyone.items()}

        changes = bench.pods.next_changes(CHANGES)
        began = bench.pods.write(changes, PER_SECOND)
        made = bench.await_calls(list(callers.values()), changes)
        for who, process in everyone.items():
            add("event", who, (process.cpu() - synced[who]) / CHANGES * 1e6)
        for (who, process), calls in zip(callers.items(), made, strict=True):
            add("sync", who, synced[who])
            bench.add_memory("peers", who, process)
            for percent, delay in delays(calls, began).items():
                add(percent, who, delay)


def delays(calls: list[Call], began: dict[int, float]) -> dict[str, float]:
    """Returns the delays in milliseconds, by percentile."""
    each = [(call.arrived - began[call.change]) * 1e3 for call in calls]
    return {"p50": percentile(each, 50), "p99": percentile(each, 99)}


def details(results: Results) -> str:
    columns = {"event": "CPU per event, µs", "sync": "CPU to sync, s"}
    columns |= {"p50": "Write to call, p50, ms", "p99": "p99, ms"}
    runs, size = len(results.samples("event", PLUGIN)), results.median("pod bytes", "")
    return (
        f"{runs} runs on {COUNT:,} Pods of {size:,.0f} bytes, each of {CHANGES:,} changes "
        f"at {PER_SECOND} a second.\n\n{results.table(columns, [*CONTENDERS, FLOOR, COLD])}\n\n"
        + results.table(memory_columns("peers"), [*CONTENDERS, COLD])
    )


def share_target(
    results: Results, title: str, measure: str, who: str, other: str, most: float
) -> Target:
    ratio = results.ratio(measure, who, other)
    return Target(title, f"at most {most:.3g} of {other}", figure(ratio), ratio <= most)


def native_cpu_target(results: Results, title: str, measure: str) -> Target:
    cheaper = min(NATIVE, key=lambda peer: results.median(measure, peer))
    return share_target(results, title, measure, PLUGIN, cheaper, 0.7)


def targets(results: Results) -> list[Target]:
    share = partial(share_target, results)
    return [
        native_cpu_target(results, "CPU per live event", "event"),
        share("CPU per live event", "event", PLUGIN, ARGO, 1 / 6),
        share("The same, with a script", "event", SCRIPT, "kopf", 0.4),
        share("CPU for the first sync of 10,000", "sync", PLUGIN, "client-go", 1),
        share("The same, compiling the plugin too", "sync", COLD, "client-go", 1),
        share("PSS at 10,000", "peers pss", PLUGIN, "client-go", 0.2),
        share("The same, after compiling the plugin", "peers pss", COLD, "client-go", 0.2),
    ]
