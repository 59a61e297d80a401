"""What the fleet page asks."""

from runreel.viewer.fleet import rates
from runreel.viewer.sources import Questions, Sources, Writes


def questions(sources: Sources) -> Questions:
    """The page's questions."""
    return {
        "fleet": lambda query: rates.rates(sources.sql, query),
        "clusters": lambda query: rates.causes(sources.sql, query),
        "pipeline": lambda _: rates.pipeline(sources.settings),
    }


def writes(sources: Sources) -> Writes:
    """The page's writes."""
    return {}
