"""The shop behind every set-up. Its tool has a side effect, and never answers the same twice."""

from pathlib import Path

LEDGER = "ledger.txt"
MISSING = "A-13"
RUNS = 20
# Four chats of five turns. The last question has been asked before, which caches notice.
QUESTIONS = [("abcd"[n % 4], f"Reserve order A-{n % (RUNS - 1)}.") for n in range(RUNS)]


def reserve(order: str) -> str:
    """Reserve one item for an order.

    Args:
        order: The order's number.
    """
    with Path(LEDGER).open("a") as ledger:
        ledger.write(f"{order}\n")
    if order == MISSING:
        raise LookupError(f"there is no order {order}")
    return f"reserved, and {1000 - len(Path(LEDGER).read_text().splitlines())} are left"
