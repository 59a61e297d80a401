"""Rules about what a model answered."""

import re

from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import RecordedStep, Trajectory
from runreel.settings import RuleSettings
from runreel.stream.rules.evidence import broke_off, flag, model_steps, of_last_reply

OUT_OF_ROOM = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_RATE_LIMIT = re.compile(r"^HTTP 429|rate.?limit|RESOURCE_EXHAUSTED|throttling", re.IGNORECASE)
_DECLINES = re.compile(
    r"\s*(I(['’]m| am) (\w+ )?sorry|Sorry|I apologi[sz]e)?[,.]? ?(but )?"  # noqa: RUF001
    r"I(?: can(['’]|no)t| won['’]t|(['’]m| am) (unable|not able) to) "  # noqa: RUF001
    r"(help|assist|comply|fulfil)"
)


def model_error(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """A model call failed. It is a failure if it was the last, and the run broke off."""
    return of_last_reply("model_error", run, _errors(run, limited=False), broke_off(run))


def rate_limit(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The same, for a provider that asked the agent to slow down."""
    return of_last_reply("rate_limit", run, _errors(run, limited=True), broke_off(run))


def truncated(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """A reply was cut off at a token limit."""
    cut = [
        (step, f"the reply was cut off ({step.reading.finish_reason})")
        for step in model_steps(run)
        if is_cut_off(step)
    ]
    return of_last_reply("truncated", run, cut, run.complete)


def refusal(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """The provider marked a reply as refused. Words alone only warn: declining may be right."""
    steps = model_steps(run)
    marked = [
        (step, f"the model refused: {step.reading.answer or step.reading.finish_reason}")
        for step in steps
        if step.reading.refused
    ]
    if marked:
        return of_last_reply("refusal", run, marked, run.complete)
    worded = next((s for s in steps if _DECLINES.match((s.reading.answer or "")[:200])), None)
    if worded is None:
        return None
    return flag("refusal", False, f"the model declined: {worded.reading.answer}", worded)


def empty_answer(run: Trajectory, settings: RuleSettings) -> Flag | None:
    """A reply has neither words nor tool calls. A failure if the run then returned nothing."""
    empty = [(step, "the model's reply is empty") for step in model_steps(run) if _is_empty(step)]
    output = run.ended.output if run.ended else None
    nothing = run.status == "ok" and re.fullmatch(rb'null|"(\s|\\[nrt])*"', output or b"null")
    return of_last_reply("empty_answer", run, empty, bool(nothing))


def is_cut_off(step: RecordedStep) -> bool:
    """Whether the reply stopped at a token limit."""
    return (step.reading.finish_reason or "").lower() in OUT_OF_ROOM


def _errors(run: Trajectory, limited: bool) -> list[tuple[RecordedStep, str]]:
    return [
        (step, error)
        for step in model_steps(run)
        if (error := step.reading.error) and bool(_RATE_LIMIT.search(error[:500])) == limited
    ]


def _is_empty(step: RecordedStep) -> bool:
    reading = step.reading
    if reading.answer is None or reading.answer.strip() or reading.tool_calls:
        return False
    heard_out = reading.finish_reason or step.event.ending == "finished"
    return bool(heard_out) and not (reading.error or reading.refused or is_cut_off(step))
