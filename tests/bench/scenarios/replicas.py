"""Replicas on NATS: how they scale, how soon one takes over, and what the store costs."""

import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from harness.bench import SETTLING, Bench
from harness.host import Host, Rule, cel_rule, plugin_rule
from harness.nats import Nats
from harness.pods import COUNT, Change
from harness.replay import Replay
from harness.results import Results, Target, figure
from harness.share import limited_to

ORDER = 11
HEAVY = Path(__file__).parents[1] / "plugins/heavy.wat"
SHARDS = ["a", "b", "c", "d"]
FLEETS = {1: "1 replica", 2: "2 replicas", 4: "4 replicas"}
SHARE = 0.2
BURST, LIVE, REPLAYED = 200, 1_000, 30_000
FEW = 100
SIZES = {FEW: f"{FEW} Pods", COUNT: f"{COUNT:,} Pods"}
EMBEDDED, ON_NATS, SERVER = "Host, embedded store", "Host, on NATS", "nats-server"


def measure(bench: Bench) -> None:
    bench.pods.grow_to(FEW)
    for _ in bench.each_run():
        for count in FLEETS:
            scale_out(bench, count)
            bench.kill_all()
    for size, who in SIZES.items():
        bench.pods.grow_to(size)
        for _ in bench.each_run():
            take_over(bench, who)
    for _ in bench.each_run():
        cost_live(bench)
    for _ in bench.each_run():
        cost_replayed(bench)


def replica(bench: Bench, nats: Nats, rules: list[Rule], **env: str) -> Host:
    return bench.host(rules, None, KREFLEX_STATE=nats.url(), TMPDIR=str(bench.scratch), **env)


def alerts(bench: Bench, count: int) -> list[Change]:
    return [change for change in bench.pods.next_changes(count * 10) if change.alerts]


