"""Names the cause of a failure, so that one bug has one signature and two bugs have two."""

import builtins
import re
from collections.abc import Collection

from runreel.schemas.events import Error
from runreel.schemas.messages import Flag
from runreel.schemas.trajectory import Trajectory
from runreel.stream.trajectories import tracebacks
from runreel.stream.trajectories.background import foreground

# The evidence of any other rule is a measurement or free text, and would split a cluster.
_DESCRIBED = ("tool_error", "model_error", "rate_limit", "bad_arguments", "loop", "abandoned")
_READ, _MAX_MESSAGE, _MAX_NAME = 2000, 120, 80  # characters

# No alternative can fail after a long match and then be tried again, so the time is linear.
_PIECE = re.compile(
    r"""(?P<url>(?<![\w+.-])[a-zA-Z][\w+.-]*+://[^\s'"<>)\]}]*+)
      | (?<!\w)b?(?P<mark>['"`])
        (?P<quoted>(?:\\.?|(?!(?P=mark)(?!\w))[^\n])*+)(?:(?P=mark)|$)
      | [\u201c\u2018][^\u201d\u2019\n]*+.?
      | (?P<word>[^\s'"`()\[\]{}<>,;:=]++)""",
    re.VERBOSE | re.MULTILINE,
)
_DATA = re.compile(
    r"""\d | @ | \\ | ^[~.]*+/. | /[^/]*+/ | /[^/.]*+\.   # a number, id, email or path
      | ^[a-fA-F-]{8,}+$                                  # a hash that happens to have no digit
      | ^[a-z]++[_-](?=(?:[a-z]*+[A-Z]){3})(?=[A-Z]*+[a-z])[A-Za-z]{12,}+$  # as in call_aBcDeF…""",
    re.VERBOSE,
)
_NAME = re.compile(r"(?<![^\s:])[^\W\d][^\s:]*+")
_BRACKET = re.compile(r"[\[\]{}\n]")
_SEVERAL = re.compile(r"#(?:(?:, ?|[: ])#)++")
_EXCEPTION = re.compile(r"(?:[A-Za-z_]\w*+\.)*+[A-Z]\w*(?:Error|Exception|Warning)")
_TYPES = {"NoneType", *(name for name, value in vars(builtins).items() if isinstance(value, type))}
_BEFORE_TYPE = ("class ", "of type ", "unhashable type: ", "instances of ")
_OPERANDS = ("unsupported operand type", "not supported between instances")
_F_STRING = re.compile(r"""raise [\w.]++\(f(?:"([^"]*+)"|'([^']*+)')\)(?: from \w+)?""")


def signature(run: Trajectory) -> str | None:
    """The run's first failure: its rule, its message without data, and the function that raised."""
    if not run.failures:
        return "label: success is false" if run.labelled_bad else None
    flag = run.failures[0]
    if flag.rule == "exception" and run.error:
        return f"exception: {_raised(run.error, _step_names(run, flag))}"
    if flag.rule in ("exception", *_DESCRIBED):
        return f"{flag.rule}: {_summary(flag.evidence, _step_names(run, flag))}"
    return flag.rule


def masked(text: str, names: Collection[str] = (), quotable: Collection[str] = ()) -> str:
    """With `#` for ids, numbers, emails, URLs, paths, and data in quotes or brackets.

    Type names and `names` stay wherever they are, and `quotable` words stay in quotes.
    """
    about_types = any(phrase in text for phrase in _OPERANDS)

    def mask(piece: re.Match[str]) -> str:
        if word := piece["word"]:
            bare = word.rstrip(".!?…")
            if bare in names or not _DATA.search(bare) or _EXCEPTION.fullmatch(bare):
                return word
            return "#" + word[len(bare) :]
        quoted = piece["quoted"]
        if quoted is None:
            return "#"
        known = quoted in names or quoted in quotable
        return piece[0] if known or about_types or _names_a_type(piece) else "#"

    return _SEVERAL.sub("#", _without_brackets(_PIECE.sub(mask, text)))


def _raised(error: Error, names: Collection[str]) -> str:
    raised = tracebacks.read(error)
    source = "\n".join(frame.source for frame in raised.frames)
    quotable = set(re.findall(r"\b[^\W\d]\w*+", source))
    quotable |= set(re.findall(r"""['"]([^\W\d][\w.-]*+)['"]""", source))
    message = _summary(_message(raised), names, quotable)
    what = raised.type[:_MAX_NAME] + (f": {message}" if message else "")
    return f"{what} in {culprit.name[-_MAX_NAME:]}" if (culprit := raised.culprit) else what


def _message(raised: tracebacks.Raised) -> str:
    if raised.type == "JSONDecodeError":  # it only says how this one text was broken
        return ""
    # An f-string shows which words are data, even plain ones such as a customer's name.
    if raised.frames and (template := _F_STRING.fullmatch(raised.frames[-1].source)):
        wording = re.sub(r"\{[^{}]*+\}", "#", template[1] or template[2] or "")
        if any(letter.isalpha() for letter in wording):
            return wording
    return raised.message.replace(" validation errors ", " validation error ", 1)


def _summary(text: str, names: Collection[str], quotable: Collection[str] = ()) -> str:
    line = text[:_READ].strip().partition("\n")[0]
    return masked(line, names, quotable)[:_MAX_MESSAGE].rstrip()


def _step_names(run: Trajectory, flag: Flag) -> set[str]:
    """An HTTP step is named by its URL, which may hold ids."""
    names = {step.name for step in foreground(run) if not step.event.http}
    if flag.step and 0 < flag.step <= len(run.steps):
        step = run.steps[flag.step - 1]
        names.add(step.error.type if step.error else "")
        if step.kind == "model":
            names |= {step.reading.model or "", *(call.name for call in step.reading.tool_calls)}
    return {word for name in names for word in _NAME.findall(name)}


def _names_a_type(piece: re.Match[str]) -> bool:
    text, quoted = piece.string, piece["quoted"]
    return bool(
        quoted in _TYPES
        or _EXCEPTION.fullmatch(quoted)
        or text.startswith(" object", piece.end())
        or text.endswith(_BEFORE_TYPE, 0, piece.start())
    )


def _without_brackets(text: str) -> str:
    """A list or dictionary in a message is data, however long it is and wherever it was cut."""
    kept, start, depth = [], 0, 0
    for mark in _BRACKET.finditer(text):
        if mark[0] in "[{":
            if not depth:
                kept.append(text[start : mark.start()] + "#")
            depth += 1
        elif depth and mark[0] == "\n":
            start, depth = mark.start(), 0
        elif depth:
            start, depth = mark.end(), depth - 1
    return "".join(kept) + ("" if depth else text[start:])
