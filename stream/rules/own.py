"""Runs the user's own rules, so that a faulty one harms nothing else."""

import inspect
import logging
from collections.abc import Callable, Iterator
from functools import cache

from runreel import references
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.settings import RuleSettings
from runreel.stream.rules.evidence import flag
from runreel.stream.trajectories.background import without_background

log = logging.getLogger("runreel")
_MAX_NAME = 100
_reported: set[tuple[str, type]] = set()


def load_all(settings: RuleSettings) -> None:
    """Raises RunreelError for a rule that cannot be imported, so that a job stops at its start."""
    for service in (None, *settings.services):
        for reference in settings.for_service(service).rules:
            _load(reference)


def findings(run: Trajectory, settings: RuleSettings) -> Iterator[Flag]:
    """What the user's rules find. One that raises is logged once, and finds nothing."""
    for reference in settings.rules:
        rule = _load(reference)
        copy = without_background(run)
        try:
            found = _as_flag(rule(copy), reference, inspect.getdoc(rule), run)
        except (Exception, SystemExit) as error:
            if (reference, type(error)) not in _reported:
                _reported.add((reference, type(error)))
                log.warning(
                    "runreel: the rule %s raised %r on run %s", reference, error, run.run_id
                )
        else:
            if found:
                yield found


@cache
def _load(reference: str) -> Callable[..., object]:
    return references.load(reference)


def _as_flag(found: object, reference: str, doc: str | None, run: Trajectory) -> Flag | None:
    name = reference.rpartition(":")[2].rpartition(".")[2]
    if isinstance(found, Flag):
        named = isinstance(found.rule, str) and found.rule.isprintable()
        if not (named and 0 < len(found.rule) <= _MAX_NAME):
            raise ValueError(f"a flag's rule is 1 to {_MAX_NAME} printable characters")
        if found.severity not in ("failure", "warning"):
            raise ValueError("a flag's severity is failure or warning")
        step = next((step for step in run.steps if step.number == found.step), None)
        return flag(found.rule, found.severity == "failure", str(found.evidence), step)
    if inspect.iscoroutine(found) or inspect.isgenerator(found):
        found.close()
        raise TypeError("a rule is a plain function, which returns its finding")
    if not found:
        return None
    evidence = found if isinstance(found, str) else (doc or name).partition("\n")[0]
    return flag(name, True, evidence, None)
