import json
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum
from typing import Literal

import pytest

import kreflex as k
from kreflex import _call, _wire, query, testing

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}}


class Colour(Enum):
    RED = "red"


@dataclass
class Limit:
    max_pods: int


@dataclass
class Config:
    ratio: float = 1.0
    mode: Literal["on", "off"] = "on"
    colour: Colour | None = None
    limits: dict[str, list[Limit]] = field(default_factory=dict)


def typed(event: k.Event[Config]):
    return event.config


def call(handler, config):
    event = {"id": "e", "type": "Startup", "rule": "r", "source": "s", "object": None}
    event |= {"time": "2026-01-02T03:04:05.678Z", "attempt": 1, "recovered": False}
    return _call.adapt(handler, lambda result: result)(json.dumps(event | {"config": config}))


def test_config_takes_the_annotated_type():
    config = call(typed, {"ratio": 2, "colour": "red", "limits": {"a_b": [{"maxPods": 3}]}})
    assert config == Config(2.0, "on", Colour.RED, {"a_b": [Limit(3)]})
    assert call(lambda event: event.config, {"any": 1}) == {"any": 1}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ([], "config must be a map, not a list"),
        ({"ratio": True}, "config.ratio must be a number, not true or false"),
        ({"mode": "auto"}, "config.mode must be one of on, off"),
        ({"colour": "blue"}, "config.colour must be one of red"),
        ({"limits": {"a": [{}]}}, "config.limits.a[0].maxPods is missing"),
        ({"rate": 1}, "config.rate is unknown; the fields are: ratio, mode, colour, limits"),
    ],
)
def test_a_bad_config_is_explained(config, message):
    with pytest.raises(Exception, match="^invalid config: ") as raised:
        call(typed, config)
    assert str(raised.value) == f"invalid config: {message}"


def test_an_error_names_the_authors_line_and_not_the_librarys():
    with pytest.raises(ValueError) as raised:
        call(lambda event: json.loads("{"), {})
    assert _call.describe(raised.value).startswith("JSONDecodeError: ")
    assert "(test_sdk.py:" in _call.describe(raised.value)


def test_wrong_signatures_and_results_are_refused():
    async def later(event): ...

    for mistake, message in [
        (lambda: call(later, {}), "must not be async"),
        (lambda: call(lambda: True, {}), "must take the event"),
        (lambda: _call.verdict(None), "True or False, not NoneType"),
        (lambda: _wire.dump_result({"actions": []}), "not dict"),
        (lambda: _wire.dump_result([{"log": {}}]), "expected an action"),
        (lambda: _wire.dump_result(k.SetState("k", {1})), "cannot hold a set"),
    ]:
        with pytest.raises(TypeError, match=message):
            mistake()


@pytest.mark.parametrize(("seconds", "text"), [(90, "90s"), (0.0011, "2ms"), (-5, "1ms")])
def test_durations_round_up(seconds, text):
    outcome = k.Outcome(requeue_after=timedelta(seconds=seconds))
    assert json.loads(_wire.dump_result(outcome))["requeueAfter"] == text


def test_queries_reach_the_test_host():
    with testing.host(
        get=lambda target: POD if target == k.Target.of(POD) else None,
        list=lambda request: [{"selector": request.label_selector}],
        http=lambda request: k.HttpResponse(201, body=request.path),
        state={"zero": 0},
    ):
        assert query.get(k.Target("v1", "Pod", "web")) == POD
        assert query.get(k.Target("v1", "Pod", "other")) is None
        assert query.list("v1", "Pod", label_selector="a=b") == [{"selector": "a=b"}]
        assert query.http(k.Http("api", path="/x")) == k.HttpResponse(201, {}, "/x")
        assert (query.state("zero", 5), query.state("unset", 5)) == (0, 5)


def test_query_errors_have_a_reason():
    with pytest.raises(k.QueryError) as denied, testing.host():
        query.list("v1", "Pod")
    with pytest.raises(k.QueryError) as outside:
        query.state("k")
    assert (denied.value.reason, outside.value.reason) == ("denied", "unavailable")
    assert k.QueryError("invalid: no name").reason == "invalid"
