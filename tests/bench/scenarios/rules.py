"""Many rules on one kind. Only the first ever fires, so the others show what a rule costs."""

import time

from harness.bench import SETTLING, Bench
from harness.host import Host, cel_rule, plugin_rule, write_variant
from harness.pods import COUNT
from harness.results import Results, Target

ORDER = 5
RULES, CHANGES, PER_SECOND = 100, 300, 50
MAX_RUNS = 3
SHARED, DISTINCT = "A rule, with a plugin that others use", "A rule, with a plugin of its own"
CEL = "A rule, with CEL"


def measure(bench: Bench) -> None:
    bench.runs = min(bench.runs, MAX_RUNS)
    bench.pods.grow_to(COUNT)
    plugin = bench.rust_plugin
    first, others = plugin_rule("job", plugin), range(1, RULES)
    variants = {n: write_variant(plugin, n, bench.scratch / f"{n}.wasm") for n in others}
    added = {
        CEL: [cel_rule(f"rule-{n}", f"state-{n}") for n in others],
        SHARED: [plugin_rule(f"rule-{n}", plugin, f"state-{n}") for n in others],
        DISTINCT: [plugin_rule(f"rule-{n}", variants[n], f"state-{n}") for n in others],
    }
    compiler = bench.host([first, *added[DISTINCT]])
    compiler.wait_until_running()
    bench.kill_all()

    for _ in bench.each_run():
        time.sleep(SETTLING)
        hosts: dict[str, Host] = {}
        for who, rules in {"": [], **added}.items():
            watches = bench.api.pod_watches()
            hosts[who] = bench.host([first, *rules], **compiler.shared_cache())
            hosts[who].wait_until_running()
            time.sleep(SETTLING)
            bench.results.add("watches", who, bench.api.pod_watches() - watches)
        before = {who: host.cpu() for who, host in hosts.items()}
        changes = bench.pods.next_changes(CHANGES)
        bench.pods.write(changes, PER_SECOND)
        bench.await_calls(list(hosts.values()), changes)
        cpu = {who: (host.cpu() - before[who]) / CHANGES * 1e6 for who, host in hosts.items()}
        for who in added:
            bench.results.add("added cpu", who, (cpu[who] - cpu[""]) / len(others))
            more = hosts[who].rss() - hosts[""].rss()
            bench.results.add("added rss", who, more * 1024 / len(others))


def details(results: Results) -> str:
    columns = {"added cpu": "CPU per event, µs", "added rss": "RSS, KiB"}
    runs = len(results.samples("watches", CEL))
    return f"{runs} runs of {CHANGES} changes at {PER_SECOND} a second.\n\n" + results.table(
        columns, [CEL, SHARED, DISTINCT]
    )


def targets(results: Results) -> list[Target]:
    most = max(max(results.samples("watches", who)) for who in (CEL, SHARED, DISTINCT))
    return [Target(f"{RULES} rules on one kind", "one watch", f"{most:.0f}", most == 1)]
