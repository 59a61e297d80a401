"""Which code a run ran, so that a replay can tell a fix from a world that has healed."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from runreel.schemas.events import RunEnded

ATTRIBUTE = "code"
"""The attribute of RunEnded that holds it, as JSON."""


class Code(NamedTuple):
    """The function, modules, files and packages behind a run, as names and short hashes.

    It is only ever compared, and never chooses what to import.
    """

    function: str
    """The agent, as module:name."""
    body: str
    """Tells apart two functions of one name: its first line, or with no file a hash."""
    calls: str
    """The project's functions that it names, with spaces between them."""
    modules: Mapping[str, str]
    """A hash of each loaded module of the project, by name."""
    files: Mapping[str, str]
    """A hash of each prompt file and each project file that was read; empty if it was missing."""
    packages: Mapping[str, str]
    """The version of each loaded package."""


def written(code: Code) -> str:
    """Write the code as the JSON that the attribute holds."""
    return json.dumps(code._asdict(), separators=(",", ":"))


def of_run(ended: RunEnded | None) -> Code | None:
    """The code that a run ran. None if it has not ended, or its recording does not say."""
    return found_in(ended.attributes) if ended else None


def found_in(attributes: Mapping[str, str]) -> Code | None:
    """Read the code from an event's attributes.

    None if the event does not say, as in older recordings, or says it in another form.
    """
    try:
        found = json.loads(attributes.get(ATTRIBUTE, ""))
        code = Code._make(found[name] for name in Code._fields)
        tables = (code.modules, code.files, code.packages)
        texts = [*code[:3], *(value for table in tables for value in table.values())]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None
    return code if all(isinstance(text, str) for text in texts) else None
