"""An agent for τ-bench's airline domain: a conversation with a customer, over many turns."""

import itertools
from collections.abc import Callable
from typing import Any, Protocol

import runreel
from runreel.examples import chat

TOOL_NAMES = (
    *("book_reservation", "calculate", "cancel_reservation", "get_reservation_details"),
    *("get_user_details", "list_all_airports", "search_direct_flight", "search_onestop_flight"),
    *("send_certificate", "think", "transfer_to_human_agents", "update_reservation_baggages"),
    *("update_reservation_flights", "update_reservation_passengers"),
)
MAX_MODEL_CALLS = 30


class Airline(Protocol):
    """The customer and the booking system that the agent talks to."""

    def customer_says(self) -> str:
        """The next message of the customer. It holds ###STOP### if they leave."""

    def call(self, tool: str, arguments: dict[str, Any]) -> str:
        """Runs one of the tools in `TOOL_NAMES`, and returns its result as text."""


airline: Airline | None = None
"""Set by whoever serves the agent. Replay never touches it."""


def _live() -> Airline:
    if airline is None:
        raise RuntimeError("no airline is connected")
    return airline


def _tool(name: str) -> Callable[..., str]:
    def call(**arguments: Any) -> str:
        return _live().call(name, arguments)

    call.__name__ = name
    return runreel.tool(name=name)(call)


TOOLS = [_tool(name) for name in TOOL_NAMES]


@runreel.agent
def converse(policy: str) -> str:
    """Serves one customer under `policy`, and returns how the conversation ended."""
    messages = [{"role": "system", "content": policy}]
    calls: list[chat.Message] = []
    for turn in itertools.count():
        if not calls:
            said = runreel.value("customer", lambda: _live().customer_says())
            if "###STOP###" in said:
                return "the customer left"
            messages.append({"role": "user", "content": said})
        if turn == MAX_MODEL_CALLS:
            break
        calls = chat.ask(messages, TOOLS).get("tool_calls", [])
        messages += [chat.use_tool(call, TOOLS) for call in calls]
        if any(call["function"]["name"] == "transfer_to_human_agents" for call in calls):
            return "transferred"
    return "out of turns"
