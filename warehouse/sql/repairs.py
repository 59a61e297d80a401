"""Guesses the SQL that a faulty condition on `runs` was meant to be. Pure.

Each rule rewrites one usual slip, in a copy whose strings are masked so that no rule alters them.
The result is only a guess: the caller runs it before offering it, and never uses it unasked.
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
    return Repair(draft.text(), tuple(dict.fromkeys(draft.slips)))


class _Draft:
    """A condition that is being rewritten."""

    def __init__(self, where: str, columns: pa.Schema) -> None:
        self.types = {field.name.lower(): field.type for field in columns}
        self.slips: list[str] = []
        self.strings: list[str] = []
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

    def _unquoted(self, found: re.Match[str]) -> str:
        if (group := found.lastgroup) is None:
            return " "
        text = found[group]
        if group == "a":
            if found.end(group) == found.end():
                self.slips.append("a quote is not closed")
            return self.masked(text.replace("''", "'"))
        is_value = re.search(r"([=<>\[]|LIKE)\s*$", found.string[: found.start()], re.IGNORECASE)
        if text.lower() in self.types and not is_value:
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
        r"\b(?:ORDER\s+BY|LIMIT)\b[^()]*$", lambda _: "", f"{only}, with no ORDER BY or LIMIT"
    )
    draft.rewrite(r"^\s*(AND|OR)\b|\b(AND|OR)\s*$", lambda _: "", "AND and OR join two conditions")
    missing = draft.code.count("(") - draft.code.count(")")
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
        close = difflib.get_close_matches(name, draft.types, 1, 0.75)
        meant = _OTHER_NAMES.get(name) or next(iter(close), None)
        return meant and found[1] + meant

    start = r"(^\s*|\b(?:AND|OR|NOT)\s+|(?<!\bIN )(?<!\bIN)\(\s*)"
    draft.rewrite(rf"{start}([a-z_]\w*)\b(?!\s*[(\x00])", nearest, "there is no column {2}")


def _values(draft: _Draft) -> None:
    def quoted(value: str) -> str:
        value = value.strip()
        first = re.split(r"[\s.]", value)[0].lower()
        is_sql = value.lower() in draft.types or first in _KEYWORDS or "\0" in value
        return value if is_sql or first in ("tags", "labels", "runs") else draft.masked(value)

    def each_quoted(found: re.Match[str]) -> str | None:
        values = [quoted(value) for value in found[2].split(",")]
        changed = values != [value.strip() for value in found[2].split(",")]
        return f"{found[1]}({', '.join(values)})" if changed else None

    slip = "text goes in straight single quotes"
    # These two are also columns.
    draft.rewrite(
        r"(\bstatus\s*[=!]?=\s*)(error|failed)\b", lambda m: m[1] + draft.masked(m[2]), slip
    )
    texts = draft.columns(pa.types.is_large_string, pa.types.is_string, pa.types.is_nested)
    column = rf"{texts}(?:\[{_TEXT}\]|\.\w+)?"
    compared = r"\s*(?:[=!]?=|<>|(?:NOT\s+)?\b(?:I?LIKE|CONTAINS|HAS)\b)\s*"
    bare = r"[^\s()\[\]=\x00][^()\[\]=\x00]*?"
    draft.rewrite(rf"({column}{compared})({bare}){_JOINS}", lambda m: m[1] + quoted(m[2]), slip)
    draft.rewrite(
        rf"({column}\s+(?:NOT\s+)?IN\s*)\((?!\s*SELECT|\s*FROM)([^()]+)\)", each_quoted, slip
    )
    draft.rewrite(
        rf"(contains\(\s*{column}\s*,\s*)({bare})(?=\s*\))", lambda m: m[1] + quoted(m[2]), slip
    )
    times = draft.columns(pa.types.is_timestamp)
    draft.rewrite(
        r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+Z?)?",
        lambda m: draft.masked(m[0]) if re.search(times, draft.code, re.IGNORECASE) else None,
        "a time goes in single quotes",
    )
    draft.rewrite(
        rf"\bstatus\s*==?\s*({_TEXT})",
        lambda m: _STATUSES.get(draft.string(m[1]).lower()),
        "status is 'ok', 'error' or 'incomplete', and `failed` counts flags and labels too",
    )
    draft.rewrite(
        rf"(LIKE\s*)({_TEXT})",
        lambda m: (
            m[1] + draft.masked(t.replace("*", "%")) if "*" in (t := draft.string(m[2])) else None
        ),
        "in LIKE, % stands for any text",
    )
    plain = draft.columns(pa.types.is_large_string, pa.types.is_string)
    draft.rewrite(
        rf"(^\s*|\b(?:AND|OR)\s+)(NOT\s+)?({plain}){_JOINS}",
        lambda m: f"{m[1]}{m[3]} IS {'' if m[2] else 'NOT '}NULL",
        "{3} is text, and not true or false",
    )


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
        rf"({lists})(?=\s+(?:NOT\s+)?I?LIKE\b)",
        lambda m: f"array_to_string({m[1]}, {draft.masked(' ')})",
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
    def of_steps(found: re.Match[str]) -> str | None:
        if found[1].lower() in _STEPS_OWN - draft.types.keys():
            return f"run_id IN (SELECT run_id FROM steps WHERE {found[0]})"
        return None

    if not re.search(r"(?i)\bFROM\b", draft.code):
        draft.rewrite(
            rf"({_NAME})\s*(?:[<>=!]?=|<>|[<>]|\bI?LIKE\b)\s*(?:{_TEXT}|[\d.]+)",
            of_steps,
            "{1} is a column of steps, and not of runs",
        )
