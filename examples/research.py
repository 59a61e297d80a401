"""A research agent that goes round in circles when its search finds nothing."""

import runreel
from runreel.examples import chat, world


@runreel.tool
def search(query: str) -> list[str]:
    """Search the knowledge base."""
    return world.search(query)


@runreel.agent
def handle(question: str) -> str:
    """Answers from the knowledge base, or gives up after five model calls."""
    return chat.answer("You answer from the knowledge base.", question, [search])[0]
