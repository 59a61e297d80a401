"""Rebuilds a Python value from typed JSON, without calling its class's constructor."""

import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from types import MappingProxyType, SimpleNamespace
from typing import Any, NoReturn

from runreel.schemas.values import classes
from runreel.schemas.values.snapshots import set_attribute
from runreel.schemas.values.standard import BY_NAME, TAG
from runreel.schemas.values.writing import (
    BASES,
    FACTORIES,
    exception_slots,
    is_model,
    is_validation_error,
)

Node = dict[str, Any]


class NotRecorded(AttributeError):
    """The program used a value of which only a description was recorded."""


class Description:
    """Stands in for a value that could not be encoded."""

    def __init__(self, text: str, on_use: Callable[[str], None] | None = None) -> None:
        self._text, self._on_use = text, on_use

    def __repr__(self) -> str:
        return self._text

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        reason = f"the code read .{name} of {self._text}, which was recorded only as a description"
        if self._on_use:
            self._on_use(reason)
        raise NotRecorded(reason)


def decode(
    data: bytes,
    *,
    near: object = None,
    strict: bool = True,
    on_use: Callable[[str], None] | None = None,
    is_plain: Callable[[type], bool] = lambda _: False,
) -> Any:
    """Rebuild a value from typed JSON. Raises ValueError for anything else.

    `near` is a function whose annotations help to find the value's classes.

    A class that is not loaded raises UnknownClass, or unless `strict` leaves its plain content.
    `on_use` hears of any use of a Description. A snapshot's objects are rebuilt only as classes for
    which `is_plain` is true.
    """
    if data.startswith(b'"'):  # what most tools return
        return json.loads(data)
    found: dict[tuple[str, str, str], type] = {}

    def rebuild(node: Node) -> Any:
        form = node.get(TAG)
        if form is None:
            return node
        if form == "description":
            return Description(node["v"], on_use)
        if form in BY_NAME:
            return BY_NAME[form].read(node["v"])
        if form in _CONTAINERS:
            return _CONTAINERS[form](node)
        if form != "object" and form not in _INSTANCES:
            raise ValueError(f"{form!r} is not a form of typed value")
        fits, build = _INSTANCES.get(form, (is_plain, _object))
        key = form, node["class"], node["module"]
        try:
            if key not in found:
                found[key] = classes.find(node["class"], node["module"], fits, near)
            return build(found[key], node)
        except Exception as error:
            if not strict:
                return node["v"]
            if node.get("optional"):
                return Description(f"<{node['class']}>", on_use)
            if isinstance(error, classes.UnknownClass):
                raise
            raise classes.UnknownClass(f"a {node['class']} cannot be rebuilt: {error}") from error

    try:
        return json.loads(data, object_hook=rebuild)
    except (ValueError, classes.UnknownClass):
        raise
    except Exception as error:  # each type's constructor has its own way to refuse
        raise ValueError(f"not a typed value: {error!r}") from error


def _object(kind: Any, node: Node) -> Any:
    value = object.__new__(kind)
    for name, item in node["v"].items():
        set_attribute(value, name, item)
    return value


def _dataclass(kind: Any, node: Node) -> Any:
    value = object.__new__(kind)
    content = node["v"]
    for field in fields(kind):  # a field added since the recording takes its default
        if field.name not in content and field.default_factory is not MISSING:
            content[field.name] = field.default_factory()
        elif field.name not in content and field.default is not MISSING:
            content[field.name] = field.default
    declared = {field.name for field in fields(kind)}
    for name, item in content.items():
        if hasattr(value, "__dict__") and name not in declared:
            vars(value)[name] = item
        elif name in declared:
            object.__setattr__(value, name, item)
    return value


def _model(kind: Any, node: Node) -> Any:
    value = object.__new__(kind)
    content = {
        name: node["v"][name] if name in node["v"] else field.get_default(call_default_factory=True)
        for name, field in kind.model_fields.items()
        if name in node["v"] or not field.is_required()
    }
    extra = node.get("extra", {} if kind.model_config.get("extra") == "allow" else None)
    given = (content.keys() & node["v"].keys()) - set(node.get("unset", ()))
    object.__setattr__(value, "__dict__", content)
    object.__setattr__(value, "__pydantic_fields_set__", given | set(extra or ()))
    object.__setattr__(value, "__pydantic_extra__", extra)
    private = node.get("private", {} if kind.__private_attributes__ else None)
    object.__setattr__(value, "__pydantic_private__", private)
    return value


def _exception(kind: Any, node: Node) -> BaseException:
    if is_validation_error(kind):
        return _validation_error(kind, **node["state"])
    arguments = node["v"]
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    grouped = issubclass(kind, BaseExceptionGroup)
    error: BaseException = builtin.__new__(kind, *arguments) if grouped else builtin.__new__(kind)
    error.args = tuple(arguments)
    slots = exception_slots(kind)
    for name, item in node.get("state", {}).items():
        if name in slots:
            object.__setattr__(error, name, item)
        else:
            vars(error)[name] = item
    for link in ("cause", "context"):
        if isinstance(node.get(link), BaseException):
            setattr(error, f"__{link}__", node[link])
    return error


def _validation_error(kind: Any, title: str, errors: list[Node]) -> BaseException:
    from pydantic_core import PydanticCustomError

    for each in errors:
        if "url" not in each:  # only Pydantic's own kinds of error have one
            each["type"] = PydanticCustomError(each["type"], each["msg"], each.get("ctx"))
    error: BaseException = kind.from_exception_data(title, errors)
    return error


def _subclass(kind: Any, node: Node) -> Any:
    content = node["v"]
    base: Any = BASES[type(content).__name__]
    value = base.__new__(kind, content)
    if base in (list, dict, set):
        (OrderedDict if issubclass(kind, OrderedDict) else base).__init__(value, content)
    if "state" in node:
        vars(value).update(node["state"])
    return value


_CONTAINERS: dict[str, Callable[[Node], Any]] = {
    "tuple": lambda node: tuple(node["v"]),
    "set": lambda node: set(node["v"]),
    "frozenset": lambda node: frozenset(node["v"]),
    "deque": lambda node: deque(node["v"], node["max"]),
    "dict": lambda node: dict(node["v"]),
    "OrderedDict": lambda node: OrderedDict(node["v"]),
    "Counter": lambda node: Counter(dict(node["v"])),
    "mappingproxy": lambda node: MappingProxyType(dict(node["v"])),
    "defaultdict": lambda node: defaultdict(FACTORIES.get(node["factory"]), node["v"]),
    "SimpleNamespace": lambda node: SimpleNamespace(**node["v"]),
}
_INSTANCES: dict[str, tuple[Callable[[type], bool], Callable[[Any, Node], Any]]] = {
    "enum": (lambda kind: issubclass(kind, Enum), lambda kind, node: kind(node["v"])),
    "exception": (lambda kind: issubclass(kind, BaseException), _exception),
    "dataclass": (is_dataclass, _dataclass),
    "model": (is_model, _model),
    "namedtuple": (
        lambda kind: issubclass(kind, tuple) and hasattr(kind, "_fields"),
        lambda kind, node: tuple.__new__(
            kind, [(kind._field_defaults | node["v"])[name] for name in kind._fields]
        ),
    ),
    "subclass": (lambda kind: issubclass(kind, tuple(BASES.values())), _subclass),
}
