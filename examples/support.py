"""A support agent with two bugs, and the same agent with both fixed."""

import json
from typing import Any

import runreel
from runreel.examples import chat, world

ROLE = "You tell customers where their orders are."


@runreel.tool
def find_order(order_id: str) -> dict[str, Any]:
    """Look up an order."""
    return world.order(order_id)


@runreel.agent
def handle(ticket: str) -> str:
    """Says where an order is. Raises if the model sends broken JSON or the order has no date."""
    reply, messages = chat.answer(ROLE, ticket, [find_order])  # trusts the model's JSON
    order = json.loads(messages[-2]["content"])
    return f"{reply} Expect it in {order['days_left']} days."  # trusts the carrier's feed


@runreel.agent
def handle_fixed(ticket: str) -> str:
    """As `handle`, but it asks again for valid JSON, and does without a date."""
    reply, messages = chat.answer(ROLE, ticket, [find_order], use=_use_or_complain)
    days = json.loads(messages[-2]["content"]).get("days_left")
    return f"{reply} Expect it in {days} days." if days else f"{reply} We have no date yet."


def _use_or_complain(call: chat.Message, tools: chat.Tools) -> chat.Message:
    try:
        return chat.use_tool(call, tools)
    except json.JSONDecodeError:
        return {"role": "tool", "tool_call_id": call["id"], "content": "Send valid JSON."}