def scale_out(bench: Bench, count: int) -> None:
    """Each change is an event in every shard, and they are written faster than they are handled."""
    nats = bench.nats()
    rules = [cel_rule(shard) for shard in SHARDS]
    for shard, rule in zip(SHARDS, rules, strict=True):
        rule["metadata"]["labels"] = {"kreflex.dev/shard": shard}
        rule["spec"]["filters"] = [{"plugin": str(HEAVY)}]
        rule["spec"]["endpoints"]["sink"]["url"] = bench.sink.url(f"{nats.name}-{shard}")
        rule["spec"]["limits"] = {"timeout": "30s"}
    hosts = [replica(bench, nats, rules) for _ in range(count)]

    def spread() -> bool:
        loads = Counter(rule["replica"] for rule in hosts[0].rules() if rule["state"] == "Running")
        return list(loads.values()) == [len(SHARDS) // count] * count

    for host in hosts:
        host.wait_until_running()
    hosts[0].wait_until("share the shards", spread)
    changes, callers = alerts(bench, BURST), [f"{nats.name}-{shard}" for shard in SHARDS]
    events = len(changes) * len(SHARDS)
    with ExitStack() as limits:
        for host in hosts:
            limits.enter_context(limited_to(SHARE, host))
        before, began = sum(host.cpu() for host in hosts), time.time()
        bench.pods.write(changes, per_second=200)
        hosts[0].wait_until("finish", lambda: sum(map(bench.sink.count, callers)) >= events)
        used = sum(host.cpu() for host in hosts) - before
    time.sleep(SETTLING)
    calls = [call for caller in callers for call in bench.sink.verify(caller, changes)]
    took = max(call.arrived for call in calls) - began
    bench.results.add("fleet rate", FLEETS[count], events / took)
    bench.results.add("fleet event", FLEETS[count], used / events * 1e3)
    bench.results.add("fleet share", FLEETS[count], used / took / count)


def take_over(bench: Bench, who: str) -> None:
    """From the signal to the standby's call for a change made just after the leader ended."""
    nats, rules = bench.nats(), [cel_rule("job")]
    leader = replica(bench, nats, rules)
    leader.wait_until_running()
    bench.results.add("stream", who, nats.stored())
    for measure, end in (("after stop", Host.stop), ("after kill", Host.kill)):
        standby = replica(bench, nats, rules)
        standby.wait_until_running()
        time.sleep(SETTLING)
        changes, began = alerts(bench, 1), time.time()
        end(leader)
        bench.pods.write(changes, per_second=100)
        [[call]] = bench.await_calls([standby], changes)
        bench.results.add(measure, who, call.arrived - began)
        leader = standby


def cost_live(bench: Bench) -> None:
    nats, rules = bench.nats(), [plugin_rule("job", bench.rust_plugin)]
    hosts = {EMBEDDED: bench.host(rules), ON_NATS: replica(bench, nats, rules)}
    for host in hosts.values():
        host.wait_until_running()
    time.sleep(SETTLING)
    everyone = {**hosts, SERVER: nats}
    before = {who: process.cpu() for who, process in everyone.items()}
    changes = bench.pods.next_changes(LIVE)
    bench.pods.write(changes, per_second=100)
    bench.await_calls(list(hosts.values()), changes)
    for who, process in everyone.items():
        bench.results.add("store live", who, (process.cpu() - before[who]) / LIVE * 1e6)
        bench.results.add("store rss", who, process.rss())


def cost_replayed(bench: Bench) -> None:
    """Long enough for the log to be compacted, which is part of the cost."""
    nats, rules = bench.nats(), [plugin_rule("job", bench.rust_plugin)]
    for who in (EMBEDDED, ON_NATS):
        replay = Replay(bench.api)
        config = str(bench.api.write_kubeconfig(bench.scratch / "replay", replay.url))
        if who == EMBEDDED:
            host = bench.host(rules, KUBECONFIG=config)
        else:
            host = replica(bench, nats, rules, KUBECONFIG=config)
        host.wait_until_running()
        replay.await_watch()
        time.sleep(SETTLING)
        changes = bench.pods.next_changes(REPLAYED)
        before, server_before, began = host.cpu(), nats.cpu(), time.time()
        replay.play(changes)
        [calls] = bench.await_calls([host], changes)
        took = max(call.arrived for call in calls) - began
        bench.results.add("store replayed", who, (host.cpu() - before) / REPLAYED * 1e6)
        bench.results.add("store rate", who, REPLAYED / took)
        host.kill()
    bench.results.add("store replayed", SERVER, (nats.cpu() - server_before) / REPLAYED * 1e6)
    bench.results.add("stream later", SIZES[COUNT], nats.stored())


def details(results: Results) -> str:
    runs = len(results.samples("fleet rate", FLEETS[1]))
    fleets = {
        "fleet rate": "Events per second",
        "fleet event": "CPU per event, ms",
        "fleet share": "Cores used by each",
    }
    takeovers = {
        "after stop": "Resumes after SIGTERM, s",
        "after kill": "After SIGKILL, s",
        "stream": "In NATS, MiB",
        "stream later": f"After {REPLAYED:,} changes, MiB",
    }
    costs = {
        "store live": "CPU per event at 100/s, µs",
        "store replayed": "At full speed, µs",
        "store rate": "Events per second",
        "store rss": "RSS, MiB",
    }
    parts = [
        f"{runs} runs on one nats-server. Four shards with a CPU-heavy filter take "
        f"{BURST * len(SHARDS)} events, with each replica limited to {SHARE} of a core.",
        results.table(fleets, FLEETS.values()),
        "One shard passes to a standby. The Pods are copies of one, so their log compresses far "
        "better than that of real Pods would.",
        results.table(takeovers, SIZES.values()),
        f"The Rust plugin on {COUNT:,} Pods, with each store.",
        results.table(costs, [EMBEDDED, ON_NATS, SERVER]),
    ]
    return "\n\n".join(parts)


def targets(results: Results) -> list[Target]:
    def resumes(measure: str, cause: str, limit: int) -> Target:
        took = results.median(measure, SIZES[COUNT])
        title = f"A standby resumes after {cause}, with {COUNT:,}"
        return Target(title, f"within {limit} s", f"{figure(took)} s", took <= limit)

    return [resumes("after stop", "a clean stop", 3), resumes("after kill", "a kill", 20)]
