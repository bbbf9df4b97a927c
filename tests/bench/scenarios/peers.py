"""Every contender at once: the first sync, then one stream of real writes."""

import time

from harness.bench import Bench
from harness.host import cel_rule, plugin_rule
from harness.pods import COUNT
from harness.process import Process
from harness.results import Results, Target, figure, percentile
from harness.sink import Call

ORDER = 1
CHANGES, PER_SECOND = 3000, 100
PLUGIN, CEL, FLOOR = "kreflex, Rust plugin", "kreflex, CEL", "curl, the floor"
COLD = "kreflex, compiling its plugin"
WITH_OLD = "kreflex, plugin with oldObject"
CONTENDERS = [PLUGIN, WITH_OLD, CEL, "kube-rs", "client-go", "kopf", FLOOR]
CHARTED = {"event": "CPU per event, µs", "sync": "CPU to sync, s", "rss": "Peak RSS, MiB"}


def measure(bench: Bench) -> None:
    add = bench.results.add
    bench.pods.grow_to(COUNT)
    add("pod bytes", "", bench.pods.size())
    for _ in bench.each_run():
        # One at a time. kopf goes first, since it tidies up for some seconds after its list.
        callers: dict[str, Process] = {}
        for kind in ("kopf", "kube-rs", "client-go"):
            callers[kind] = bench.peer(kind)
        job = plugin_rule("job", bench.rust_plugin)
        cold = bench.host([job])
        cold.wait_until_running()
        callers[PLUGIN] = host = bench.host([job], **cold.shared_cache())
        host.wait_until_running()
        with_old = plugin_rule("job", bench.rust_plugin, old_object=True)
        for who, label, rule in ((WITH_OLD, "old", with_old), (CEL, "cel", cel_rule("job"))):
            callers[who] = host = bench.host_apart(label, [rule], **cold.shared_cache())
            host.wait_until_running()
        everyone = callers | {FLOOR: bench.floor()}
        time.sleep(2)
        add("sync", COLD, cold.cpu())
        add("rss", COLD, cold.peak_rss())
        cold.kill()
        synced = {who: process.cpu() for who, process in everyone.items()}

        changes = bench.pods.next_changes(CHANGES)
        began = bench.pods.write(changes, PER_SECOND)
        made = bench.await_calls(list(callers.values()), changes)
        for who, process in everyone.items():
            add("event", who, (process.cpu() - synced[who]) / CHANGES * 1e6)
        for (who, process), calls in zip(callers.items(), made, strict=True):
            add("sync", who, synced[who])
            add("rss", who, process.peak_rss())
            for percent, delay in delays(calls, began).items():
                add(percent, who, delay)


def delays(calls: list[Call], began: dict[int, float]) -> dict[str, float]:
    """Returns the delays in milliseconds, by percentile."""
    each = [(call.arrived - began[call.change]) * 1e3 for call in calls]
    return {"p50": percentile(each, 50), "p99": percentile(each, 99)}


def lag_target(title: str, results: Results, measure: str) -> Target:
    lag = results.median(measure, PLUGIN) - results.median(measure, "kube-rs")
    return Target(title, "at most 5 ms above kube-rs", f"{lag:+.1f} ms", lag <= 5)


def details(results: Results) -> str:
    columns = CHARTED | {"p50": "Write to call, p50, ms", "p99": "p99, ms"}
    runs, size = len(results.samples("event", PLUGIN)), results.median("pod bytes", "")
    against = ", ".join(
        f"{results.ratio('event', PLUGIN, who):.2f} times {name}"
        for who, name in {"client-go": "client-go", FLOOR: "the floor"}.items()
    )
    return (
        f"{runs} runs on {COUNT:,} Pods of {size:,.0f} bytes, each of {CHANGES:,} changes "
        f"at {PER_SECOND} a second.\n\n{results.table(columns, [*CONTENDERS, COLD])}\n\n"
        f"For each event, kreflex with the plugin costs {against}."
    )


def targets(results: Results) -> list[Target]:
    def share(title: str, measure: str, who: str, other: str, most: float) -> Target:
        ratio = results.ratio(measure, who, other)
        return Target(title, f"at most {most} of {other}", figure(ratio), ratio <= most)

    rss = max(results.median("rss", who) for who in (PLUGIN, COLD))
    return [
        share("CPU per live event", "event", PLUGIN, "kube-rs", 0.75),
        share("CPU per live event", "event", PLUGIN, "kopf", 0.15),
        share("The same, with CEL only", "event", CEL, "kube-rs", 0.75),
        share("The same, giving the filter `oldObject`", "event", WITH_OLD, "kube-rs", 0.75),
        share("CPU for the first sync of 10,000", "sync", PLUGIN, "kube-rs", 0.6),
        share("The same, compiling the plugin too", "sync", COLD, "kube-rs", 0.6),
        Target("Peak RSS at 10,000", "at most 80 MiB", f"{figure(rss)} MiB", rss <= 80),
        lag_target("From write to call, p99, with three hosts on the disk", results, "p99"),
    ]
