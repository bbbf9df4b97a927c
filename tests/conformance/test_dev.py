"""`kreflex dev` with a real compiler."""

import json
import queue
import subprocess
import threading

from harness import KREFLEX, Project

LINE_TIMEOUT = 600


def test_an_edit_a_compile_error_and_a_fix(tmp_path):
    project = Project("rust", tmp_path)
    recording = tmp_path / "events.jsonl"

    def record(name):
        metadata = {"name": name, "namespace": "default"}
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}
        recording.write_text(json.dumps({"type": "Added", "object": deployment}))

    def save(old, new):
        assert old in project.template
        project.source.write_text(project.template.replace(old, new), encoding="utf-8")

    def round_with(*texts):
        shown = ""
        while "Ctrl-C stops" not in shown:
            shown += lines.get(timeout=LINE_TIMEOUT)
        assert all(text in shown for text in texts), shown
        return shown

    record("web")
    project.wasm.unlink()
    lines = queue.Queue()
    command = [KREFLEX, "dev", project.directory, "--events", recording]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as dev:
        threading.Thread(target=lambda: list(map(lines.put, dev.stdout)), daemon=True).start()
        try:
            round_with("Built", "2 passed", "labelling web", "+     team: unassigned")

            save('info!("labelling', 'panic!("tagging')
            round_with(
                "Built",
                "1 failed",
                "default/web [rust-sample] failed",
                "tagging web",
                " at core::panicking::",
            )

            save("event.name()", "event.no_such_method()")
            round_with("no_such_method", "the build failed", "The last good build keeps running")
            record("api")
            round_with("tagging api")

            save('"labelling', '"now labelling')
            shown = round_with(
                "Built", "2 passed", "default/api [rust-sample] passed", "now labelling api"
            )
            assert "last good" not in shown
        finally:
            dev.terminate()
    assert dev.returncode == 0
