"""What a scenario is given: a cluster of its own, a sink, and ways to start contenders."""

import itertools
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .api import Api
from .argo import Argo
from .host import Host, Rule, plugin_rule
from .nats import Nats
from .pods import Change, Pods
from .process import Process
from .results import Results
from .sink import Call, Sink

PEERS = Path(__file__).parent.parent / "peers"
# Long enough for deferred work, such as a lazy commit, to be done and counted.
SETTLING = 0.5
# The default of `delivery.concurrency`.
WORKERS = 8


class Bench:
    def __init__(self, api: Api, etcd: str, built: Path, scratch: Path, runs: int) -> None:
        self.api, self.scratch, self.runs = api, scratch, runs
        self.pods, self.sink, self.results = Pods(api, etcd), Sink(), Results()
        self.rust_plugin, self.python_plugin = built / "rust.wasm", built / "python.wasm"
        self.value_plugin = built / "value.wasm"
        self.script = PEERS.parent / "plugins/script/hook.js"
        self.kreflex, self._built = built / "kreflex", built
        self._kubeconfig = api.write_kubeconfig(scratch / "kubeconfig")
        self._numbers = itertools.count()
        self._started: list[Process] = []

    def host(self, rules: list[Rule], directory: Path | None = None, /, **env: str) -> Host:
        """Starts kreflex and does not wait. With an earlier host's directory, it restarts."""
        return self._start_host(self.kreflex, rules, directory, env)

    def host_apart(self, label: str, rules: list[Rule], **env: str) -> Host:
        """Runs a copy of the program: two hosts on one file share its cached code."""
        copy = self.scratch / f"program-{label}"
        if not copy.exists():
            shutil.copy(self.kreflex, copy)
        return self._start_host(copy, rules, None, env)

    def compile(self, plugins: list[Path]) -> dict[str, str]:
        """Returns the environment with which a host finds these plugins compiled."""
        rules = [plugin_rule(f"rule-{n}", plugin, kind="Job") for n, plugin in enumerate(plugins)]
        host = self.host(rules)
        host.wait_until_running()
        host.kill()
        return host.shared_cache()

    def nats(self) -> Nats:
        """Starts an empty server, and deletes the Leases that hosts on an earlier one have left."""
        self.api.call("DELETE", "/apis/coordination.k8s.io/v1/namespaces/default/leases")
        nats = Nats(*self._place("nats", None), self._built / "nats-server")
        self._started.append(nats)
        nats.wait_until("be ready", lambda: "Server is ready" in nats.log())
        return nats

    def peer(self, kind: str, action: str = "http") -> Process:
        """Starts kube-rs, client-go or kopf, and waits for its first list."""
        command: list[str | Path] = [self._built / kind]
        if kind == "kopf":
            command += ["run", "--standalone", "--all-namespaces", PEERS / "kopf/handlers.py"]
        peer = self._start(kind, command, action)
        peer.wait_until("sync", lambda: "synced" in peer.log())
        return peer

    def argo(self, action: str = "http", at_least_once: bool = True) -> Process:
        """Starts Argo Events, and waits for its first list. That takes a few writes to a Pod."""
        nats, (name, directory) = self.nats(), self._place("argo", None)
        env = self._env(name, action)
        argo = Argo(name, directory, self._built / "argo-events", nats, env, at_least_once)
        self._started.append(argo)
        argo.sensor.wait_until("subscribe", lambda: "Subscribing to subject" in argo.sensor.log())

        # The source does not log the end of its list, but it logs each change after that.
        def sees_a_change() -> bool:
            self.pods.touch()
            return "detected update event" in argo.log()

        argo.wait_until("sync", sees_a_change, every=0.5)
        return argo

    def add_memory(self, scenario: str, who: str, process: Process) -> None:
        for measure, size in process.memory_use().items():
            self.results.add(f"{scenario} {measure}", who, size)

    def floor(self) -> Process:
        """Starts curl on a watch from now on, which it discards."""
        url = f"{self.api.url}/api/v1/pods?watch=true&resourceVersion={self.pods.version()}"
        command: list[str | Path] = ["curl", "--silent", "--fail", "--http1.1", url]
        command += ["--cacert", self.api.authority, "--oauth2-bearer", self.api.token]
        return self._start("curl", [*command, "--output", "/dev/null"])

    def await_calls(self, callers: Sequence[Process], changes: list[Change]) -> list[list[Call]]:
        """Returns each contender's calls. `changes` is every change since they synced."""
        due = sum(change.alerts for change in changes)
        for caller in callers:
            self.await_count(caller, due)
        time.sleep(SETTLING)
        return [self.sink.verify(caller.name, changes) for caller in callers]

    def await_count(self, caller: Process, due: int) -> None:
        caller.wait_until(f"make {due} calls", lambda: self.sink.count(caller.name) >= due, 0.01)

    def each_run(self) -> Iterator[int]:
        """Counts the runs, and ends each one's processes."""
        for run in range(self.runs):
            print(f"  run {run + 1} of {self.runs}", file=sys.stderr)
            yield run
            self.kill_all()

    def kill_all(self) -> None:
        while self._started:
            self._started.pop().kill()

    def _start_host(
        self, binary: Path, rules: list[Rule], directory: Path | None, env: dict[str, str]
    ) -> Host:
        name, directory = self._place("kreflex", directory)
        host = Host(name, directory, binary, rules, self._env(name) | env)
        self._started.append(host)
        return host

    def _start(self, kind: str, command: list[str | Path], action: str = "http") -> Process:
        name, directory = self._place(kind, None)
        self._started.append(Process(name, directory, command, self._env(name, action)))
        return self._started[-1]

    def _place(self, kind: str, directory: Path | None) -> tuple[str, Path]:
        name = f"{kind}-{next(self._numbers)}"
        directory = directory or self.scratch / name
        directory.mkdir(exist_ok=True)
        return name, directory

    def _env(self, name: str, action: str = "http") -> dict[str, str]:
        return {
            "KUBECONFIG": str(self._kubeconfig),
            "SINK_URL": self.sink.url(name),
            "ACTION": action,
            "WORKERS": str(WORKERS),
            "PODS": str(self.pods.count),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
