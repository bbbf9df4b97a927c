"""From a write to its call, with no other host waiting for the same disk."""

from harness.bench import Bench
from harness.host import plugin_rule
from harness.pods import COUNT
from harness.results import Results, Target

from .peers import CHANGES, PER_SECOND, PLUGIN, delays

ORDER = 3
PEER = "kube-rs"


def measure(bench: Bench) -> None:
    bench.pods.grow_to(COUNT)
    for _ in bench.each_run():
        peer = bench.peer(PEER)
        host = bench.host([plugin_rule("job", bench.rust_plugin)])
        host.wait_until_running()
        changes = bench.pods.next_changes(CHANGES)
        began = bench.pods.write(changes, PER_SECOND)
        made = bench.await_calls([host, peer], changes)
        for who, calls in zip((PLUGIN, PEER), made, strict=True):
            for percent, delay in delays(calls, began).items():
                bench.results.add(f"alone {percent}", who, delay)


def details(results: Results) -> str:
    columns = {"alone p50": "Write to call, p50, ms", "alone p99": "p99, ms"}
    runs = len(results.samples("alone p99", PLUGIN))
    return f"{runs} runs of {CHANGES:,} changes.\n\n{results.table(columns, [PLUGIN, PEER])}"


def targets(results: Results) -> list[Target]:
    lag = results.median("alone p99", PLUGIN) - results.median("alone p99", PEER)
    wanted = f"at most 5 ms above {PEER}"
    return [Target("From write to call, p99, one host", wanted, f"{lag:+.1f} ms", lag <= 5)]
