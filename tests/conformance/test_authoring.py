"""`kreflex new` and `kreflex build`, with each language's real compiler."""

import os
import re
import shutil

import pytest
from harness import COMPILED, FILTER, KREFLEX, SDK, TRIGGER, Rules, run, widget

with_sdk = pytest.mark.parametrize("language", COMPILED)

FILTER_ONLY = {
    "rust": "use kreflex_sdk::prelude::*;\n"
    "fn filter(_: Event) -> Result<bool> { Ok(true) }\nexport!(filter);\n",
    "go": 'package main\nimport _ "kreflex.dev/kreflex/filter"\nfunc main() {}\n',
    "typescript": "export const filter = () => true;\n",
}
LINTERS = {
    "rust": ["cargo fmt --check", "cargo clippy --target wasm32-unknown-unknown -- -D warnings"],
    "go": ['test -z "$(gofmt -l ./*.go)"', "go vet ."],
}


@with_sdk
def test_the_template_builds_and_passes_its_cases(project):
    assert "2 passed" in project.transcript.stdout


@with_sdk
def test_git_sees_the_sdk_and_no_build_output(project):
    run("git", "init", "--quiet", cwd=project.directory)
    seen = run("git", "ls-files", "--others", "--exclude-standard", cwd=project.directory).stdout
    assert ".kreflex/sdk/" in seen
    assert not re.search(r"\.wasm$|node_modules|\.venv|__pycache__|target/", seen, re.MULTILINE)


@with_sdk
def test_the_project_gets_the_sdk_of_this_checkout(project, language):
    written = project.directory / ".kreflex/sdk"
    for directory, subdirectories, files in os.walk(SDK / language, followlinks=True):
        subdirectories[:] = set(subdirectories) - {
            "test",
            "tests",
            "__pycache__",
            "node_modules",
            "target",
        }
        for file in (SDK / language / directory / name for name in files):
            if not file.name.endswith("_test.go"):
                copy = written / file.relative_to(SDK / language)
                assert copy.read_bytes() == file.read_bytes(), f"{file}: is KREFLEX_BIN stale?"


@pytest.mark.parametrize("language", LINTERS)
def test_sources_that_need_a_project_to_be_linted(project, language):
    for source in project.template, project.conformance_source():
        project.source.write_text(source, encoding="utf-8")
        run("sh", "-ec", "\n".join(LINTERS[language]), cwd=project.directory)


@with_sdk
def test_a_compile_error_is_shown_and_the_last_build_stays(project):
    before = project.wasm.read_bytes()
    failed = project.build(project.template + "\n}{ oops\n", check=False)
    assert failed.returncode == 1
    assert project.source.name in failed.stderr
    assert project.wasm.read_bytes() == before


# Python compiles slowly, so test_python_and_its_pitfalls checks this for it.
@pytest.mark.parametrize("language", FILTER_ONLY)
def test_a_plugin_exports_only_what_it_defines(project, tmp_path):
    project.build(FILTER_ONLY[project.language])
    assert "does not export `trigger`" in Rules(tmp_path, project.wasm).load_error()


@pytest.mark.parametrize(
    ("language", "hint"),
    [
        ("rust", "https://sh.rustup.rs"),
        ("go", "https://go.dev/dl"),
        ("typescript", "npm install"),
        ("python", "pip install -r requirements.txt"),
    ],
)
def test_a_missing_tool_is_named_with_the_way_to_get_it(language, hint, tmp_path):
    run(KREFLEX, "new", tmp_path, "--lang", language)
    failed = run(KREFLEX, "build", tmp_path, check=False, env={"PATH": str(tmp_path / "none")})
    assert failed.returncode == 1
    assert hint in failed.stderr


def test_a_type_error_fails_the_build(projects):
    failed = projects("typescript").build('export const filter = (): boolean => "yes";\n', False)
    assert failed.returncode == 1
    assert "TS2322" in failed.stderr


PLAIN_JAVASCRIPT = """
console.log("while building");
export const filter = ({ object }) => object.spec.verdict;
export function trigger({ object }) {
  switch (object.metadata.annotations.do) {
    case "promise": return Promise.resolve([]);
    case "nan": return [{ setState: { key: "k", value: NaN } }];
    case "half": return [{ setState: { key: "k", value: "a🦀".slice(0, 2) } }].values();
    case "random": return [{ setState: { key: "k", value: Math.random() } }];
    case "now": return [{ setState: { key: "k", value: new Date().getFullYear() } }];
  }
}
"""


