"""The benchmark's steps. `make bench` builds what they need and starts a cluster for each."""

import argparse
import importlib
import pkgutil
import re
import signal
import sys
from pathlib import Path
from types import ModuleType

import scenarios
from harness import chart
from harness.api import Api, Failed
from harness.bench import Bench
from harness.results import Results, table
from scenarios import peers

RESULTS_PAGE = Path(__file__).parents[2] / "docs/performance.md"
TARGETS_PAGE = Path(__file__).parent / "README.md"
CHARTED = {
    "event": "CPU per event, µs",
    "peers pss": "Memory (PSS), MiB",
    "http rate": "Storm, events a second",
}


def find_scenarios() -> dict[str, ModuleType]:
    names = [found.name for found in pkgutil.iter_modules(scenarios.__path__)]
    modules = {name: importlib.import_module(f"scenarios.{name}") for name in names}
    return dict(sorted(modules.items(), key=lambda item: item[1].ORDER))


def list_names(args: argparse.Namespace) -> None:
    known = find_scenarios()
    if unknown := [name for name in args.names if name not in known]:
        raise Failed(f"there is no scenario {unknown[0]}; pick from: {' '.join(known)}")
    print(*(args.names or known))


def measure(args: argparse.Namespace) -> None:
    if args.runs < 1:
        raise Failed("RUNS must be 1 or more")
    token = (args.cluster / "tokens.csv").read_text().split(",")[0]
    api = Api(args.server, token, args.cluster / "apiserver.crt")
    bench = Bench(api, args.etcd, args.built, args.scratch, args.runs)
    try:
        find_scenarios()[args.name].measure(bench)
    finally:
        bench.kill_all()
    bench.results.save(args.results / f"{args.name}.json")


def report(args: argparse.Namespace) -> None:
    """Prints the latest results. Only scenarios with markers in the page are published."""
    files = {name: args.results / f"{name}.json" for name in find_scenarios()}
    if args.publish:
        names = [name for name in files if f"<!-- {name} -->" in RESULTS_PAGE.read_text()]
        if missing := [name for name in names if not files[name].exists()]:
            raise Failed(f"the page needs more results; run: {' '.join(missing)}")
    else:
        names = [name for name in files if files[name].exists()]
    done = {name: find_scenarios()[name] for name in names}
    results = Results()
    for name in done:
        results.load(files[name])
    rows = [
        [target.measure, target.wanted, target.result, "yes" if target.met else "**no**"]
        for module in done.values()
        for target in module.targets(results)
    ]
    blocks = {name: module.details(results) for name, module in done.items()}
    targets = {"targets": table(["Measure", "Target", "Result", "Met"], rows)}
    print(*(f"## {name}\n\n{block}" for name, block in (blocks | targets).items()), sep="\n\n")
    if args.publish:
        publish(RESULTS_PAGE, blocks)
        publish(TARGETS_PAGE, targets)
        svg = chart.draw(results, CHARTED, peers.CONTENDERS)
        RESULTS_PAGE.with_suffix(".svg").write_text(svg)


def publish(page: Path, blocks: dict[str, str]) -> None:
    text = page.read_text()
    for name, block in blocks.items():
        found = re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", text, re.S)
        if found is None:
            raise Failed(f"{page} lacks the lines <!-- {name} --> and <!-- end -->")
        text = f"{text[: found.start(1)]}{block}\n{text[found.end(1) :]}"
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)
    step = steps.add_parser("list")
    step.set_defaults(step=list_names)
    step.add_argument("names", nargs="*")
    step = steps.add_parser("measure")
    step.set_defaults(step=measure)
    step.add_argument("name")
    step.add_argument("--runs", type=int, required=True)
    for option in ("--server", "--etcd"):
        step.add_argument(option, required=True)
    for option in ("--cluster", "--built", "--scratch", "--results"):
        step.add_argument(option, type=Path, required=True)
    step = steps.add_parser("report")
    step.set_defaults(step=report)
    step.add_argument("--results", type=Path, required=True)
    step.add_argument("--publish", action="store_true")
    args = parser.parse_args()
    # So that the contenders are ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        args.step(args)
    except Failed as failure:
        sys.exit(f"error: {failure}")


if __name__ == "__main__":
    main()
