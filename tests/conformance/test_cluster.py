"""From a compiler to a real API server: the steps of docs/cluster.md, and the largest plugin."""

import hashlib
import json
import os
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from harness import KREFLEX, SDK, run

ROOT = SDK.parent
# The cluster stops when its stdin closes, so it cannot outlive the tests.
CLUSTER = """. scripts/cluster.sh; trap kill_children EXIT
start_cluster "$1" "$2" && echo ready && read -r _"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs commands in a stand-in for the checkout, as a new cluster's administrator."""
    home = tmp_path_factory.mktemp("home")
    tools = run(ROOT / "scripts/tools.sh", "kubernetes").stdout.strip()
    helm = run(ROOT / "scripts/deploy.sh", "tool", "helm").stdout.strip()
    (home / "deploy").symlink_to(ROOT / "deploy")
    (home / "bin").mkdir()
    for name, program in {"kreflex": KREFLEX, "kubectl": f"{tools}/kubectl", "helm": helm}.items():
        (home / "bin" / name).symlink_to(program)
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XDG_", "HELM_", "KUBE"))
    }
    env = inherited | {
        "HOME": str(home),
        "KUBECONFIG": str(home / "cluster/kubeconfig"),
        "PATH": f"{home}/bin:{os.environ['PATH']}",
    }

    def shell(script):
        return run("bash", "-eo", "pipefail", "-c", script, cwd=home, env=env).stdout

    shell.home = home
    command = ["bash", "-c", CLUSTER, "cluster", tools, home / "cluster"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as cluster:
        assert cluster.stdout.readline() == "ready\n"
        yield shell


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


class Host:
    def __init__(self, process, env):
        self.process, self.env = process, env

    def wait_until_it_runs(self, wasm):
        digest = hashlib.sha256(wasm.read_bytes()).hexdigest()

        def runs():
            assert self.process.poll() is None
            status = run(KREFLEX, "status", "--json", env=self.env, check=False).stdout
            rules = json.loads(status)["rules"] if status else []
            assert not any(rule["state"] == "Failed" for rule in rules), rules
            return [(r["state"], digest in str(r["plugins"])) for r in rules] == [("Running", True)]

        eventually(runs)


@contextmanager
def host(arguments, env, **options):
    # Code that `pack` has just compiled need not be compiled again.
    env = env | {"KREFLEX_CACHE_DIR": os.environ["KREFLEX_CACHE_DIR"]}
    with subprocess.Popen([KREFLEX, *arguments], env=env, **options) as process:
        try:
            yield Host(process, env)
        finally:
            process.kill()


def pod(shell, root):
    """Runs the chart's Deployment as a local process, as a kubelet would."""
    deployment = json.loads(shell("kubectl get deployment kreflex --namespace kreflex -o json"))
    spec = deployment["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    token = shell(f"kubectl create token --namespace kreflex {spec['serviceAccountName']}")
    config = json.loads(shell("kubectl config view --flatten -o json"))
    config["users"][0]["user"] = {"token": token.strip()}
    config["contexts"][0]["context"]["namespace"] = "kreflex"
    (root / "kubeconfig").write_text(json.dumps(config))
    env = {entry["name"]: re.sub("^/", f"{root}/", entry["value"]) for entry in container["env"]}
    arguments = [re.sub(r"listen=:\d+$", "listen=127.0.0.1:0", word) for word in container["args"]]
    return host(arguments, env | {"KUBECONFIG": str(root / "kubeconfig")})


def edit(directory, diff):
    changes = re.findall(r"^--- (.+)\n-(.+\n)\+(.+\n)", diff, re.MULTILINE)
    assert 3 * len(changes) == len(diff.splitlines())
    for name, old, new in changes:
        text = (directory / name).read_text(encoding="utf-8")
        assert text.count(old) == 1, f"{name} no longer has the line that the page changes"
        (directory / name).write_text(text.replace(old, new), encoding="utf-8")


def test_the_walk_through_updates_a_plugin_without_a_restart(shell, tmp_path):
    page = (ROOT / "docs/cluster.md").read_text(encoding="utf-8")
    transcript, hosts = "", []
    with ExitStack() as pods:
        for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
            if kind == "diff":
                edit(shell.home, block)
            elif kind == "text":
                assert " ".join(block.split()).rstrip("…") in " ".join(transcript.split())
            elif kind == "sh":
                transcript += shell(block)
                if "helm install" in block:
                    hosts.append(pods.enter_context(pod(shell, tmp_path)))
                # At this step the page tells its reader to wait.
                if "kreflex pack" in block:
                    hosts[0].wait_until_it_runs(shell.home / "labels/plugin.wasm")
        assert [started.process.poll() for started in hosts] == [None]
    assert re.findall(r"(\w+) condition met", transcript) == ["web", "api"]


def test_a_python_plugin_travels_in_parts(shell, plugins, tmp_path):
    wasm, directory, log = Path(plugins("python")), tmp_path / "rules", tmp_path / "log"
    directory.mkdir()
    rule = {
        "apiVersion": "kreflex.dev/v1",
        "kind": "Rule",
        "metadata": {"name": "large"},
        "spec": {
            "sources": [{"watch": {"kind": "ServiceAccount", "events": ["Modified"]}}],
            "triggers": [{"plugin": str(wasm), "config": {"label": "any"}}],
            "limits": {"timeout": "30s"},
        },
    }
    (directory / "rule.json").write_text(json.dumps(rule))
    (shell.home / "large.yaml").write_text(
        run(KREFLEX, "pack", directory, "--name", "large").stdout
    )
    assert shell("kubectl apply --server-side -f large.yaml").count("configmap/large.part-") > 1

    env = {"KUBECONFIG": str(shell.home / "cluster/kubeconfig"), "KREFLEX_STATE": str(tmp_path)}
    arguments = ["run", "--configmaps", "kreflex.dev/rules=true"]
    with log.open("w") as stderr, host(arguments, env, stderr=stderr) as running:
        running.wait_until_it_runs(wasm)
        shell("kubectl create serviceaccount probe; kubectl annotate serviceaccount probe do=logs")
        eventually(lambda: "at warn" in log.read_text(encoding="utf-8"))
