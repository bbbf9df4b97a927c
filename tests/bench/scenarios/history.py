"""What history costs for each event, how large it grows, and how long a search of it takes."""

import subprocess
import time

from harness.api import Failed
from harness.bench import Bench
from harness.host import Host, plugin_rule
from harness.pods import COUNT, name_of
from harness.replay import Replay
from harness.results import Results, Target, figure

from .peers import CHANGES, PER_SECOND
from .soak import MAX_GROWTH

ORDER = 10
LIMITS = {"With history": "64Mi", "Without": "0"}
EVENTS_PER_STAGE, EVENTS_AT_ONCE = 500_000, 10_000
STAGES = [f"After {EVENTS_PER_STAGE * stage:,} events" for stage in range(1, 6)]


def measure(bench: Bench) -> None:
    bench.pods.grow_to(COUNT)
    for _ in bench.each_run():
        measure_cost(bench)
    measure_growth(bench)


def measure_cost(bench: Bench) -> None:
    hosts = {}
    for who, limit in LIMITS.items():
        job = plugin_rule("job", bench.rust_plugin)
        hosts[who] = bench.host_apart(f"limit-{limit}", [job], KREFLEX_HISTORY_LIMIT=limit)
        hosts[who].wait_until_running()
    time.sleep(2)
    synced = {who: host.cpu() for who, host in hosts.items()}
    changes = bench.pods.next_changes(CHANGES)
    bench.pods.write(changes, PER_SECOND)
    bench.await_calls(list(hosts.values()), changes)
    for who, host in hosts.items():
        bench.results.add("history event", who, (host.cpu() - synced[who]) / CHANGES * 1e6)


def measure_growth(bench: Bench) -> None:
    replay = Replay(bench.api)
    kubeconfig = bench.api.write_kubeconfig(bench.scratch / "replay", replay.url)
    host = bench.host([plugin_rule("job", bench.rust_plugin)], KUBECONFIG=str(kubeconfig))
    host.wait_until_running()
    replay.await_watch()
    alerts = 0
    for stage in STAGES:
        for _ in range(EVENTS_PER_STAGE // EVENTS_AT_ONCE):
            changes = bench.pods.next_changes(EVENTS_AT_ONCE)
            replay.play(changes)
            alerts += sum(change.alerts for change in changes)
            bench.await_count(host, alerts)
        for change in changes[-bench.runs :]:
            bench.results.add("history search", stage, search(bench, host, name_of(change.pod)))
        files = (host.directory / "state/history").iterdir()
        bench.results.add("history size", stage, sum(file.stat().st_size for file in files) / 2**20)


def search(bench: Bench, host: Host, pod: str) -> float:
    """Returns the seconds that the command takes."""
    started = time.monotonic()
    command = [str(bench.kreflex), "history", "--state", "state", "--json", f"--object=po/{pod}"]
    if not subprocess.run(command, cwd=host.directory, check=True, capture_output=True).stdout:
        raise Failed(f"the history has nothing for {pod}")
    return time.monotonic() - started


def details(results: Results) -> str:
    runs = len(results.samples("history event", "Without"))
    cost = results.table({"history event": "CPU per event, µs"}, LIMITS)
    growth = results.table({"history size": "Size, MiB", "history search": "Search, s"}, STAGES)
    return f"{runs} runs of {CHANGES:,} changes at {PER_SECOND} a second.\n\n{cost}\n\n{growth}"


def targets(results: Results) -> list[Target]:
    cost = results.ratio("history event", *LIMITS) - 1
    # The size falls whenever a file is deleted, so the last is compared with the earlier peak.
    *earlier, late = (results.median("history size", stage) for stage in STAGES)
    early = max(earlier)
    seconds = results.median("history search", STAGES[-1])
    sizes = f"{figure(early)} MiB, then {figure(late)}"
    return [
        Target("History", "at most 5% of the CPU per event", f"{cost:+.1%}", cost <= 0.05),
        Target("History", "its size levels off", sizes, late <= early * MAX_GROWTH),
        Target("History", "one object is found within 1 s", f"{figure(seconds)} s", seconds <= 1),
    ]
