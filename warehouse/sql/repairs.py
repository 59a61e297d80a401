"""Guesses the SQL that a faulty condition on `runs` was meant to be. Pure.

Each rule rewrites one usual slip, in a copy whose strings are masked so that no rule alters them.
The result is only a guess: the caller runs it before offering it, and never uses it unasked.
A wrong guess that runs may be pasted into `erase`, so a slip with two readings gets none.
"""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from runreel.sinks.tables import SCHEMAS
from runreel.warehouse.sql.statements import literal

_QUOTED = re.compile(
    r"""'(?P<a>(?:[^']|'')*)(?:'|\Z)|"(?P<c>[^"]*)(?:"|\Z)"""
    r"|[\u2018\u2019](?P<b>[^\u2018\u2019]*)[\u2018\u2019]"
    r"""|[“”](?P<d>[^“”]*)[“”]|`(?P<e>[^`]*)`|--[^\n]*|/\*.*?\*/""",
    re.DOTALL,
)
_TEXT = r"\x00\d+\x00"  # a masked string
_NAME = r"(?<![\w.\x00])[a-z_]\w*"
_OPERAND = rf"{_NAME}(?:\[{_TEXT}\]|\.\w+)?"
_JOINS = r"(?=\s+(?:AND|OR)\b|\s*\)|\s*$)"
_JOIN = r"(?:\b(?:AND|OR)\b|&&|\|\|)"
_BEFORE_A_VALUE = re.compile(
    r"(?:[=<>\[]|LIKE|\b(?:CONTAINS|HAS)|contains\([^(),]*,|\bIN\s*\((?!\s*SELECT)[^()]*)\s*$",
    re.IGNORECASE,
)
_KEYWORDS = {
    *("and", "or", "not", "is", "null", "true", "false", "in", "like", "ilike", "between", "as"),
    *("case", "when", "then", "else", "end", "interval", "date", "timestamp", "timestamptz"),
    *("select", "from", "where", "distinct", "any", "all", "current_date", "current_timestamp"),
}
_OTHER_NAMES = {
    "id": "run_id",
    "cost": "cost_usd",
    "steps": "step_count",
    "model": "models",
    "cause": "signature",
    "conversation": "conversation_id",
    "parent": "parent_run_id",
    **dict.fromkeys(("time", "date", "timestamp", "started", "created_at"), "started_at"),
}
_STATUSES = {
    **dict.fromkeys(("failed", "failure", "fail", "bad"), "failed"),
    **dict.fromkeys(("good", "success", "succeeded", "passed"), "NOT failed"),
}
_STEPS_OWN = set(SCHEMAS["steps"].names) - set(SCHEMAS["runs"].names)
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_LONGEST = 2000


@dataclass(frozen=True)
class Repair:
    """A condition as it was probably meant, and a sentence for each slip that was in it."""

    condition: str
    slips: tuple[str, ...]


def repaired(where: str, columns: pa.Schema) -> Repair:
    """The condition with its usual slips mended. With no slips, no rule knew what to do."""
    if len(where) > _LONGEST or "\0" in where:
        return Repair(where, ())
    draft = _Draft(where, columns)
    for rule in (_clauses, _operators, _keys, _names, _values, _collections, _other_tables):
        rule(draft)
    if draft.is_unsure:
        return Repair(where, ())
    return Repair(draft.text(), tuple(dict.fromkeys(draft.slips)))


