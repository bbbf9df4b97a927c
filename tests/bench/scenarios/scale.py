"""The first sync of 10,000 Pods, and of ten times as many."""

import time

from harness.bench import SETTLING, Bench
from harness.host import plugin_rule
from harness.process import memory_columns
from harness.results import Results, Target, figure

ORDER = 8
FEW, MANY = "10,000 Pods", "100,000 Pods"
MAX_RUNS = 3


def measure(bench: Bench) -> None:
    add = bench.results.add
    bench.runs = min(bench.runs, MAX_RUNS)
    bench.pods.grow_to(1)
    cache = bench.compile([bench.rust_plugin])
    for who, count in {FEW: 10_000, MANY: 100_000}.items():
        bench.pods.grow_to(count)
        for _ in bench.each_run():
            host = bench.host([plugin_rule("job", bench.rust_plugin)], **cache)
            add("scale time", who, host.wait_until_running())
            time.sleep(SETTLING)
            add("scale cpu", who, host.cpu())
            changes = bench.pods.next_changes(100)
            bench.pods.write(changes, per_second=100)
            bench.await_calls([host], changes)
            bench.add_memory("scale", who, host)
            add("scale state", who, host.state_size())


def details(results: Results) -> str:
    columns = {
        "scale time": "Time to sync, s",
        "scale cpu": "CPU to sync, s",
        **memory_columns("scale"),
        "scale state": "State on disk, MiB",
    }
    runs = len(results.samples("scale time", MANY))
    return f"{runs} runs of each.\n\n{results.table(columns, [FEW, MANY])}"


def targets(results: Results) -> list[Target]:
    growth = results.ratio("scale time", MANY, FEW)
    wanted = "at most 10 times that of 10,000"
    rows = [Target("Time to sync 100,000", wanted, f"{growth:.1f} times", growth <= 10)]
    if results.has("peers pss", "client-go"):
        share = results.median("scale pss", MANY) / results.median("peers pss", "client-go")
        wanted = "at most 0.2 of client-go at 10,000"
        rows.append(Target("PSS at 100,000", wanted, figure(share), share <= 0.2))
    return rows
