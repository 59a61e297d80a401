"""Finds the arguments that an object was made with, in the attributes that keep them.

A constructor's arguments are data, as a function's are, and its defaults are code. So an attribute
counts only if it can be seen to hold an argument and nothing of the class's own.
"""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from runreel.schemas.values import snapshots
from runreel.schemas.values.writing import is_model

_EMPTY_FACTORIES = (list, dict, set)
_SCALARS = (str, int, float, bool, type(None))
_REQUIRED = inspect.Parameter.empty


class _Kept(NamedTuple):
    """A parameter whose argument the constructor puts in an attribute."""

    parameter: str
    attribute: str
    default: Any
    may_be_filled: bool
    """The constructor runs more code, which may add to it or give it a default."""

    def is_argument(self, tree: Any) -> bool:
        """Whether the attribute, with this value, holds just what the caller gave."""
        if self.default is _REQUIRED:
            return not self.may_be_filled or type(tree) in _SCALARS
        is_simple = type(self.default) in _SCALARS or self.default in ([], {}, ())
        return is_simple and not self.may_be_filled and tree not in (self.default, [], {})


def arguments_in(kind: type, trees: Mapping[str, Any]) -> dict[str, Any]:
    """Pick from an object's snapshot the arguments that it was given, by parameter."""
    found = [(kept, trees[kept.attribute]) for kept in _kept(kind) if kept.attribute in trees]
    return {
        kept.parameter: tree
        for kept, tree in found
        if not snapshots.holds_description(tree) and kept.is_argument(tree)
    }


@lru_cache(256)
def _kept(kind: Any) -> list[_Kept]:
    init = inspect.unwrap(kind.__init__)
    if is_model(kind) and init.__module__ == "pydantic.main":
        return list(_in_model(kind))
    if dataclasses.is_dataclass(kind) and init.__code__.co_filename.startswith("<"):
        return list(_in_dataclass(kind))
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(init))).body
    except (OSError, SyntaxError, TypeError, ValueError):
        return []
    is_function = isinstance(definition, ast.FunctionDef)
    return list(_in_source(definition, inspect.signature(init).parameters)) if is_function else []


def _in_model(kind: Any) -> Iterator[_Kept]:
    hooks = kind.__pydantic_decorators__
    runs_more = bool(
        kind.__pydantic_post_init__ or hooks.model_validators or hooks.field_validators
    )
    for name, each in kind.model_fields.items():
        if each.default_factory in (None, *_EMPTY_FACTORIES) and not each.alias:
            default = None if each.default_factory else each.default
            yield _Kept(name, name, _REQUIRED if each.is_required() else default, runs_more)


def _in_dataclass(kind: Any) -> Iterator[_Kept]:
    for each in dataclasses.fields(kind):
        has_factory = each.default_factory is not dataclasses.MISSING
        if each.init and (not has_factory or each.default_factory in _EMPTY_FACTORIES):
            default = None if has_factory else each.default
            default = _REQUIRED if default is dataclasses.MISSING else default
            yield _Kept(each.name, each.name, default, hasattr(kind, "__post_init__"))


def _in_source(init: Any, parameters: Mapping[str, inspect.Parameter]) -> Iterator[_Kept]:
    """Find statements such as `self.history = history or []`, whose value has nothing added."""
    nodes = list(ast.walk(init))
    stored = [ast.unparse(n) for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
    entered = {ast.unparse(n.value) for n in nodes if isinstance(n, ast.Attribute | ast.Subscript)}
    called = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    calls_self = any(name.startswith(("self.", "super()")) for name in called)
    for target, value in _assignments(init):
        place, parts = ast.unparse(target), list(ast.walk(value))
        names = {part.id for part in parts if isinstance(part, ast.Name)} - {"list", "dict"}
        given = parameters.get(names.pop()) if len(names) == 1 else None
        adds = any(
            isinstance(part, ast.Attribute | ast.BinOp | ast.JoinedStr | ast.Subscript)
            or (isinstance(part, ast.Constant) and part.value is not None)
            for part in parts
        )
        if given is None or given.kind not in (given.POSITIONAL_OR_KEYWORD, given.KEYWORD_ONLY):
            continue
        is_only_store = stored.count(place) == 1 and given.name not in stored
        if place.startswith("self.") and is_only_store and not adds:
            may_be_filled = calls_self or not entered.isdisjoint((place, given.name))
            yield _Kept(given.name, place.removeprefix("self."), given.default, may_be_filled)


def _assignments(function: ast.FunctionDef) -> Iterator[tuple[ast.expr, ast.expr]]:
    for statement in function.body:
        match statement:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                yield from zip(targets, values, strict=False)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield target, value