class _Draft:
    """A condition that is being rewritten."""

    def __init__(self, where: str, columns: pa.Schema) -> None:
        self.types = {field.name.lower(): field.type for field in columns}
        self.slips: list[str] = []
        self.strings: list[str] = []
        self.is_unsure = False
        self.code = _QUOTED.sub(self._unquoted, where).strip()

    def masked(self, text: str) -> str:
        self.strings.append(text)
        return f"\0{len(self.strings) - 1}\0"

    def string(self, mask: str) -> str:
        return self.strings[int(mask.strip("\0"))]

    def text(self) -> str:
        code = " ".join(self.code.split())
        return re.sub(_TEXT, lambda found: literal(self.string(found[0])), code)

    def columns(self, *kinds: Callable[[pa.DataType], bool]) -> str:
        """A pattern for the name of any column of these kinds."""
        names = (name for name, kind in self.types.items() if any(is_(kind) for is_ in kinds))
        return rf"(?<![\w.])(?:{'|'.join(map(re.escape, names))})\b"

    def rewrite(self, pattern: str, new: Callable[[re.Match[str]], str | None], slip: str) -> None:
        """Replaces each match for which `new` gives other text. `slip` may name its groups."""

        def replaced(found: re.Match[str]) -> str:
            text = new(found)
            if text is None or text == found[0]:
                return found[0]
            self.slips.append(slip.format(found[0], *found.groups()))
            return text

        self.code = re.sub(pattern, replaced, self.code, flags=re.IGNORECASE | re.DOTALL)

    def doubt(self, pattern: str, text: str) -> None:
        """Gives up the guess if the text has this pattern."""
        self.is_unsure |= bool(re.search(pattern, text, re.IGNORECASE | re.DOTALL))

    def _unquoted(self, found: re.Match[str]) -> str:
        before = found.string[: found.start()]
        if (group := found.lastgroup) is None:
            self.doubt(r"\w\Z", before)  # not a comment, but part of a name such as my--shop
            return " "
        text = found[group]
        if found.end(group) == found.end():
            self.slips.append("a quote is not closed")
            self.doubt(_JOIN, text)
        if group == "a":
            return self.masked(text.replace("''", "'"))
        if text.lower() in self.types and not _BEFORE_A_VALUE.search(before):
            self.slips += ["a column needs no quotes"] if group != "c" else []
            return text
        self.slips.append("text goes in straight single quotes")
        return self.masked(text)


def _clauses(draft: _Draft) -> None:
    only = "give only a condition"
    draft.rewrite(
        r"^(?:(?:SELECT\b.*?)?FROM\s+runs\s+)?WHERE\b",
        lambda _: "",
        f"{only}, which is what follows WHERE",
    )
    draft.rewrite(r"[;\s]*;\s*$", lambda _: "", "leave out the semicolon")
    draft.rewrite(
        rf"\b(?:ORDER\s+BY\b(?:(?!{_JOIN})[^()])*|LIMIT\s+\d+(?:\s+OFFSET\s+\d+)?\s*)$",
        lambda _: "",
        f"{only}, with no ORDER BY or LIMIT",
    )
    draft.rewrite(r"^\s*(AND|OR)\b|\b(AND|OR)\s*$", lambda _: "", "AND and OR join two conditions")
    missing = draft.code.count("(") - draft.code.count(")")
    if missing > 0:  # and it matters where it goes
        draft.doubt(rf"(?:\(.*{_JOIN}|(?:\bNOT|!)\s*\().*{_JOIN}", draft.code)
    draft.rewrite(r"\Z", lambda _: ")" * missing, "a bracket is not closed")


def _operators(draft: _Draft) -> None:
    def as_or(found: re.Match[str]) -> str | None:
        """Between two texts, || joins them."""
        before = re.split(r"(?i)\b(?:AND|OR)\b", found.string[: found.start()])[-1]
        test = rf"(?i)[=<>]|\b(?:IS|IN|I?LIKE)\b|contains|{draft.columns(pa.types.is_boolean)}"
        return " OR " if re.search(test, before) and re.search(test, found[1]) else None

    draft.rewrite(r"&&?", lambda _: " AND ", "write AND for {0}")
    draft.rewrite(r"\|\|(?=(.*?)(?:\bAND\b|\bOR\b|$))", as_or, "write OR for ||")
    draft.rewrite(r"!(?=\s*[a-z_(])", lambda _: " NOT ", "write NOT for !")
    signs = {"===": "=", "!==": "!=", "=>": ">=", "=<": "<="}
    for wrong, right in signs.items():
        draft.rewrite(wrong, lambda found: signs[found[0]], f"write {right} for {wrong}")
    draft.rewrite(rf"({_OPERAND})\s*:(?![:=])", lambda m: f"{m[1]} = ", "compare with =")
    draft.rewrite(
        r"\s*(?:(!=|<>|\bIS\s+NOT\b)|(?<![<>])==?|\bIS\b)\s*(?:null|none|nil)\b",
        lambda m: None if re.match(r"(?is)\s*IS.*null", m[0]) else f" IS {'NOT ' * bool(m[1])}NULL",
        "test for no value with IS NULL or IS NOT NULL",
    )


