"""Runs the user's own rules, so that a faulty one harms nothing else."""

import inspect
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import cache, partial

from runreel import references
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.settings import RuleSettings
from runreel.stream.rules import time_limit
from runreel.stream.rules.evidence import flag
from runreel.stream.trajectories.background import without_background

log = logging.getLogger("runreel")
_MAX_NAME = 100
TIMEOUT = "rule_timeout"
"""The flag of a run that one of the user's rules did not judge, because it hangs."""
_STRIKES = 3
_STRIKE_SPAN = 12  # times rule_seconds, so a rule that always hangs takes a quarter of the time
_reported: set[tuple[str, type]] = set()
_hung_at: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_STRIKES))
_running: tuple[str, str, float] | None = None


def load_all(settings: RuleSettings) -> None:
    """Raises RunreelError for a rule that cannot be imported, so that a job stops at its start."""
    for service in (None, *settings.services):
        for reference in settings.for_service(service).rules:
            _load(reference)


def findings(run: Trajectory, settings: RuleSettings) -> Iterator[Flag]:
    """What the user's rules find. Each may block for `rule_seconds`.

    One that raises is logged once, and finds nothing. One that takes longer is stopped, and after
    three such runs close together it is left out for a while. Either way the run is flagged for it.
    """
    global _running
    limit, missed = settings.rule_seconds, []
    for reference in settings.rules:
        rule, hung_at, now = _load(reference), _hung_at[reference], time.monotonic()
        if len(hung_at) == _STRIKES and now - hung_at[0] < _STRIKE_SPAN * limit < math.inf:
            missed.append(f"{reference} was left out, since it hung on {_STRIKES} runs just before")
            continue
        copy, found = without_background(run), None
        _running = reference, run.run_id, now + limit
        try:
            answer = time_limit.call(partial(rule, copy), limit)
            found = _as_flag(answer, reference, inspect.getdoc(rule), run)
        except time_limit.TimeIsUp:
            hung_at.append(time.monotonic())
            missed.append(f"{reference} took over rule_seconds ({limit:g})")
            log.warning("runreel: the rule %s on run %s", missed[-1], run.run_id)
        except (Exception, SystemExit) as error:
            if (reference, type(error)) not in _reported:
                _reported.add((reference, type(error)))
                log.warning(
                    "runreel: the rule %s raised %r on run %s", reference, error, run.run_id
                )
        finally:
            _running = None
        if found:
            yield found
    if missed:
        yield flag(TIMEOUT, False, "; ".join(missed), None)


def overdue() -> str | None:
    """Names the rule that is past its time and cannot be stopped, and its run. Thread-safe."""
    if (running := _running) and time.monotonic() > running[2] + 1:
        return f"the rule {running[0]} hangs on run {running[1]}, and cannot be interrupted"
    return None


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
