"""The systems behind the example tools. Their data drifts, as real data does."""

import random
from typing import Any

_drift = random.Random()
incident = False
"""While it lasts, the carrier's feed has gaps and the search index lags."""
calls = 0
RETURN_DAYS = {"US": 30, "DE": 14}


def order(order_id: str) -> dict[str, Any]:
    """An order's status. During the incident some orders lack `days_left`."""
    found = {"id": order_id, "status": _drift.choice(["packed", "shipped", "at the depot"])}
    return found if _goes_wrong(0.08) else found | {"days_left": _drift.randint(1, 5)}


def refund(invoice: str, amount: float) -> dict[str, Any]:
    """A receipt. During the incident it sometimes raises TimeoutError."""
    if _goes_wrong(0.06):
        raise TimeoutError(f"the payment gateway did not answer for {invoice}")
    return {"invoice": invoice, "refunded": amount, "receipt": _drift.randrange(10**6)}


def search(query: str) -> list[str]:
    """Titles of articles. During the incident it finds none for a query that ends in 7."""
    lagging = _goes_wrong(1 if query.endswith("7") else 0)
    return [] if lagging else [f"Article {_drift.randrange(900)} on {query}"]


def delivery(order_id: str) -> dict[str, Any]:
    """The country that an order went to. One in five is the US."""
    global calls
    calls += 1
    return {"id": order_id, "country": "DE" if int(order_id[2:]) % 5 else "US"}


def return_policy(country: str) -> dict[str, Any]:
    """A country's rules for returns."""
    global calls
    calls += 1
    return {"days": RETURN_DAYS[country]}


def _goes_wrong(chance: float) -> bool:
    global calls
    calls += 1
    return incident and _drift.random() < chance
