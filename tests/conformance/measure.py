"""Prints the table in docs/languages.md. Run it with `scripts/languages.sh measure`."""

import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

from harness import (
    ALL,
    COMPILED,
    FILTER,
    KREFLEX,
    TRIGGER,
    Project,
    Rules,
    Script,
    build_bare,
    run,
    widget,
)

RUNS = 3
EVENTS = 500
# Calling the filter many times for each event keeps the cost of reading events out of the way.
FILTERS = 10
INSTANCES = 200
PASS_ALL = r"""(module (memory (export "memory") 1) (data (i32.const 4) "\01")
  (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 16)
  (func (export "filter") (export "trigger") (param i32 i32) (result i32) i32.const 0))"""


def event():
    """5 KB of short fields, like a Pod."""
    env = [{"name": f"VARIABLE_{n}", "value": f"value-of-variable-{n}"} for n in range(22)]
    spec = {"containers": [{"name": f"c{n}", "env": env} for n in range(4)]}
    return json.dumps(widget(spec), separators=(",", ":")) + "\n"


def cpu_seconds(rules, events):
    def total():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = total()
    run(KREFLEX, "run", rules.directory, "--events", "-", input=event() * events)
    return total() - before


def costs(wasm, directory):
    """The CPU seconds to compile the plugin, and those of the whole host for one call."""
    directory.mkdir()
    rules = Rules(directory, wasm)
    rules.edit(FILTER, "\n    - ".join([FILTER] * FILTERS))
    rules.edit(TRIGGER, "actions: [{log: {message: passed}}]")
    cold = cpu_seconds(rules, 0)
    idle = min(cpu_seconds(rules, 0) for _ in range(RUNS))
    busy = min(cpu_seconds(rules, EVENTS) for _ in range(RUNS))
    return cold - idle, (busy - idle) / (EVENTS * FILTERS)


def instance_costs(directory):
    """The CPU seconds and the bytes of one more rule, which has one instance of the plugin."""
    rule = (directory / "rule.yaml").read_text(encoding="utf-8")
    name = re.search(r"^  name: .*", rule, re.MULTILINE)[0]

    def usage(count):
        rules = "\n---\n".join(rule.replace(name, f"  name: rule-{n}") for n in range(count))
        (directory / "rule.yaml").write_text(rules, encoding="utf-8")
        quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        host = subprocess.Popen(
            [KREFLEX, "run", directory, "--events", "-", "--memory-limit", "16Gi"], **quiet
        )
        _, status, used = os.wait4(host.pid, 0)
        assert status == 0
        return used.ru_utime + used.ru_stime, used.ru_maxrss * 1024

    one, many = (min(usage(count) for _ in range(RUNS)) for count in (1, INSTANCES + 1))
    return [(more - less) / INSTANCES for less, more in zip(one, many, strict=True)]


def build(language, directory):
    if language == "script":
        directory.mkdir()
        return Script(directory).plugin
    if language not in COMPILED:
        return build_bare(language, directory)
    project = Project(language, directory)
    project.build(project.conformance_source())
    return project.wasm


def main(scratch):
    os.environ["KREFLEX_CACHE_DIR"] = str(scratch / "compiled")
    (scratch / "empty.wat").write_text(PASS_ALL)
    _, floor = costs(scratch / "empty.wat", scratch / "floor")
    bare = instance_costs(scratch / "floor")
    print(f"On {len(event())} bytes, a call costs {floor * 1e6:.0f} µs with an empty filter.\n")
    print("| Plugin | Size | zstd -19 | First load | Per call | Instance start | Instance memory |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for language in ALL:
        wasm = build(language, scratch / language)
        packed = len(subprocess.check_output(["zstd", "-19", "--stdout", wasm]))
        load, call = costs(wasm, scratch / f"{language}-rules")
        sizes = f"{wasm.stat().st_size / 1024:,.0f} KiB | {packed / 1024:,.0f} KiB"
        start, memory = instance_costs(scratch / f"{language}-rules")
        start, memory = max(0, start - bare[0]), max(0, memory - bare[1])
        instance = f"{start * 1e3:.1f} ms | {memory / 2**20:.2f} MiB"
        print(
            f"| {language} | {sizes} | {load:.2f} s | {(call - floor) * 1e6:,.0f} µs | {instance} |"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
