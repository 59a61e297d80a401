"""A search for words as a SQL condition on `runs`. Pure.

The tables hold text as it was recorded, and a page shows it more readably: an agent's one argument
without its key, JSON without its escapes, an image in place of its base64. People search for what
they saw, so the SQL here makes the same changes before it looks. That is slow beside a plain scan,
so a row is first sieved for letters and digits of the search, which no such change alters.
"""

import itertools
import re
import shlex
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
_ALIKE = ("'\u2018\u2019", '"“”')
_BETWEEN_TEXTS = "chr(31)"  # no space, so that a phrase lies within one text

# Each column adds to the time of every search, so those that a list can filter by are left out.
_NAMES = ("run_id", "agent", "conversation_id", "error", "signature")
_OF_A_STEP = ("name", "error", "input", "output")
_SIEVES, _SIEVE_LENGTH = 4, 16
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_ONE_ARGUMENT = rf"\{{\s*{_JSON_STRING}\s*:\s*{_JSON_STRING}\s*\}}\s*"
# After this a word is in no first key, escape or base64, so it is shown as it is stored.
_BEFORE_PLAIN = rf"^(?:(?:\{{\s*{_JSON_STRING}|[^{{])(?s:.*)[^\w\\+/-])?\w{{0,9}}"
_JSON_LINE = r'^(?:\w+: )?(?:→ [^(]*\(|\s*)[{\["]'
# JSON that DuckDB refuses and a page still reads: it was cut at its column's length, or has half of
# a surrogate pair. The half, or an escape that was cut, must not spoil the other escapes.
_BEGINS_JSON = r'^\s*[{\[](?:[\s{}\[\],\d.eE+-]|true|false|null)*"'
_FLAW = r"… \[[\d,]+ more characters\]$|\\u[dD][89a-fA-F]"
_HALF_ESCAPE = r"(\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w|\\(?:u\w{0,3})?(…)"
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

    With `in_steps` a term may also be in the run's service, version or flags, or in any step, and
    each in another. No terms match every run. Raises RunreelError if the text is too long.
    """
    sought = terms(text)
    if not sought:
        return "true"
    sought.sort(key=len, reverse=True)
    as_stored = any("\\" in term for term in sought)
    return (_in_runs_or_steps if in_steps else _in_runs)(sought, as_stored)


def _in_runs(sought: Sequence[str], as_stored: bool) -> str:
    """A CASE, cheapest first, since DuckDB may swap the sides of AND and OR."""
    stored = _stored_run()
    cases = [f"WHEN NOT {_matches(stored, _sieve(term))} THEN false" for term in sought[:_SIEVES]]
    cases += (f"WHEN {each} THEN true" for each in _plainly_in(sought, "input", "output", stored))
    found = " AND ".join(_matches("shown", _pattern(term)) for term in sought)
    return f"CASE {' '.join(cases)} ELSE [{found} FOR shown IN [{_shown_run(as_stored)}]][1] END"


def _in_runs_or_steps(sought: Sequence[str], as_stored: bool) -> str:
    """One scan of each table, whatever the number of terms."""
    some = "|".join(map(_sieve, sought))

    def shown(text: str) -> str:
        """Where a row plainly has every term, the terms stand for its text."""
        every = literal(" ".join(sought))
        cases = [f"WHEN {each} THEN {every}" for each in _plainly_in(sought, "input", "output")]
        return f"CASE {' '.join(cases)} ELSE {text} END" if cases else text

    evidence = "[concat(f.rule, ': ', f.evidence) FOR f IN flag_details]"
    names = _concatenated(["service", "version"])
    notes = _listed(evidence, "uncaptured", "[unreplayable]")
    found = " AND ".join(f"bool_or({_matches('shown', _pattern(term))})" for term in sought)
    return f"""run_id IN (
        SELECT run_id FROM (
            SELECT run_id, {shown(_shown_run(as_stored))} AS shown FROM runs
            WHERE {_matches(_stored_run(), some)}
            UNION ALL SELECT run_id, {notes} FROM runs
            WHERE len(flag_details) > 0 OR len(uncaptured) > 0 OR unreplayable IS NOT NULL
            UNION ALL SELECT run_id, {names} FROM runs WHERE {_matches(names, some)}
            UNION ALL SELECT run_id, {shown(_shown_step(as_stored))} FROM steps
            WHERE {_matches(_concatenated(_OF_A_STEP), some)}
        ) GROUP BY run_id HAVING {found}
    )"""


def _plainly_in(sought: Sequence[str], *texts: str) -> list[str]:
    """For each text, a cheap condition that is true only if it shows every term.

    A common word passes the sieve in most rows, and most of those need no more than this.
    """
    if len(sought) > _SIEVES or not all(re.fullmatch(r"[\w ]+", term) for term in sought):
        return []
    patterns = [f"{_BEFORE_PLAIN}(?:{_pattern(term)})" for term in sought]
    return [" AND ".join(_matches(text, pattern) for pattern in patterns) for text in texts]


def _matches(text: str, pattern: str) -> str:
    return f"regexp_matches({text}, {literal(pattern)}, 'i')"


def _forms(term: str) -> list[list[str]]:
    """The term's units, with its accents as typed, composed and apart."""
    forms = dict.fromkeys([term, *(unicodedata.normalize(f, term) for f in ("NFC", "NFD"))])
    return [_UNIT.findall(form) for form in forms]


