"""Stands in for OpenAI's server in docs/tutorial.md: python -m runreel.examples.tutorial_model."""

import argparse
import contextlib
import json
import re

from runreel.examples.stand_in import Message, calling, model_server


def answer(request: Message) -> Message:
    """Looks the order up, and then reports it through Pydantic AI's tool for structured output."""
    last = request["messages"][-1]
    if last["role"] != "tool":
        named = re.search(r"[A-Z]-\d+", str(last["content"]))
        return calling("find_order", json.dumps({"order_id": named[0] if named else "unknown"}))
    order = json.loads(last["content"])
    reply = {"message": f"Your order has been {order['status']}.", "days": order.get("days")}
    return calling("final_result", json.dumps(reply))


def main() -> None:
    """Serves on loopback until it is stopped."""
    parser = argparse.ArgumentParser(description="A stand-in for a model, for the tutorial.")
    parser.add_argument("port", type=int)
    port = parser.parse_args().port
    try:
        server = model_server(answer, port)
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {port} ({error}); choose another")
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
