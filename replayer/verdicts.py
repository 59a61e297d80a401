"""Judges a replay against its recording. Pure."""

import json
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from runreel.replayer.matching import alignment, diffs
from runreel.replayer.matching.equality import fits
from runreel.replayer.results import Alignment, Divergence, Verdict
from runreel.schemas import values
from runreel.schemas.events import RunEnded, Step
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import Settings
from runreel.stream import derive
from runreel.stream.trajectories.signatures import masked, signature

REJECTED = "the check rejects the new outcome"
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


@dataclass
class Playback:
    """What the replayed code did."""

    used: Sequence[RecordedStep] = ()
    unused: Sequence[RecordedStep] = ()
    ended: RunEnded | None = None
    rerun: dict[int, Step] = field(default_factory=dict)
    """By number, the steps that were nested agents, with the outcomes that they had this time."""
    notes: list[str] = field(default_factory=list)
    """Differences other than the outcome and the steps used."""
    divergence: Divergence | None = None
    may_clear: bool = True
    """False if the divergence cannot be what follows from getting past a failure."""
    inexact: str | None = None
    timeouts: Sequence[str] = ()
    """Diff lines for timeouts that differ, which explain other differences but are none alone."""
    unordered: set[int] = field(default_factory=set)
    """The steps that were asked for from a lane which several threads share."""
    raw_output: bytes | None = None
    """The output before redaction."""
    ran_out: bool = False
    """The code got to its end while nothing had stopped the replay, or that of any nested agent."""


@dataclass(frozen=True)
class Judgement:
    """A verdict, whether the run now fails, and why. The fields mean what `Result`'s do."""

    verdict: Verdict
    failed: bool
    reason: str | None = None
    cause: str | None = None
    flags: tuple[str, ...] = ()


def judge(
    run: Trajectory, playback: Playback, settings: Settings, accepted: bool | None = None
) -> Judgement:
    """Compare what the code did with the recording, and give the verdict.

    `accepted` is the answer of the user's check, if there is one.
    """
    if playback.inexact:
        return Judgement("unreplayable", run.failed, playback.inexact, masked(playback.inexact))
    differences = [] if playback.divergence else _differences(run, playback)
    if not (playback.divergence or differences):
        failed = run.failed or accepted is False
        return Judgement("reproduced", failed, None, signature(run), failing_rules(run))
    replayed = _as_replayed(run, playback, settings)
    judged = _judge_difference(run, replayed, playback, differences, settings, accepted)
    return replace(judged, flags=failing_rules(replayed))


def align(run: Trajectory, playback: Playback, tolerated: Collection[int]) -> Alignment:
    """Say what the code did with each of the run's steps, and whether it ended alike."""
    late = alignment.overtaken(playback.used, playback.unordered)
    in_turn = sorted(step.number for step in playback.used if step.number not in late)
    unused = [step for step in playback.unused if step.event.ending != "cancelled"]
    skipped = {step.number for step in unused}
    if not playback.ran_out:
        reached, stop = list(playback.used), playback.divergence
        if stop and stop.in_place_of and stop.run_id == run.run_id:
            reached.append(run.steps[stop.in_place_of - 1])
        skipped = alignment.passed_over(unused, reached)
    diff = _outcome_diff(run, playback) if playback.ran_out else None
    return Alignment(
        run.run_id,
        matched=tuple(number for number in in_turn if number not in tolerated),
        tolerated=tuple(number for number in in_turn if number in tolerated),
        reordered=tuple(sorted(late)),
        skipped=tuple(sorted(skipped)),
        unreached=tuple(step.number for step in unused if step.number not in skipped),
        outcome=("same" if diff is None else "different") if playback.ran_out else None,
        diff=diff or (),
    )


def failing_rules(run: Trajectory) -> tuple[str, ...]:
    """Name the rules whose flags make a run a failed one."""
    return tuple(flag.rule for flag in run.failures)


def _judge_difference(
    run: Trajectory,
    replayed: Trajectory,
    playback: Playback,
    differences: list[str],
    settings: Settings,
    accepted: bool | None,
) -> Judgement:
    failures, skipped = replayed.failures, _skipped_before_failure(run, playback)
    unknown = beyond_local_rules(run, settings)

    if divergence := playback.divergence:
        if run.failures and playback.may_clear and not (failures or skipped or unknown):
            reason = "it used every step before the failure, then made a call that was not recorded"
            return Judgement("cleared", False, reason, signature(run))
        return Judgement("diverged", bool(failures), divergence.reason, cause_of(divergence))

    reason = "; ".join([*differences, *playback.timeouts])
    cause = signature(replayed) or masked(differences[0].partition(" - ")[0])
    failing = bool(failures) or accepted is False
    if not run.failed and failing:
        evidence = failures[0].evidence if failures else REJECTED
        reason = "; ".join([evidence, *playback.timeouts])
        return Judgement("regressed", True, reason, signature(replayed) or REJECTED)
    # Only the user's check can lift a label, or a flag that cannot be worked out here.
    still_bad = bool(run.labelled_bad or unknown) and not accepted
    if unknown and still_bad:
        reason += f"; {', '.join(unknown)} does not fire on the recording with these settings"
    if not run.failed or failing or still_bad or skipped:
        return Judgement("changed", failing or still_bad, reason, cause)
    return Judgement("fixed", False, None, signature(run))


