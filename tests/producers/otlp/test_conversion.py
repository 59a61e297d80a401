import itertools

import pytest

from runreel.producers.otlp import conversion
from runreel.producers.otlp.span import Span

NAMES = (
    *("api_key", "api-key", "apikey", "x-api-key", "secret", "client_secret", "secret_key"),
    *("password", "access_token", "auth-token", "session_token", "refresh_token", "private_key"),
)


def converted(attributes):
    event = {"name": "log", "at_us": 1, "attributes": attributes}
    parts = {"attributes": attributes, "resource": attributes, "events": [event]}
    return repr(conversion.runs([Span(trace_id="1" * 32, span_id="2" * 16, **parts)]))


@pytest.mark.parametrize("name", [*NAMES, "Authorization"])
def test_the_names_that_redaction_knows_are_hidden_in_every_part_of_a_span(name):
    for key, value in itertools.product((name, name.upper()), ("hunter2", "Bearer hunter2")):
        for attributes in (
            {f"app.{key}": value},
            {f"app.{key}": [value]},
            {"llm.headers": repr({key: value})},
            {"llm.invocation_parameters": f'{{"{key}": "{value}"}}'},
        ):
            assert "hunter2" not in converted(attributes), attributes


def test_names_that_only_look_secret_are_kept():
    kept = {"page.next_token": "Zx81kQpL0aa93mWq7", "has_password": "yes", "cache.key": "k1"}
    assert all(value in converted(kept) for value in kept.values())