def _sieve(term: str) -> str:
    """A regular expression that the stored text matches wherever the shown text has the term."""

    def is_stable(unit: str) -> bool:
        return len(unit) == 1 and (
            unit.isalnum() or not (unit.isascii() or unit in "".join(_ALIKE))
        )

    def maybe_escaped(unit: str) -> str:
        if unit.isascii():
            return unit
        halves = unit.encode("utf-16-be").hex(" ", 2).split()
        codes = halves if unit.lower() == unit.upper() else ["...."] * len(halves)
        escape = "".join(rf"\\+u{code}" for code in codes)
        return rf"(?:\x{{{ord(unit):x}}}|{escape})"

    def longest(units: list[str]) -> Sequence[str]:
        runs = (list(run) for stable, run in itertools.groupby(units, is_stable) if stable)
        return max(runs, key=len, default=[])[:_SIEVE_LENGTH]

    return "|".join("".join(map(maybe_escaped, longest(form))) for form in _forms(term))


def _pattern(term: str) -> str:
    """A regular expression for the term in the shown text."""
    return "|".join("".join(_pieces(form)) for form in _forms(term))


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


def _stored_run() -> str:
    """SQL for all that is searched of a run, as it is stored."""
    labels = "CASE WHEN cardinality(labels) > 0 THEN labels::VARCHAR END"
    return _concatenated(["input", "output", *_NAMES, "tags::VARCHAR", labels])


def _shown_run(as_stored: bool) -> str:
    one_argument = f"regexp_full_match(input, {literal(_ONE_ARGUMENT)})"
    gist = (
        f"CASE WHEN {one_argument} THEN coalesce(try((input ->> '$.*')[1]), input) ELSE input END"
    )
    pairs = (
        f"[concat(e.key, ': ', e.value) FOR e IN map_entries({m})]" for m in ("tags", "labels")
    )
    listed = _listed(*pairs)
    return _joined([*_NAMES, listed, _readable(gist, as_stored), _readable("output", as_stored)])


def _shown_step(as_stored: bool) -> str:
    # A model's step holds several messages and calls, and each may be JSON.
    line = f"CASE WHEN regexp_matches(l, {literal(_JSON_LINE)}) THEN {_unescaped('l')} ELSE l END"
    texts = ["name", "error", _command_line()]
    for column in ("input", "output"):
        lines = f"array_to_string([{line} FOR l IN string_split({column}, chr(10))], chr(10))"
        texts.append(
            f"CASE WHEN model IS NOT NULL AND contains({column}, '\\') THEN {lines} "
            f"ELSE {_readable(column, False)} END"
        )
    return _joined([*texts, *(("input", "output") if as_stored else ())])


def _command_line() -> str:
    """SQL for a recorded command's list of words as `shlex.join` writes it, or else null."""
    words = "list_concat(input ->> '$.command[*]', input ->> '$.commands[*][*]')"
    escaped = f"replace(w, chr(39), {literal(shlex.quote(chr(39))[1:-1])})"
    word = (
        r"CASE WHEN regexp_full_match(w, '[\w@%+=:,./-]+') THEN w "
        f"ELSE concat(chr(39), {escaped}, chr(39)) END"
    )
    line = f"array_to_string([{word} FOR w IN try({words})], ' ')"
    return f"""CASE WHEN kind = 'value' AND starts_with(input, '{{"command') THEN {line} END"""


def _readable(text: str, as_stored: bool) -> str:
    """SQL for the text with JSON's escapes undone, and with `as_stored` also as it was."""
    is_whole = f"regexp_matches({text}, '^\\s*[{{\\[]') AND json_valid({text})"
    is_flawed = f"regexp_matches({text}, {literal(f'{_BEGINS_JSON}(?s:.*)(?:{_FLAW})')})"
    is_json = f"CASE WHEN {is_whole} THEN true ELSE {is_flawed} END"
    read = _concatenated([_unescaped(text), text]) if as_stored else _unescaped(text)
    return f"CASE WHEN contains({text}, '\\') AND {is_json} THEN {read} ELSE {text} END"


def _unescaped(text: str) -> str:
    """SQL that reads all of the text as one JSON string, or leaves it if that cannot be done."""
    quoted = rf"""replace(replace(replace({text}, '\\', '\u005c'), '\"', '"'), '"', '\"')"""
    whole = rf"regexp_replace({quoted}, {literal(_HALF_ESCAPE)}, '\1\2', 'gi')"
    one_line = rf"regexp_replace({whole}, '[\t\r\n]', ' ', 'g')"
    return f"""coalesce(try(concat('"', {one_line}, '"') ->> '$'), {text})"""


def _joined(texts: Sequence[str]) -> str:
    """SQL for the texts as one, without their images."""
    return f"regexp_replace({_concatenated(texts)}, {literal(_IMAGE)}, '\\1 ', 'g')"


def _listed(*lists: str) -> str:
    return f"array_to_string(list_concat({', '.join(lists)}), {_BETWEEN_TEXTS})"


def _concatenated(texts: Sequence[str]) -> str:
    return f"concat_ws({_BETWEEN_TEXTS}, {', '.join(texts)})"
