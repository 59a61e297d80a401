"""What the fleet page asks and writes."""

import threading
from typing import Any

from runreel.viewer.fleet import causes, rates
from runreel.viewer.sources import Questions, Sources, Writes


def questions(sources: Sources) -> Questions:
    """The page's questions."""
    return {
        "fleet": lambda query: rates.rates(sources.sql, query),
        "clusters": lambda query: causes.shown(sources.sql, query),
        "pipeline": lambda _: rates.pipeline(sources.settings),
    }


def writes(sources: Sources) -> Writes:
    """The page's writes."""
    writing = threading.Lock()  # a writer is not thread-safe

    def mark(given: Any) -> None:
        with writing:
            causes.mark(sources.sql, given)

    return {"cause": mark}