def _keys(draft: _Draft) -> None:
    """`tags.tenant` is sound, but `tags.user-id`, `tags.a.b` and `tags[tenant]` are not."""
    draft.rewrite(
        r"\b(tag|label)s?(?:\.(\w+(?:[.-]\w+)+|\d\w*)|\[\s*([\w.-]+)\s*\])",
        lambda m: f"{m[1].lower()}s[{draft.masked(m[2] or m[3])}]",
        "a {1}'s name goes in brackets and single quotes",
    )


def _names(draft: _Draft) -> None:
    """Mends a misspelt column where a condition, or a function's arguments, begin."""

    def nearest(found: re.Match[str]) -> str | None:
        name = found[2].lower()
        if name in draft.types or name in _KEYWORDS - _OTHER_NAMES.keys():
            return None
        if name in _STEPS_OWN and (name != "model" or "select" in draft.code.lower()):
            return None
        # One that begins otherwise is another word, and may be the opposite: unreplayable.
        alike = [each for each in draft.types if each[0] == name[0]]
        close = difflib.get_close_matches(name, alike, 1, 0.75)
        meant = _OTHER_NAMES.get(name) or next(iter(close), None)
        return meant and found[1] + meant

    start = r"(^\s*|\b(?:AND|OR|NOT)\s+|(?<!\bIN )(?<!\bIN)\(\s*)"
    draft.rewrite(rf"{start}([a-z_]\w*)\b(?!\s*[(\x00])", nearest, "there is no column {2}")


def _values(draft: _Draft) -> None:
    def quoted(before: str, given: list[str]) -> list[str]:
        """A column's name is text too if it stands among texts, or is a status or a flag."""
        values = [value.strip() for value in given]
        are_columns = all(value.lower() in draft.types for value in values)
        if are_columns and not re.match(r"(?i)(?:contains\(\s*)?(?:status|flags)\b", before):
            return values
        return [value if _is_sql(value) else draft.masked(value) for value in values]

    def one_quoted(found: re.Match[str]) -> str:
        return found[1] + quoted(found[1], [found[2]])[0]

    def each_quoted(found: re.Match[str]) -> str | None:
        values = quoted(found[1], found[2].split(","))
        changed = values != [value.strip() for value in found[2].split(",")]
        return f"{found[1]}({', '.join(values)})" if changed else None

    def outcome(found: re.Match[str]) -> str | None:
        meant = _STATUSES.get(draft.string(found[2]).lower())
        return meant and (f"NOT {meant}".removeprefix("NOT NOT ") if found[1] else meant)

    def with_percents(found: re.Match[str]) -> str | None:
        text = draft.string(found[2])
        is_glob = "*" in text and "%" not in text
        return found[1] + draft.masked(text.replace("*", "%")) if is_glob else None

    slip = "text goes in straight single quotes"
    texts = draft.columns(pa.types.is_large_string, pa.types.is_string, pa.types.is_nested)
    column = rf"{texts}(?:\[{_TEXT}\]|\.\w+)?"
    compared = r"\s*(?:[=!]?=|<>|(?:NOT\s+)?\b(?:I?LIKE|CONTAINS|HAS)\b)\s*"
    bare = r"[^\s()\[\]=\x00][^()\[\]=\x00]*?"
    draft.rewrite(rf"({column}{compared})({bare}){_JOINS}", one_quoted, slip)
    draft.rewrite(
        rf"({column}\s+(?:NOT\s+)?IN\s*)\((?!\s*SELECT|\s*FROM)([^()]+)\)", each_quoted, slip
    )
    draft.rewrite(rf"(contains\(\s*{column}\s*,\s*)({bare})(?=\s*\))", one_quoted, slip)
    times = draft.columns(pa.types.is_timestamp)
    draft.rewrite(
        r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+Z?)?",
        lambda m: draft.masked(m[0]) if re.search(times, draft.code, re.IGNORECASE) else None,
        "a time goes in single quotes",
    )
    draft.rewrite(
        rf"({times})(\s*(?:[=!]?=|<>)\s*({_TEXT}))",
        lambda m: f"{m[1]}::DATE{m[2]}" if _DAY.fullmatch(draft.string(m[3])) else None,
        "{1} is a moment, and not a day",
    )
    draft.rewrite(
        rf"\bstatus\s*(?:==?|(!=|<>))\s*({_TEXT})",
        outcome,
        "status is 'ok', 'error' or 'incomplete', and `failed` counts flags and labels too",
    )
    for listed in re.findall(r"(?i)\bstatus\s+(?:NOT\s+)?IN\s*\([^()]*", draft.code):
        statuses = (draft.string(mask).lower() for mask in re.findall(_TEXT, listed))
        draft.is_unsure |= not _STATUSES.keys().isdisjoint(statuses)
    draft.rewrite(rf"(LIKE\s*)({_TEXT})", with_percents, "in LIKE, % stands for any text")
    plain = draft.columns(pa.types.is_large_string, pa.types.is_string)
    draft.rewrite(
        rf"(^\s*|\b(?:AND|OR)\s+)(NOT\s+)?({plain}){_JOINS}",
        lambda m: f"{m[1]}{m[3]} IS {'' if m[2] else 'NOT '}NULL",
        "{3} is text, and not true or false",
    )


