"""A host with a Python plugin is stopped, misses some changes, and starts again."""

from harness.bench import Bench
from harness.host import plugin_rule
from harness.pods import COUNT
from harness.results import Results, Target, figure

ORDER = 7
MISSED = 50
FIRST, AGAIN = "First start", "Restart"


def measure(bench: Bench) -> None:
    bench.pods.grow_to(COUNT)
    rules = [plugin_rule("job", bench.python_plugin)]
    host = bench.host(rules)
    bench.results.add("ready", FIRST, host.wait_until_running())
    bench.results.add("start rss", FIRST, host.peak_rss())
    for _ in range(bench.runs):
        host.stop()
        changes = bench.pods.next_changes(MISSED)
        bench.pods.write(changes, per_second=100)
        host = bench.host(rules, host.directory)
        bench.results.add("ready", AGAIN, host.wait_until_running())
        bench.await_calls([host], changes)
        bench.results.add("start rss", AGAIN, host.peak_rss())


def details(results: Results) -> str:
    columns = {"ready": "Ready after, s", "start rss": "Peak RSS, MiB"}
    runs = len(results.samples("ready", AGAIN))
    return f"{runs} restarts, each after {MISSED} missed changes.\n\n" + results.table(
        columns, [FIRST, AGAIN]
    )


def targets(results: Results) -> list[Target]:
    ready = results.median("ready", AGAIN)
    title = "Restart with 10,000 and a Python plugin"
    return [Target(title, "ready within 2 s", f"{figure(ready)} s", ready <= 2)]
