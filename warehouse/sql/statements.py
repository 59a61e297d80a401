"""Judges SQL from DuckDB's own parse of it: which tables it reads, and what else it does. Pure."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from runreel.errors import RunreelError

Tree = dict[str, Any]
"""What `json_serialize_sql` gives."""

_ROW_GENERATORS = ("unnest", "range", "generate_series", "json_each", "json_tree")
_FILE_READERS = ("read_csv", "read_json", "read_parquet", "read_text", "read_blob")
_CATALOG = re.compile(r"(duckdb|pg|pragma|sqlite)_.*")
_FORBIDDEN_FUNCTIONS = re.compile(
    rf"{_CATALOG.pattern}|current_setting|getenv|getvariable|json_serialize_.*|write_log|sleep_ms"
)
_CLAUSES = ("modifiers", "group_expressions", "group_sets", "having", "qualify", "sample")


class NotPlainSelect(RunreelError):
    """The SQL is not one SELECT that reads the tables and nothing else."""


def tables_needed(tree: Tree, tables: Collection[str]) -> set[str]:
    """Those of the tables that the SQL may read. All of them, unless its parse shows otherwise.

    A table function can compute a table's name, and only a SELECT has a parse to look at.
    """
    if tree["error"]:
        return set(tables)
    named = set()
    for node in _nodes(tree):
        kind = node.get("type")
        if kind == "BASE_TABLE":
            named.add(node["table_name"].lower())
        elif kind == "SHOW_REF" or (
            kind == "TABLE_FUNCTION" and _called(node) not in (*_ROW_GENERATORS, *_FILE_READERS)
        ):
            return set(tables)
    return named & set(tables)


def check_plain_select(tree: Tree, tables: Collection[str]) -> None:
    """Raises NotPlainSelect unless this is one SELECT that names nothing but those tables."""
    nodes = list(_nodes(_select(tree)))
    defined = {each["key"].lower() for n in nodes if "cte_map" in n for each in n["cte_map"]["map"]}
    # Outside its scope such a name would mean a file, or a view of the catalog.
    own = {name for name in defined if name.isidentifier() and not _CATALOG.fullmatch(name)}
    for node in nodes:
        kind = node.get("type")
        if kind == "BASE_TABLE":
            name = node["table_name"].lower()
            if node["schema_name"] or node["catalog_name"] or name not in (*tables, *own):
                raise _refusal(node["table_name"], tables)
        elif kind == "TABLE_FUNCTION":
            if (name := _called(node)) not in _ROW_GENERATORS:
                raise _refusal(f"{name}()", tables)
        elif kind == "SHOW_REF":
            raise _refusal("the catalog", tables)
        elif _FORBIDDEN_FUNCTIONS.fullmatch(node.get("function_name", "").lower()):
            raise _refusal(f"{node['function_name']}()", tables)


def check_ends_with_where(tree: Tree) -> None:
    """Raises RunreelError if any clause follows the statement's WHERE."""
    select = _select(tree)
    plain = select["type"] == "SELECT_NODE" and select["aggregate_handling"] == "STANDARD_HANDLING"
    if not plain or any(select.get(clause) for clause in _CLAUSES):
        raise RunreelError("give only a condition: what follows WHERE, with no other clause")


def literal(text: str) -> str:
    """The text as a SQL string, quoted so that it stays text."""
    return "'" + text.replace("'", "''") + "'"


def _select(tree: Tree) -> Tree:
    if tree.get("error_type") == "parser":
        raise NotPlainSelect(f"the SQL cannot be read: {tree['error_message']}")
    if tree["error"] or len(tree["statements"]) != 1:
        raise NotPlainSelect("a page's SQL is one condition, and can only read")
    node: Tree = tree["statements"][0]["node"]
    return node


def _called(table_function: Tree) -> str:
    return str(table_function["function"].get("function_name", "")).lower()


def _nodes(tree: Tree) -> Iterator[Tree]:
    waiting: list[Any] = [tree]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            yield item
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item


def _refusal(what: str, tables: Collection[str]) -> NotPlainSelect:
    return NotPlainSelect(f"a page's SQL can read the tables ({', '.join(tables)}), not {what}")