def _is_sql(value: str) -> bool:
    first = re.split(r"[\s.]", value)[0].lower()
    return first in _KEYWORDS or first in ("tags", "labels", "runs") or "\0" in value


def _collections(draft: _Draft) -> None:
    def holds(collection: str, sign: str, value: str) -> str:
        negation = "NOT " if sign.strip().upper().startswith(("!", "<", "NOT")) else ""
        function = "list_has_any" if value.startswith("[") else "list_contains"
        return f"{negation}{function}({collection}, {value})"

    lists = draft.columns(pa.types.is_list, pa.types.is_large_list)
    sign = r"\s*(?:[=!]?=|<>|(?:NOT\s+)?\b(?:CONTAINS|HAS)\b)\s*"
    slip = "{1} is a list"
    draft.rewrite(rf"({lists})({sign})({_TEXT})", lambda m: holds(*m.groups()), slip)
    draft.rewrite(
        rf"({lists})(\s+(?:NOT\s+)?IN\s*)\(([\x00\d\s,]+)\)",
        lambda m: holds(m[1], m[2], f"[{m[3]}]"),
        slip,
    )
    draft.rewrite(
        rf"({lists})\s+(NOT\s+)?(I?LIKE\s*{_TEXT})",
        lambda m: f"len([x FOR x IN {m[1]} IF x {m[3]}]) {'=' if m[2] else '>'} 0",
        slip,
    )
    draft.rewrite(
        rf"({draft.columns(pa.types.is_map)})({sign})({_TEXT})",
        lambda m: holds(f"map_values({m[1]})", m[2], m[3]),
        "{1} holds a value for each name, as in {1}['NAME']",
    )
    draft.rewrite(
        rf"({_OPERAND})\s+(NOT\s+)?CONTAINS\s*({_TEXT})",
        lambda m: f"{m[2] or ''}contains({m[1]}, {m[3]})",
        "contains is a function",
    )


def _other_tables(draft: _Draft) -> None:
    """Tests of steps that stand together are of one step."""
    if re.search(r"(?i)\bFROM\b", draft.code):
        return
    own = "|".join(sorted(_STEPS_OWN - draft.types.keys()))
    test = rf"(?<![\w.])({own})\s*(?:[<>=!]?=|<>|[<>]|\bI?LIKE\b)\s*(?:{_TEXT}|[\d.]+)"
    draft.doubt(rf"\bNOT\s+{test}\s+AND\s+{test}", draft.code)
    draft.rewrite(
        rf"{test}(?:\s+AND\s+{test})*",
        lambda m: f"run_id IN (SELECT run_id FROM steps WHERE {m[0]})",
        "{1} is a column of steps, and not of runs",
    )
    draft.doubt(r"FROM steps.*\bAND\b.*FROM steps", draft.code)
