"""Prints the table in docs/languages.md. Run it with `scripts/languages.sh measure`."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

from harness import ALL, FILTER, KREFLEX, TRIGGER, WITH_SDK, Project, Rules, build_bare, run, widget

RUNS = 3
EVENTS = 500
# Calling the filter many times for each event keeps the cost of reading events out of the way.
FILTERS = 10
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


def build(language, directory):
    if language not in WITH_SDK:
        return build_bare(language, directory)
    project = Project(language, directory)
    project.build(project.conformance_source())
    return project.wasm


def main(scratch):
    os.environ["KREFLEX_CACHE_DIR"] = str(scratch / "compiled")
    (scratch / "empty.wat").write_text(PASS_ALL)
    _, floor = costs(scratch / "empty.wat", scratch / "floor")
    print(f"On {len(event())} bytes, a call costs {floor * 1e6:.0f} µs with an empty filter.\n")
    print("| Plugin | Size | With zstd -19 | First load | Per call |")
    print("| --- | --: | --: | --: | --: |")
    for language in ALL:
        wasm = build(language, scratch / language)
        packed = len(subprocess.check_output(["zstd", "-19", "--stdout", wasm]))
        load, call = costs(wasm, scratch / f"{language}-rules")
        sizes = f"{wasm.stat().st_size / 1024:,.0f} KiB | {packed / 1024:,.0f} KiB"
        print(f"| {language} | {sizes} | {load:.2f} s | {(call - floor) * 1e6:,.0f} µs |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
