"""What a model call cost: by the user's own prices, or else by genai-prices' bundled list."""

import datetime as dt
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from runreel.schemas.events import Step, Usage


def cost_usd(usage: Usage, model: str, step: Step, own: Mapping[str, str]) -> float | None:
    """None, never zero, if the price or the tokens are unknown."""
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    if f"{model}.input" in own:
        fresh = max(usage.input_tokens - read - written, 0)
        tokens = {
            "input": fresh,
            "output": usage.output_tokens,
            "cache_read": read,
            "cache_write": written,
        }
        prices = {kind: float(own.get(f"{model}.{kind}", own[f"{model}.input"])) for kind in tokens}
        return sum(tokens[kind] * prices[kind] for kind in tokens) / 1e6

    import genai_prices

    try:
        url = urlsplit(step.http.url if step.http else "")
    except ValueError:
        url = urlsplit("")
    provider = _provider(model, f"{url.scheme}://{url.netloc}{url.path}")
    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    # Prices change, and a run costs what it did on its day.
    when = dt.datetime.fromtimestamp(step.started_us / 1e6, dt.UTC) if step.started_us else None
    try:
        price = provider and genai_prices.calc_price(
            counted, model, provider_id=provider, genai_request_timestamp=when
        )
    except (LookupError, ValueError):
        return None
    return float(price.total_price) if price else None


@lru_cache(1024)
def _provider(model: str, url: str) -> str | None:
    """By the address if it is a provider's. Behind a gateway, by the API or the model's name."""
    import genai_prices

    hints: list[dict[str, str]] = [{"provider_api_url": url}]
    hints += [{"provider_id": "aws"}] if "/converse" in url else []
    for hint in (*hints, {}):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, **hint)  # type: ignore[call-overload]
        except (LookupError, ValueError):
            continue
        return str(found.provider.id)
    return None
