"""A search for words as a SQL condition on `runs`. Pure.

The tables hold text as it was recorded, and a page shows it more readably: an agent's one argument
without its key, JSON without its escapes, an image in place of its base64. People search for what
they saw, so the SQL here makes the same changes before it looks. That is slow beside a plain scan,
so a row is first sieved for letters and digits of the search, which no such change alters.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from runreel.errors import RunreelError
from runreel.schemas.events import clean
from runreel.warehouse.sql.statements import literal

MAX_LENGTH = 2000
"""Of a search, in characters."""

_TERM = re.compile(r'(?<!\S)["“]([^"“”]*[^"“”\s][^"“”]*)["”](?!\S)|(\S+)')
# How a page writes a control character.
_UNIT = re.compile(r"\\x[0189][0-9a-f]|\\x7f|\\u202[89a-e]|\\u206[6-9]|\s+|.", re.DOTALL)
_SPACE = r"[\s\pZ\x0b\x1c-\x1e\x85]"
_ALIKE = ("'‘’", '"“”')
_BETWEEN_TEXTS = "chr(31)"  # no space, so that a phrase lies within one text

_NAMES = (
    *("run_id", "service", "version", "agent", "conversation_id", "parent_run_id"),
    *("error", "signature", "unreplayable"),
)
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_ONE_ARGUMENT = rf"\{{\s*{_JSON_STRING}\s*:\s*{_JSON_STRING}\s*\}}\s*"
_JSON_LINE = r'^(?:\w+: )?(?:→ [^(]*\(|\s*)[{\["]'
_IMAGE = (
    r"(?:data:image/\w+;base64,|(^|[^\w+/-]))(?:iVBORw0KGgo|\\?/9j\\?/|_9j_|R0lGOD|UklGR)"
    r"(?:[\w+/-]|\\/){30,}={0,2}"
)


def terms(text: str) -> list[str]:
    """The words of a search, and each phrase that stands in double quotes, once each.

    Any other quote is part of its word. Raises RunreelError if the text is too long.
    """
    if len(text) > MAX_LENGTH:
        raise RunreelError(f"a search has at most {MAX_LENGTH:,} characters, not {len(text):,}")
    found = (" ".join((phrase or word).split()) for phrase, word in _TERM.findall(clean(text)))
    return list(dict.fromkeys(found))


def condition(text: str, in_steps: bool = False) -> str:
    """SQL that is true of a run whose page shows every term, in any order and either case.

    With `in_steps` a term may also be in any step, and each in another. No terms match every run.
    Raises RunreelError if the text is too long.
    """
    sought = terms(text)
    if not sought:
        return "true"
    as_stored = any("\\" in term for term in sought)
    found = [f"regexp_matches(shown, {literal(_pattern(term))}, 'i')" for term in sought]
    run = _shown_run(as_stored)
    if not in_steps:
        return f"[{' AND '.join(found)} FOR shown IN [{run}]][1]"
    return f"""run_id IN (
        SELECT run_id FROM (
            SELECT run_id, {run} AS shown FROM runs
            UNION ALL SELECT run_id, {_shown_step(as_stored)} FROM steps
        ) GROUP BY run_id HAVING {" AND ".join(f"bool_or({each})" for each in found)}
    )"""


def _pattern(term: str) -> str:
    """A regular expression for the term, with its accents composed or not."""
    forms = dict.fromkeys([term, *(unicodedata.normalize(f, term) for f in ("NFC", "NFD"))])
    return "|".join("".join(_pieces(_UNIT.findall(form))) for form in forms)


def _pieces(units: Sequence[str]) -> Iterator[str]:
    """A page lays JSON out anew, so any space or none may stand beside its punctuation."""
    for before, unit, after in zip(["", *units], units, [*units[1:], ""], strict=False):
        if unit == " ":
            loose = before in ("{", "[", ",", ":") or after in ("}", "]")
            yield _SPACE + ("*" if loose else "+")
            continue
        if before not in ("", " ") and (before in "{[" or unit in "}]" or before + unit in '":",'):
            yield r"\s*"
        if len(unit) > 1:
            yield rf"(?:\{unit}|\x{{{unit[2:]}}})"
        elif alike := next((marks for marks in _ALIKE if unit in marks), None):
            yield f"[{alike}]"
        else:
            yield unit if unit.isalnum() else rf"\x{{{ord(unit):x}}}"


def _shown_run(as_stored: bool) -> str:
    one_argument = f"regexp_full_match(input, {literal(_ONE_ARGUMENT)})"
    gist = (
        f"CASE WHEN {one_argument} THEN coalesce(try((input ->> '$.*')[1]), input) ELSE input END"
    )
    lists = (
        "[concat(e.key, ': ', e.value) FOR e IN map_entries(tags)]",
        "[concat(e.key, ': ', e.value) FOR e IN map_entries(labels)]",
        "[concat(f.rule, ': ', f.evidence) FOR f IN flag_details]",
        "uncaptured",
    )
    listed = f"array_to_string(list_concat({', '.join(lists)}), {_BETWEEN_TEXTS})"
    return _joined([*_NAMES, listed, _readable(gist, as_stored), _readable("output", as_stored)])


def _shown_step(as_stored: bool) -> str:
    # A model's step holds several messages and calls, and each may be JSON.
    line = f"CASE WHEN regexp_matches(l, {literal(_JSON_LINE)}) THEN {_unescaped('l')} ELSE l END"
    texts = ["name", "error"]
    for column in ("input", "output"):
        lines = f"array_to_string([{line} FOR l IN string_split({column}, chr(10))], chr(10))"
        texts.append(
            f"CASE WHEN model IS NOT NULL AND contains({column}, '\\') THEN {lines} "
            f"ELSE {_readable(column, False)} END"
        )
    return _joined([*texts, *(("input", "output") if as_stored else ())])


def _readable(text: str, as_stored: bool) -> str:
    """SQL for the text with JSON's escapes undone, and with `as_stored` also as it was."""
    is_json = f"regexp_matches({text}, '^\\s*[{{\\[]') AND json_valid({text})"
    read = _joined([_unescaped(text), text]) if as_stored else _unescaped(text)
    return f"CASE WHEN contains({text}, '\\') AND {is_json} THEN {read} ELSE {text} END"


def _unescaped(text: str) -> str:
    """SQL that reads all of the text as one JSON string, or leaves it if that cannot be done."""
    quoted = rf"""replace(replace(replace({text}, '\\', '\u005c'), '\"', '"'), '"', '\"')"""
    one_line = rf"regexp_replace({quoted}, '[\t\r\n]', ' ', 'g')"
    return f"""coalesce(try(concat('"', {one_line}, '"') ->> '$'), {text})"""


def _joined(texts: Sequence[str]) -> str:
    joined = f"concat_ws({_BETWEEN_TEXTS}, {', '.join(texts)})"
    return f"regexp_replace({joined}, {literal(_IMAGE)}, '\\1[image]', 'g')"
