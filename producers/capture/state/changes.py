"""Says how one snapshot became another, and makes the same changes to an object. Pure.

A change is a dict. `at` is its path of attributes, keys and indexes, and `do` is one of:

    set       the value is `to`
    remove    there is no longer a value
    extend    the text or sequence goes on with `to`
    arrange   the sequence is now `order`: for a number the old item of that index, and for None the
              next of `to`

`to` is stored inside one dict for each name of the path, so that redaction sees those names.
"""

import copy
import json
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from runreel.schemas.values import snapshots
from runreel.schemas.values.standard import TAG

Change = dict[str, Any]
_OBJECTS = ("object", "dataclass", "model", "SimpleNamespace")
_MAPPINGS = ("dict", "OrderedDict", "Counter", "defaultdict")
_OF_A_MODEL = {"private": "__pydantic_private__", "extra": "__pydantic_extra__"}
_ABSENT: Any = object()


def between(old: Any, new: Any, path: Sequence[Any] = ()) -> Iterator[Change]:
    """Yield the changes that turn one tree into another, leaving alone all that is the same."""
    if old == new or (snapshots.is_description(new) and old is not _ABSENT):
        return
    is_alike = _form(old) == _form(new)
    before, after = (_members(old), _members(new)) if is_alike else (None, None)
    if before is not None and after is not None:
        for name, (key, value) in after.items():
            yield from between(before.get(name, (key, _ABSENT))[1], value, [*path, key])
        for name, (key, _) in before.items():
            if name not in after:
                yield {"at": [*path, key], "do": "remove"}
    elif is_alike and _items(new) is not None:
        yield from _in_sequence(_items(old), _items(new), path)
    elif is_alike and type(new) is str and old and new.startswith(old):
        yield change(path, "extend", new[len(old) :])
    elif not snapshots.is_description(new):
        yield change(path, "set", new)


def change(path: Sequence[Any], verb: str, value: Any) -> Change:
    """Build a change that carries a value."""
    for key in reversed(path):
        value = {key if type(key) is str and key != TAG else "item": value}
    return {"at": list(path), "do": verb, "to": value}


def value_of(each: Change) -> Any:
    """Give the value that a change carries."""
    value = each["to"]
    for _ in each["at"]:
        (value,) = value.values()
    return value


def apply(changes: Sequence[Change], thing: object) -> None:
    """Make decoded changes to an object. One whose place today's object lacks is passed over.

    A changed sequence is replaced and not altered, since it may be a constant that others share.
    """
    replaced: list[tuple[Any, Any]] = []
    done: set[tuple[int, Any]] = set()
    for each in changes:
        *way, key = each["at"]
        holder = thing
        for name in way:
            holder = _get(holder, name)
        if holder is _ABSENT or (id(holder), key) in done:  # two paths can lead to one object
            continue
        done.add((id(holder), key))
        old = _get(holder, key)
        if each["do"] in ("set", "remove"):
            _put(holder, key, value_of(each) if each["do"] == "set" else _ABSENT)
        elif isinstance(old, str) and isinstance(more := value_of(each), str):
            _put(holder, key, old + more)
        elif isinstance(old, list | deque):
            new = copy.copy(old)
            new.clear()
            new.extend(_arranged(list(old), each))
            # Two attributes that shared a list go on sharing one.
            new = next((now for was, now in replaced if was is old and now == new), new)
            replaced.append((old, new))
            _put(holder, key, new)


def _in_sequence(old: Any, new: Any, path: Sequence[Any]) -> Iterator[Change]:
    if new[: len(old)] == old:
        yield change(path, "extend", new[len(old) :])
    elif len(old) == len(new) and all(
        was == now or _is_a_part(was, now) for was, now in zip(old, new, strict=True)
    ):
        for index, (was, now) in enumerate(zip(old, new, strict=True)):
            yield from between(was, now, [*path, index])
    else:
        indexes = {json.dumps(item): index for index, item in enumerate(old)}
        order = [indexes.get(json.dumps(item)) for item in new]
        added = [item for item, index in zip(new, order, strict=True) if index is None]
        yield change(path, "arrange", added) | {"order": order, "had": len(old)}


def _is_a_part(old: Any, new: Any) -> bool:
    """Whether an item is one thing that has changed, such as a sub-agent, and not a new item."""
    holds_more_than_data = _form(new)[0] == "object" or snapshots.holds_description(new)
    return _form(old) == _form(new) and _members(new) is not None and holds_more_than_data


def _arranged(old: list[Any], each: Change) -> list[Any]:
    if each["do"] == "extend":
        return [*old, *value_of(each)]
    added = iter(value_of(each))
    kept = [
        next(added) if index is None else old[index]
        for index in each["order"]
        if index is None or index < len(old)
    ]
    return [*kept, *old[each["had"] :]]  # what today's code adds must not be lost


def _form(tree: Any) -> tuple[Any, Any]:
    if type(tree) is not dict:
        return type(tree), None
    form = tree.get(TAG, "dict")
    return "dict" if form in _MAPPINGS else form, tree.get("class")


def _members(tree: Any) -> dict[str, tuple[Any, Any]] | None:
    """Give the key and the value of each member of a mapping or an object. None for other trees."""
    if type(tree) is not dict:
        return None
    form = tree.get(TAG)
    if form is None:
        pairs = list(tree.items())
    elif form in _MAPPINGS:
        pairs = tree["v"]
    elif form in _OBJECTS:
        pairs = [*tree["v"].items(), *((n, tree[k]) for k, n in _OF_A_MODEL.items() if k in tree)]
    else:
        return None
    return {repr(key): (key, value) for key, value in pairs}


def _items(tree: Any) -> Any:
    if type(tree) is list:
        return tree
    return tree["v"] if type(tree) is dict and tree.get(TAG) == "deque" else None


def _get(holder: Any, key: Any) -> Any:
    if isinstance(holder, dict):
        return holder.get(key, _ABSENT)
    if isinstance(holder, list | deque):
        return holder[key] if type(key) is int and key < len(holder) else _ABSENT
    return snapshots.attributes(holder).get(key, _ABSENT)


def _put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, dict):
        if value is _ABSENT:
            holder.pop(key, None)
        else:
            holder[key] = value
    elif value is _ABSENT:
        snapshots.remove_attribute(holder, str(key))
    else:
        snapshots.set_attribute(holder, str(key), value)
