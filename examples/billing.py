"""A billing agent whose payment gateway sometimes times out."""

from typing import Any

import runreel
from runreel.examples import chat, world


@runreel.tool
def refund(invoice: str, amount: float) -> dict[str, Any]:
    """Refund an invoice."""
    return world.refund(invoice, amount)


@runreel.agent
def handle(request: str) -> str:
    """Refunds the invoice that a request names. It lets the gateway's TimeoutError through."""
    return chat.answer("You refund invoices.", request, [refund])[0]
