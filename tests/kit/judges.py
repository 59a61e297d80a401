"""A stand-in for a judge's model."""

import json

from tests.kit.model_server import Response, completion


def shown(body):
    """The run as a judge's request holds it."""
    return json.loads(json.loads(body)["messages"][1]["content"].split("\n")[1])


def verdict(answer, reason="It shows."):
    return completion(json.dumps({"reason": reason, "answer": answer}))


def refusal(status, message, **headers):
    body = json.dumps({"error": {"message": message}}).encode()
    return Response(body, status, {"content-type": "application/json", **headers})


def changed(response, **fields):
    return Response(json.dumps(json.loads(response.body) | fields).encode())
