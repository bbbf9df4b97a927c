"""Every Pod changes at once, and every event fires. The contenders take their turns alone."""

import signal
import time
from collections.abc import Callable

from harness.bench import SETTLING, Bench
from harness.host import Host, Rule, patch_rule, plugin_rule
from harness.pods import COUNT, Change
from harness.process import Process
from harness.results import Results, Target, figure

from .peers import ARGO, PLUGIN

ORDER = 2
MAX_RUNS = 3
AT_MOST_ONCE = "Argo Events, at most once"
CONTENDERS = [PLUGIN, "kube-rs", "client-go", ARGO, AT_MOST_ONCE]
LOCAL = "kreflex, `log` and `metric`"
COMMITS = "kreflex_store_commits_total"


def measure(bench: Bench) -> None:
    bench.runs = min(bench.runs, MAX_RUNS)
    bench.pods.grow_to(COUNT)
    cache = bench.compile([bench.rust_plugin])

    def host(rule: Rule) -> Host:
        started = bench.host([rule], **cache)
        started.wait_until_running()
        return started

    def start(who: str, action: str) -> Process:
        if who == PLUGIN:
            return host((plugin_rule if action == "http" else patch_rule)("job", bench.rust_plugin))
        if who in (ARGO, AT_MOST_ONCE):
            return bench.argo(action, at_least_once=who == ARGO)
        return bench.peer(who, action)

    for _ in bench.each_run():
        for who in CONTENDERS:
            storm(bench, "http", who, start(who, "http"), await_calls)
        storm(bench, "local", LOCAL, host(local_rule(bench)), await_metric)
    for _ in bench.each_run():
        for who in CONTENDERS:
            storm(bench, "patch", who, start(who, "patch"), await_patches)


def local_rule(bench: Bench) -> Rule:
    rule = plugin_rule("job", bench.rust_plugin)
    log = {"log": {"message": "${object.metadata.name} alerts"}}
    metric = {"metric": {"name": "alerts_total", "value": 1}}
    rule["spec"]["triggers"] = [{"actions": [log, metric]}]
    return rule


# Waits for a contender's work on the changes, and returns the time at which that ended.
AwaitEnd = Callable[[Bench, Process, list[Change]], float]


def storm(bench: Bench, action: str, who: str, process: Process, await_end: AwaitEnd) -> None:
    """The watcher is stopped during the writes, so that their rate does not cap its own."""
    time.sleep(SETTLING)
    commits = process.metric(COMMITS) if isinstance(process, Host) else 0
    process.signal(signal.SIGSTOP)
    changes = bench.pods.alert_all()
    time.sleep(SETTLING)
    before, began = process.cpu(), time.time()
    process.signal(signal.SIGCONT)
    bench.results.add(f"{action} rate", who, COUNT / (await_end(bench, process, changes) - began))
    bench.results.add(f"{action} cpu", who, (process.cpu() - before) / COUNT * 1e6)
    if isinstance(process, Host):
        bench.results.add(f"{action} commits", who, process.metric(COMMITS) - commits)
    bench.kill_all()


def await_calls(bench: Bench, process: Process, changes: list[Change]) -> float:
    [calls] = bench.await_calls([process], changes)
    return max(call.arrived for call in calls)


def await_patches(bench: Bench, process: Process, changes: list[Change]) -> float:
    last = bench.pods.revision() + len(changes)
    # The API server's own few writes count too, so the Pods are checked as well.
    process.wait_until("write", lambda: bench.pods.revision() >= last - 100)
    process.wait_until("patch every Pod", lambda: bench.pods.are_all("seen"))
    return time.time()


def await_metric(_: Bench, host: Process, changes: list[Change]) -> float:
    assert isinstance(host, Host)
    host.wait_until("count", lambda: host.metric("kreflex_custom_alerts_total") >= len(changes))
    return time.time()


def details(results: Results) -> str:
    def table(action: str, title: str, contenders: list[str]) -> str:
        titles = {"rate": f"{title}, events a second", "cpu": "CPU per event, µs"}
        titles |= {"commits": "Syncs of the store"}
        columns = {f"{action} {name}": each for name, each in titles.items()}
        return results.table(columns, contenders)

    runs = len(results.samples("http rate", PLUGIN))
    tables = [
        table("http", "One HTTP call", CONTENDERS),
        table("patch", "One patch", CONTENDERS),
        table("local", "No call", [LOCAL]),
    ]
    return "\n\n".join([f"{runs} runs of {COUNT:,} events.", *tables])


def targets(results: Results) -> list[Target]:
    def times(action: str, other: str, least: float) -> Target:
        ratio = results.ratio(f"{action} rate", PLUGIN, other)
        title = f"Storm with `{action}`, events a second"
        return Target(title, f"at least {least} times {other}", figure(ratio), ratio >= least)

    least = {"client-go": 0.8, ARGO: 10, AT_MOST_ONCE: 10}
    rates = [times(action, *peer) for action in ("http", "patch") for peer in least.items()]
    commits = results.median("local commits", LOCAL)
    title, result = "Storm with `log` and `metric`", f"{commits:.0f} for {COUNT:,}"
    return [*rates, Target(title, "no sync for each event", result, commits < COUNT / 50)]
