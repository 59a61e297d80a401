"""Real providers' recorded traffic, served to their real SDKs."""

import json
from urllib.parse import unquote, urlsplit

import pytest
import yaml

import runreel
from runreel.schemas.events import Http
from runreel.stream import derive
from runreel.stream.trajectories.readings import read_steps, total
from tests.kit.commands import sql
from tests.kit.model_server import Response
from tests.kit.runs import record, step
from tests.matrix.clients import bedrock_client

# Stream events, tool calls, input and output tokens, and finish reasons, from the data's README.
EXPECTED = {
    "pydantic-ai/openai-chat": (19, ["get_capital"], 131, 24, ["tool_calls", "stop"]),
    "pydantic-ai/openai-responses": (14, ["final_result"], 53, 469, ["completed"]),
    "pydantic-ai/openai-error": (None, [], None, None, [None]),
    "pydantic-ai/gemini": (4, ["get_capital", "get_temperature"], 195, 22, ["STOP"] * 3),
    "pydantic-ai/bedrock": (35, ["get_temperature"], 1048, 109, ["tool_use", "end_turn"]),
    "openllmetry/anthropic-tools": (35, ["get_weather", "get_time"], 506, 153, ["tool_use"]),
    "openllmetry/anthropic-cache": (85, [], 2338, 422, ["end_turn"] * 2),
}


def send(url, uri, body):
    """The events that the provider's SDK gives for one request."""
    path = urlsplit(uri).path
    if "openai" in uri:
        import openai

        client = openai.OpenAI(base_url=f"{url}/v1", api_key="key")
        return list(
            (client.responses if "responses" in path else client.chat.completions).create(**body)
        )
    if "anthropic" in uri:
        import anthropic

        return list(anthropic.Anthropic(base_url=url, api_key="key").messages.create(**body))
    if "bedrock" in uri:
        return list(
            bedrock_client(url).converse_stream(modelId=unquote(path.split("/")[2]), **body)[
                "stream"
            ]
        )
    from google import genai

    client = genai.Client(api_key="key", http_options={"base_url": url})
    model = path.rpartition("/")[2].partition(":")[0]
    return list(client.models.generate_content_stream(model=model, contents=body["contents"]))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recorded_exchange_gives_its_calls_and_tokens_and_replays(name, shared_data, server):
    requests, pings = [], 0
    for exchange in yaml.safe_load((shared_data / f"{name}.yaml").read_text())["interactions"]:
        request, response = exchange["request"], exchange["response"]
        requests.append((request["uri"], request.get("parsed_body") or json.loads(request["body"])))
        body = (
            json.dumps(response["parsed_body"])
            if "parsed_body" in response
            else response["body"]["string"]
        )
        body = body if isinstance(body, bytes) else body.encode()
        pings += body.count(b"event: ping")  # which Anthropic's SDK does not pass on
        content_type = next(
            v[0] for k, v in response["headers"].items() if k.lower() == "content-type"
        )
        pieces = [body[start : start + 333] for start in range(0, len(body), 333)]
        server.queue.append(
            Response(pieces, response["status"]["code"], {"content-type": content_type})
        )
    runreel.init()
    handle = runreel.agent(
        lambda: sum(len(send(server.url, *request)) for request in requests) + pings
    )

    run = record(handle)
    steps = sql(
        "select kind, tool_calls, finish_reason, error, cost_usd from steps order by number"
    )
    assert {each[0] for each in steps} == {"model"}
    assert (
        run.output,
        [call for each in steps for call in each[1]],
        *sql("select input_tokens, output_tokens from runs")[0],
        [each[2] for each in steps],
    ) == EXPECTED[name]
    if "error" in name:
        assert steps[0][3].startswith("HTTP 400: invalid_request_error")
    else:
        assert all(each[4] > 0 for each in steps)
    details = sql("select reasoning_tokens, cache_read_tokens, cache_write_tokens from runs")[0]
    assert details[0] == 448 or "responses" not in name
    assert details[1:] == (1165, 1165) or "cache" not in name
    server.stop()
    assert runreel.replay(run, handle).verdict == "reproduced"


def readings(*calls, prices=None):
    steps = [
        step(
            seq,
            kind="http",
            format="http",
            http=Http(method="POST", url=f"http://gateway/v1/{path}", status=200),
            request=json.dumps({"model": model, "max_tokens": 9, "messages": []}).encode(),
            response=json.dumps({"usage": usage}).encode(),
        )
        for seq, (path, model, usage) in enumerate(calls, 1)
    ]
    return read_steps(derive.trajectory("r", steps), prices)


OPENAI = {
    "prompt_tokens": 1000,
    "completion_tokens": 0,
    "prompt_tokens_details": {"cached_tokens": 900},
}
ANTHROPIC = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 0}


@pytest.mark.parametrize(("path", "usage"), [("chat/completions", OPENAI), ("messages", ANTHROPIC)])
def test_cached_tokens_count_as_input_at_their_own_price(path, usage):
    (reading,) = readings(
        (path, "own-1.5", usage), prices={"own-1.5.input": "10", "own-1.5.cache_read": "1"}
    )
    assert (reading.usage.input_tokens, reading.usage.cost_usd) == (1000, pytest.approx(0.0019))


def test_cached_tokens_count_the_same_as_opentelemetry_reports_them():
    attributes = {
        "gen_ai.request.model": "own-1.5",
        "gen_ai.usage.input_tokens": "1000",
        "gen_ai.usage.cache_read.input_tokens": "900",
        "gen_ai.usage.output_tokens": "0",
    }
    run = derive.trajectory("r", [step(1, kind="model", attributes=attributes)])
    (reading,) = read_steps(run, {"own-1.5.input": "10", "own-1.5.cache_read": "1"})
    assert (reading.usage.input_tokens, reading.usage.cost_usd) == (1000, pytest.approx(0.0019))


def test_a_listed_price_is_found_behind_a_gateway_and_an_unknown_one_is_null():
    both = readings(
        ("chat/completions", "gpt-4o-mini", OPENAI), ("chat/completions", "mystery", OPENAI)
    )
    assert [each.usage.cost_usd for each in both] == [
        pytest.approx((100 * 0.15 + 900 * 0.075) / 1e6),
        None,
    ]
    assert total(both, "cost_usd") is None
