"""Completes a run's last event, behind the agent, with its crossings and its code."""

from collections.abc import Iterable
from dataclasses import replace

from runreel.producers.crossings.uncaptured import Uncaptured
from runreel.producers.origins import code
from runreel.producers.redaction.redactor import Redactor
from runreel.schemas import code as code_format
from runreel.schemas import crossings
from runreel.schemas.code import Code
from runreel.schemas.crossings import Crossing
from runreel.schemas.events import RunEnded, clean

_latest: tuple[Code, str] | None = None


def completed(
    ended: RunEnded, uncaptured: Uncaptured, redactor: Redactor, tools: Iterable[str] = ()
) -> RunEnded:
    """Add a run's crossings and code to its last event.

    `tools` are those that ran with no step. It reads the disk, and raises if redaction does.
    """
    entry = uncaptured.entry
    for name in tools:
        uncaptured.add(Crossing("tool", name, code.definition_of(name, entry) or entry.site, name))
    attributes = dict(ended.attributes)
    found = [c._replace(target=clean(redactor.text(c.target))) for c in uncaptured.crossings]
    if found or uncaptured.is_whole:
        attributes[crossings.ATTRIBUTE] = crossings.written(found)
    if running := code.running(entry, uncaptured.files.copy()):
        if running.files and redactor.may_redact(
            "\n".join(['"', *running.files]).encode(errors="replace")
        ):
            files = {redactor.text(name): hashed for name, hashed in running.files.items()}
            running = running._replace(files=files)
        attributes[code_format.ATTRIBUTE] = _written(running)
    return replace(ended, attributes=attributes)


def _written(running: Code) -> str:
    """Write the code as JSON, or reuse the last.

    Nearly every run has the code of the one before, and comparing is quicker than writing.
    """
    global _latest
    if (latest := _latest) is None or latest[0] != running:
        latest = _latest = running, code_format.written(running)
    return latest[1]
