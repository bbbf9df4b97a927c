"""One host beside the native controllers: no other host waits for the disk, and cores are free."""

import time

from harness.bench import Bench
from harness.host import plugin_rule
from harness.pods import COUNT
from harness.results import Results, Target

from .peers import CHANGES, NATIVE, PER_SECOND, PLUGIN, delays, native_cpu_target

ORDER = 3


def measure(bench: Bench) -> None:
    add = bench.results.add
    bench.pods.grow_to(COUNT)
    for _ in bench.each_run():
        callers = {peer: bench.peer(peer) for peer in NATIVE}
        callers[PLUGIN] = host = bench.host([plugin_rule("job", bench.rust_plugin)])
        host.wait_until_running()
        time.sleep(2)
        synced = {who: process.cpu() for who, process in callers.items()}
        changes = bench.pods.next_changes(CHANGES)
        began = bench.pods.write(changes, PER_SECOND)
        made = bench.await_calls(list(callers.values()), changes)
        for (who, process), calls in zip(callers.items(), made, strict=True):
            add("alone event", who, (process.cpu() - synced[who]) / CHANGES * 1e6)
            for percent, delay in delays(calls, began).items():
                add(f"alone {percent}", who, delay)


def details(results: Results) -> str:
    columns = {
        "alone event": "CPU per event, µs",
        "alone p50": "Write to call, p50, ms",
        "alone p99": "p99, ms",
    }
    runs = len(results.samples("alone p99", PLUGIN))
    return f"{runs} runs of {CHANGES:,} changes.\n\n{results.table(columns, [PLUGIN, *NATIVE])}"


def targets(results: Results) -> list[Target]:
    lag = results.median("alone p99", PLUGIN) - results.median("alone p99", "kube-rs")
    title = "From write to call, p99, one host"
    return [
        native_cpu_target(results, "CPU per live event, one host", "alone event"),
        Target(title, "at most 5 ms above kube-rs", f"{lag:+.1f} ms", lag <= 5),
    ]