def test_plain_javascript_and_its_pitfalls(projects, tmp_path):
    directory = tmp_path / "project"
    run(KREFLEX, "new", directory, "--lang", "typescript")
    for name in "plugin.ts", "tsconfig.json":
        (directory / name).unlink()
    shutil.rmtree(directory / ".kreflex")
    (directory / "node_modules").symlink_to(projects("typescript").directory / "node_modules")
    (directory / "plugin.js").write_text(PLAIN_JAVASCRIPT, encoding="utf-8")
    run(KREFLEX, "build", directory)
    (tmp_path / "rules").mkdir()
    rules = Rules(tmp_path / "rules", directory / "plugin.wasm")

    def replay(do, verdict=True):
        return rules.replay([widget({"verdict": verdict}, do=do)])

    assert "true or false, not string" in replay("nothing", verdict="yes").errors[0]
    assert "must not be async" in replay("promise").errors[0]
    assert '"value" is NaN' in replay("nan").errors[0]
    assert replay("half").values == ["a\ufffd"]
    assert replay("random").values != replay("random").values
    assert replay("now").values[0] >= 2025


PYTHON_WITHOUT_ANNOTATIONS = """
import logging, random, sys, uuid
from datetime import datetime
import kreflex
logging.info("while building")
def trigger(event):
    if event.object["spec"]:
        sys.exit(3)
    day = datetime.strptime("2026-01-02", "%Y-%m-%d").day
    return kreflex.SetState("k", [random.random(), str(uuid.uuid4()), day])
"""


def test_python_and_its_pitfalls(projects, tmp_path):
    projects("python").build(PYTHON_WITHOUT_ANNOTATIONS)
    rules = Rules(tmp_path, projects("python").wasm)
    assert "does not export `filter`" in rules.load_error()
    rules.edit(FILTER, 'cel: "true"')
    first, second = (rules.replay([widget(), widget({"exit": True})]) for _ in range(2))
    assert [a == b for a, b in zip(*first.values, *second.values, strict=True)] == [0, 0, 1]
    assert "SystemExit: 3 (plugin.py:8)" in first.errors[0]


def examples(page, fence):
    text = (SDK.parent / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```(?:{fence})\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


@with_sdk
def test_the_examples_in_the_guide(project, language):
    plugin, test = examples("languages.md", "ts|js" if language == "typescript" else language)
    name, command = re.match(r".* (\S+); run with: (.*)", test).groups()
    project.source.write_text(plugin, encoding="utf-8")
    with (project.directory / name).open("a", encoding="utf-8") as file:
        file.write(test)
    try:
        run("sh", "-ec", command, cwd=project.directory)
    finally:
        if project.directory / name != project.source:
            (project.directory / name).unlink()


def test_the_example_on_the_abi_page(tmp_path):
    (module,) = examples("abi.md", "wat")
    (tmp_path / "example.wat").write_text(module, encoding="utf-8")
    rules = Rules(tmp_path, tmp_path / "example.wat")
    rules.edit(TRIGGER, "actions: [{setState: {key: k, value: passed}}]")
    replay = rules.replay([widget({"text": "small"}), widget({"text": "x" * 200_000})])
    assert replay.values == ["passed", "passed"]
    assert any('"small"' in message for message in replay.messages)


def test_the_scripts_in_the_guide(tmp_path):
    (rule,) = examples("scripts.md", "yaml")[:1]
    (tmp_path / "rule.yaml").write_text(rule, encoding="utf-8")
    (tmp_path / "hook.js").write_text(examples("scripts.md", "js")[0], encoding="utf-8")
    run(KREFLEX, "check", "--offline", tmp_path)


def test_an_editor_has_the_types_of_a_new_script(tmp_path):
    run(KREFLEX, "new", tmp_path)
    check = [os.environ["KREFLEX_TSC"], "--project", tmp_path / "jsconfig.json"]
    with (tmp_path / "hook.js").open("a", encoding="utf-8") as script:
        script.write("new TextEncoder().encode(btoa(structuredClone('a')));\n")
    run(*check)
    (tmp_path / "wrong.js").write_text('import { query } from "kreflex-sdk"; query.lsit({});')
    assert "'lsit' does not exist" in run(*check, check=False).stdout


@pytest.mark.parametrize(
    ("language", "example", "installed"),
    [
        ("rust", "task-controller", None),
        ("go", "workflow-succeeded", None),
        ("typescript", "github-job", "node_modules"),
        ("python", "wait-for-all", ".venv"),
    ],
)
def test_a_compiled_example_works_outside_the_checkout(project, example, installed, tmp_path):
    run(KREFLEX, "new", tmp_path, "--from", example)
    if installed:
        (tmp_path / installed).symlink_to(project.directory / installed)
    run(KREFLEX, "build", tmp_path)
    assert "passed" in run(KREFLEX, "test", tmp_path).stdout
