"""The matcher's work on a long redacted run, counted and never timed."""

import json

import pytest

from runreel.producers.redaction.redactor import Redactor
from runreel.producers.sdk.calls import Call
from runreel.replayer.matching import meaning
from runreel.replayer.matching.matcher import Matcher
from runreel.schemas.events import REDACTED, Http, Step
from runreel.settings import RedactionSettings
from runreel.stream import derive

CALLS = 400


class CountingLookups(dict):
    lookups = 0

    def __contains__(self, key):
        self.lookups += 1
        return super().__contains__(key)


@pytest.mark.parametrize("lane", ["0", "0.1"], ids=["the recorded lane", "another lane"])
@pytest.mark.parametrize("http", [None, Http(method="POST", url="http://shop.example/pay")])
def test_each_call_of_a_redacted_run_looks_at_only_a_few_steps(http, lane, monkeypatch):
    kind, name = ("http", "POST shop.example/pay") if http else ("tool", "pay")

    def request(card, order):
        return json.dumps({"card": card, "order": order}).encode()

    steps = [
        Step(source="a", seq=n, kind=kind, name=name, http=http, lane="0", request=body)
        for n, body in enumerate(request(REDACTED, order) for order in range(CALLS))
    ]
    matcher = Matcher(derive.trajectory("run", steps).steps, Redactor(RedactionSettings()))
    matcher.used = CountingLookups()
    compared, comparable = [], meaning.comparable
    monkeypatch.setattr(meaning, "comparable", lambda c: compared.append(c) or comparable(c))

    taken = [matcher.take(Call(kind, name, request("4111", n), http), lane) for n in range(CALLS)]

    assert [step.event.seq for step in taken] == list(range(CALLS))
    assert CALLS <= len(compared) <= 3 * CALLS
    assert matcher.used.lookups <= 10 * CALLS
