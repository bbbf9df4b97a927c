"""Builds plugins as their authors would, and runs them on the host that KREFLEX_BIN names."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
SDK = HERE.parent.parent / "sdk"
KREFLEX = os.environ["KREFLEX_BIN"]

# The two uses of the plugin in cases/rule.yaml.
FILTER = "plugin: plugin.wasm\n      config: {label: größe}"
TRIGGER = "plugin: plugin.wasm\n      config: {label: for the trigger}"

SOURCES = {
    "rust": "src/lib.rs",
    "go": "plugin.go",
    "typescript": "plugin.ts",
    "python": "plugin.py",
}
COMPILED = list(SOURCES)
WITH_SDK = ["script", *COMPILED]
WITH_HOST = [*WITH_SDK, "c", "zig"]
ALL = [*WITH_HOST, "command"]


def run(*command, cwd=None, check=True, **options):
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, encoding="utf-8", timeout=900, check=False, **options
    )
    assert not check or done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done


class Project:
    """A directory from `kreflex new`, after the commands that it says to run."""

    def __init__(self, language, parent):
        self.language = language
        # A space, to catch any path that goes through a shell unquoted.
        self.directory = parent / "my plugins" / f"{language}-sample"
        self.source = self.directory / SOURCES[language]
        steps = run(KREFLEX, "new", self.directory, "--lang", language).stdout
        self.template = self.source.read_text(encoding="utf-8")
        script = "\n".join(line for line in steps.splitlines() if line.startswith("  "))
        self.transcript = run("sh", "-ec", f'kreflex() {{ "$KREFLEX_BIN" "$@"; }}\n{script}')
        (self.wasm,) = self.directory.glob("*.wasm")

    def build(self, source, check=True):
        self.source.write_text(source, encoding="utf-8")
        return run(KREFLEX, "build", self.directory, check=check)

    def conformance_source(self):
        return (HERE / "plugins" / f"plugin{self.source.suffix}").read_text(encoding="utf-8")


class Script:
    """Stands in for a Project. The plugin is the TypeScript one without its types."""

    language = "script"

    def __init__(self, directory):
        self.plugin = directory / "plugin.js"
        run("node", os.environ["KREFLEX_STRIP_TYPES"], HERE / "plugins/plugin.ts", self.plugin)

    def conformance_source(self):
        return self.plugin.read_text(encoding="utf-8")


def build_bare(language, directory):
    """Runs the command that the example's first comment gives."""
    shutil.copytree(SDK / "bare" / language, directory, dirs_exist_ok=True)
    (source,) = [file for file in directory.iterdir() if file.suffix != ".h"]
    command = re.search(r"^//!?(?:   |\t)(.+)$", source.read_text(encoding="utf-8"), re.MULTILINE)
    zig = 'zig() { "$0" -m ziglang "$@"; }'
    run("sh", "-ec", f"{zig}\n{command[1]}", sys.executable, cwd=directory)
    return directory / "plugin.wasm"


def widget(spec=None, do=None):
    """An event that passes the conformance filter."""
    metadata = {"name": "one", "namespace": "shop", "labels": {"größe": ""}}
    if do:
        metadata["annotations"] = {"do": do}
    body = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec}
    return {"type": "Added", "object": body}


@dataclass
class Replay:
    status: int
    actions: list
    logs: list

    @property
    def values(self):
        return [action["setState"]["value"] for action in self.actions]

    @property
    def messages(self):
        return [line["message"] for line in self.logs]

    @property
    def errors(self):
        """Returns the host's log line for each failed event."""
        return [
            " ".join(map(str, line.values()))
            for line in self.logs
            if line["level"].lower() == "error" and "event" in line
        ]


class Rules:
    """A rules directory with the conformance rule and one plugin."""

    def __init__(self, directory, plugin):
        self.directory = directory
        self.name = "plugin.js" if Path(plugin).suffix == ".js" else "plugin.wasm"
        rule = (HERE / "cases/rule.yaml").read_text(encoding="utf-8")
        (directory / "rule.yaml").write_text(self.renamed(rule), encoding="utf-8")
        shutil.copy(plugin, directory / self.name)

    def renamed(self, text):
        return text.replace("plugin.wasm", self.name)

    def edit(self, old, new):
        rule = self.directory / "rule.yaml"
        text = rule.read_text(encoding="utf-8")
        assert self.renamed(old) in text
        rule.write_text(text.replace(self.renamed(old), self.renamed(new)), encoding="utf-8")

    def test(self, cases):
        shutil.copy(HERE / "cases" / cases, self.directory)
        run(KREFLEX, "test", self.directory)

    def load_error(self):
        """Returns the error with which the host rejects the rule."""
        replay = self.replay([])
        assert replay.status == 1
        return "\n".join(replay.messages)

    def replay(self, events, level="info"):
        lines = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events)
        options = ["--events", "-", "--log-format", "json", "--log-level", level]
        done = run(KREFLEX, "run", self.directory, *options, input=lines, check=False)
        actions = [json.loads(line)["action"] for line in done.stdout.split("\n") if line]
        logs = [json.loads(line) for line in done.stderr.split("\n") if line.startswith("{")]
        print(done.stderr[-4000:])  # pytest shows it if the test fails.
        return Replay(done.returncode, actions, logs)
