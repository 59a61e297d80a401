"""Keeps forks within what the user will spend on them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from runreel.replayer.forks.shared_cap import Cap
from runreel.schemas.events import Step, Usage
from runreel.schemas.providers.prices import cost_usd
from runreel.schemas.readings import Reading

# Until a call's usage is known, it is taken to cost this much.
_BYTES_A_TOKEN, _REPLY_TOKENS = 3, 500


@dataclass
class ForkBudget:
    """Keeps the dollars that all the forks of a command spend under one cap."""

    cap: float
    prices: Mapping[str, str] = field(default_factory=dict)
    spent: float = 0.0
    on_spent: Callable[[float], None] = lambda spent: None
    """Hears each new total, so that it outlives a worker that dies."""
    guesses: int = 0
    """How many calls count in `spent` with their estimate, since their real cost is unknown."""
    shared: Cap | None = None
    """A cap that forks elsewhere spend from too. It alone then admits each call."""

    def estimate(self, call: Step, model: str) -> float | None:
        """Guess what a call will cost from its size. None if the model has no price."""
        usage = Usage(
            input_tokens=len(call.request or b"") // _BYTES_A_TOKEN, output_tokens=_REPLY_TOKENS
        )
        return cost_usd(usage, model, call, self.prices)

    def reserve(self, estimate: float) -> bool:
        """Count an estimate as spent, or return False if that would pass the cap."""
        fits = self.shared.reserve(estimate) if self.shared else self.spent + estimate <= self.cap
        if not fits:
            return False
        self.guesses += 1
        self._add(estimate)
        return True

    def settle(self, step: Step, reading: Reading, estimate: float) -> None:
        """Replace a call's estimate with its real cost, or with nothing for an HTTP error.

        The estimate stands for a reply that reports no usage.
        """
        cost = reading.usage.cost_usd if reading.usage else None
        cost = 0.0 if step.http and (step.http.status or 0) >= 400 else cost
        if self.shared:
            self.shared.settle(estimate, cost)
        if cost is not None:
            self.guesses -= 1
            self._add(cost - estimate)

    def _add(self, amount: float) -> None:
        self.spent += amount
        self.on_spent(self.spent)
