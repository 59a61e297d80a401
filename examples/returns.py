"""A returns agent that gives wrong answers without raising, its prompt fix, and a check."""

from typing import Any

import runreel
from runreel.examples import chat, world

ROLE = "You tell customers how long they have to return an order."
FIX = "Use the policy of the country that the order went to."


@runreel.tool
def find_delivery(order_id: str) -> dict[str, Any]:
    """Look up where an order went."""
    return world.delivery(order_id)


@runreel.tool
def return_policy(country: str) -> dict[str, Any]:
    """Look up a country's rules for returns."""
    return world.return_policy(country)


@runreel.agent
def handle(ticket: str) -> str:
    """Says how many days a return may take. The model sometimes assumes the wrong country."""
    return chat.answer(ROLE, ticket, [find_delivery, return_policy])[0]


@runreel.agent
def handle_fixed(ticket: str) -> str:
    """As `handle`, with one more sentence in its prompt."""
    return chat.answer(f"{ROLE} {FIX}", ticket, [find_delivery, return_policy])[0]


def is_right(output: str, run: runreel.Trajectory) -> bool:
    """Whether the answer gives the days that hold where the order went."""
    delivery = next(step.result for step in run.steps if step.name == "find_delivery")
    return f"{world.RETURN_DAYS[delivery['country']]} days" in output
