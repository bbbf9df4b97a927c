"""From a write to its call, with no other host waiting for the same disk."""

from harness.bench import Bench
from harness.host import plugin_rule
from harness.pods import COUNT
from harness.results import Results, Target

from .peers import CHANGES, PER_SECOND, PLUGIN, delays, lag_target

ORDER = 2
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
    return [lag_target("The same, as the only host", results, "alone p99")]
