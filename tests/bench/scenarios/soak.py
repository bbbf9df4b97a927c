"""A million events from a recording, with 500 reloads among them, each of a new plugin."""

import hashlib
from pathlib import Path

from harness.bench import Bench
from harness.host import Host, plugin_rule, write_variant
from harness.pods import COUNT, Change
from harness.replay import Replay
from harness.results import Results, Target, figure

ORDER = 9
RELOADS, EVENTS_PER_RELOAD, PARTS = 500, 2000, 5
STAGES = [
    f"To {RELOADS * EVENTS_PER_RELOAD * (part + 1) // PARTS:,} events" for part in range(PARTS)
]
# Memory is level if the last part's median is within this of the second's. The first warms up.
MAX_GROWTH = 1.05


def measure(bench: Bench) -> None:
    bench.pods.grow_to(COUNT)
    replay = Replay(bench.api)
    kubeconfig = bench.api.write_kubeconfig(bench.scratch / "replay", replay.url)
    plugin = write_variant(bench.rust_plugin, 0, bench.scratch / "plugin.wasm")
    host = bench.host([plugin_rule("job", plugin)], KUBECONFIG=str(kubeconfig))
    host.wait_until_running()
    replay.await_watch()
    alerts: list[Change] = []
    for reload in range(RELOADS):
        write_variant(bench.rust_plugin, reload + 1, plugin)
        changes = bench.pods.next_changes(EVENTS_PER_RELOAD)
        replay.play(changes)
        alerts += [change for change in changes if change.alerts]
        await_plugin(host, plugin)
        bench.await_count(host, len(alerts))
        stage = STAGES[reload * PARTS // RELOADS]
        bench.results.add("soak rss", stage, host.rss())
        bench.results.add("soak state", stage, host.state_size())
    bench.await_calls([host], alerts)


def await_plugin(host: Host, plugin: Path) -> None:
    digest = hashlib.sha256(plugin.read_bytes()).hexdigest()
    host.wait_until("reload", lambda: digest.encode() in host.get("/status")[1], 0.02)


def details(results: Results) -> str:
    columns = {"soak rss": "RSS, MiB", "soak state": "State on disk, MiB"}
    return f"One run, sampled after each reload.\n\n{results.table(columns, STAGES)}"


def targets(results: Results) -> list[Target]:
    def level(measure: str, what: str) -> Target:
        early, late = (results.median(measure, stage) for stage in (STAGES[1], STAGES[-1]))
        result = f"{figure(early)} MiB, then {figure(late)}"
        title = "A million events with 500 reloads"
        return Target(title, f"{what} levels off", result, late <= early * MAX_GROWTH)

    return [level("soak rss", "memory"), level("soak state", "the state's size")]
