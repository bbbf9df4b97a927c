"""The same cases, through every language."""

import base64
import hashlib
import re

import pytest
from harness import ALL, WITH_HOST, WITH_SDK, widget

every_plugin = pytest.mark.parametrize("language", ALL)
with_host = pytest.mark.parametrize("language", WITH_HOST)
with_sdk = pytest.mark.parametrize("language", WITH_SDK)

# A little above what each needs, so that a leak of a few hundred bytes a call ends the instance.
TIGHT_MEMORY = {
    "script": "3Mi",
    "rust": "2Mi",
    "go": "16Mi",
    "typescript": "3Mi",
    "python": "22Mi",
    "c": "2Mi",
    "zig": "2Mi",
}
CRASH = {
    "script": r"TypeError: .*undefined.* \(plugin\.js:(?P<line>\d+):\d+\)",
    "rust": r"lib\.rs:(?P<line>\d+).*index out of bounds",
    "go": r"index out of range .*\(plugin\.go:(?P<line>\d+)\)",
    "typescript": r"TypeError: .*undefined.* \(plugin\.ts:(?P<line>\d+)\)",
    "python": r"KeyError: 'finalizers' \(plugin\.py:(?P<line>\d+)\)",
}


@every_plugin
def test_basic_cases(rules):
    rules.test("basic.test.yaml")


@with_host
def test_state_cases(rules):
    rules.test("state.test.yaml")


@with_sdk
def test_sdk_cases(rules):
    rules.test("sdk.test.yaml")


@every_plugin
@pytest.mark.parametrize("config", ["{}", "{label: 5}"])
def test_a_bad_config_is_an_error_that_names_the_field(rules, config):
    rules.edit("{label: größe}", config)
    replay = rules.replay([widget()])
    assert (replay.status, replay.actions) == (1, [])
    assert "label" in replay.errors[0]


@pytest.mark.parametrize("language", ["rust", "go", "python"])  # TypeScript's types are erased.
def test_a_misspelt_config_field_is_named(rules):
    rules.edit("{label: größe}", "{label: größe, lable: x}")
    assert "lable" in rules.replay([widget()]).errors[0]


def bulk(kibibytes):
    """At least this much JSON: half one long string, and half many short ones."""
    many = [{"k": f"{n:0120x}"} for n in range(kibibytes * 4)]
    return {"blob": "æ🦀xy" * (kibibytes * 64), "many": many}


@every_plugin
def test_an_object_of_one_mebibyte(rules, language):
    spec = bulk(240)  # A rule state value is limited to 256 KiB.
    event = widget(spec)
    event["object"] = {"status": bulk(1024 - 240)} | event["object"]
    replay = rules.replay([event, widget({})])
    assert replay.status == 0
    # The second event reads the spec back with a query.
    assert replay.values == ([spec, {}, spec] if language in WITH_HOST else [spec, {}])


@with_sdk
def test_a_result_of_one_mebibyte(rules):
    (action,) = rules.replay([widget(bulk(1024), do="send")]).actions
    assert action["http"]["body"] == bulk(1024)


@every_plugin
def test_64_bit_integers_pass_through(rules):
    spec = {"n": [2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1, 0.1, 1e300], "text": str(2**62)}
    assert rules.replay([widget(spec)]).values == [spec]


@with_sdk
def test_64_bit_integers_can_be_computed_with(rules):
    numbers = [41, 2**53, 2**63 - 2, -(2**63)]
    replay = rules.replay([widget({"n": n}, do="increment") for n in numbers])
    assert replay.values == [n + 1 for n in numbers]


@with_sdk
def test_logs_keep_their_levels(rules):
    replay = rules.replay([widget(do="logs")], level="debug")
    lines = [(line["level"].lower(), line["message"]) for line in replay.logs]
    expected = [(level, f"at {level}") for level in ("debug", "info", "warn", "error")]
    expected.append(("info", "printed"))
    assert [line for line in lines if line in expected] == expected


@with_sdk
@pytest.mark.parametrize("export", ["filter", "trigger"])
def test_errors_and_crashes_are_readable_and_fail_one_event(rules, project, language, export):
    replay = rules.replay([widget(do=f"{export}-error"), widget(do=f"{export}-panic"), widget({})])
    assert (replay.status, replay.values) == (1, [{}])
    assert "no luck: blåbær" in replay.errors[0]
    crash = re.search(CRASH[language], replay.errors[-1], re.DOTALL)
    assert crash, replay.errors
    assert "[7" in project.conformance_source().split("\n")[int(crash["line"]) - 1]


@with_host
def test_one_instance_serves_ten_thousand_calls(rules, language):
    rules.edit("128Mi", TIGHT_MEMORY[language])
    replay = rules.replay(widget({"n": n, "padding": "x" * 2000}) for n in range(10_000))
    assert (replay.status, len(replay.actions)) == (0, 19_999)
    # A new plugin instance would have started counting again.
    assert {"filter call 10000", "trigger call 10000"} <= set(replay.messages)


@pytest.mark.parametrize("language", ["script", "typescript"])
def test_the_everyday_helpers(rules):
    text = "blå 🦀" * 3000
    (report,) = rules.replay([widget({"text": text}, do="helpers")]).values
    broken = b"a\xe2\x82b\xff\xf0\x9f\xa6\x80\xed\xa0\x80"
    assert report == {
        "base64": base64.b64encode(text.encode()).decode(),
        "decoded": text,
        "sha256": hashlib.sha256(text.encode()).hexdigest(),
        "repaired": broken.decode(errors="replace"),
        "cloned": [True, True, "2026-01-01T00:00:00.000Z", [1, 2], {"__proto__": 1}],
        "units": [5_400_000, 0.25, True],
    }