def flagged(run: Trajectory, settings: Settings) -> Trajectory:
    """Flag a run, however long the user's rules take: one cut short could pass for a fix."""
    return derive.flagged(run, replace(settings, rule_seconds=math.inf))


def beyond_local_rules(run: Trajectory, settings: Settings) -> list[str]:
    """Name the recorded failures that took a rule or threshold which this process lacks."""
    if all(flag.rule == "exception" for flag in run.failures):
        return []
    here = {flag.rule for flag in flagged(run, settings).failures}
    return [flag.rule for flag in run.failures if flag.rule not in here]


def cause_of(divergence: Divergence) -> str:
    """Describe a divergence for grouping: the first field that differs, but not its values."""
    key, colon, _ = divergence.diff[0][2:].partition(": ") if divergence.diff else ("", "", "")
    name = divergence.call.partition(" ")[2]
    call = masked(divergence.call, () if "/" in name else [name])
    place = f"{call}, {divergence.site}" if divergence.site else call
    return f"{place}: {masked(divergence.reason)}" + f" in {masked(key)}" * bool(colon)


def _as_replayed(run: Trajectory, playback: Playback, settings: Settings) -> Trajectory:
    used = {step.event.seq for step in playback.used}
    steps = []
    for step in run.steps:
        if step.event.seq in used or step.event.parent_seq in used:
            used.add(step.event.seq)
            steps.append(playback.rerun.get(step.number, step.event))
    ended = playback.ended
    if ended and run.ended and not playback.unused:  # so it would have taken as long
        ended = replace(ended, at_us=run.ended.at_us)
    ends = [event for event in (run.started, ended) if event]
    return flagged(derive.trajectory(run.run_id, [*ends, *steps]), settings)


def _skipped_before_failure(run: Trajectory, playback: Playback) -> bool:
    """Whether the code left out steps before the failure, and so has not been shown to fix it."""
    loop, needed = (
        run.flags.get("loop"),
        [s for s in playback.unused if s.event.ending != "cancelled"],
    )
    if loop is None or loop.step is None:
        return bool(needed)
    if len(run.failures) == 1:
        return any(step.number < loop.step for step in needed)
    # Another failure follows the loop, so only the repeats and the model calls among them may go.
    repeated = run.steps[loop.step - 1]
    repeats = [
        s.number for s in run.steps if (s.name, s.response) == (repeated.name, repeated.response)
    ]
    return any(step.number < loop.step or step.number > repeats[-1] for step in needed)


def _differences(run: Trajectory, playback: Playback) -> list[str]:
    old, new = run.ended, playback.ended
    assert old and new
    found = list(playback.notes)
    if not is_same_error(old.error, new.error):
        found.append(f"it raised {new.error}" if new.error else "it no longer raises")
    elif _has_other_output(old, playback):
        outputs = [values.plain(each or b"null") for each in (old.output, new.output)]
        shown = (
            diffs.lines(*outputs)[:2] if any(isinstance(o, dict | list) for o in outputs) else ()
        )
        found.append(" ".join(["its output differs", *shown]))
    if unused := [step for step in playback.unused if step.event.ending != "cancelled"]:
        listed = ", ".join(f"{step.number} ({step.kind} {step.name})" for step in unused[:5])
        found.append(f"unused steps: {listed}{', …' if len(unused) > 5 else ''}")
    if late := next(iter(alignment.overtaken(playback.used, playback.unordered).items()), None):
        found.append(f"step {late[0]} came after step {late[1]}")
    return found


def _has_other_output(old: RunEnded, playback: Playback) -> bool:
    versions = [playback.ended.output if playback.ended else None, playback.raw_output]
    return not (old.output is None or old.output in versions or is_among(old.output, versions))


def _outcome_diff(run: Trajectory, playback: Playback) -> tuple[str, ...] | None:
    """None if the outcome is the recorded one."""
    old, new = run.ended, playback.ended
    assert old and new
    if is_same_error(old.error, new.error) and not _has_other_output(old, playback):
        return None
    sides = (
        {"error": str(each.error)}
        if each.error
        else {"output": values.plain(each.output or b"null")}
        for each in (old, new)
    )
    return diffs.lines(*sides)


def is_same_error(recorded: object, replayed: object) -> bool:
    """Whether two errors have the same text, allowing for redaction and objects' addresses."""
    return fits(_ADDRESS.sub("", str(recorded)), _ADDRESS.sub("", str(replayed)))


def is_among(recorded: bytes, versions: list[bytes | None]) -> bool:
    """Whether any of these typed values is the recorded one, allowing for redaction."""
    expected = values.canonical(recorded)
    return any(
        written == expected or (written and fits(json.loads(expected), json.loads(written)))
        for written in map(values.canonical, versions)
    )
