"""Takes the snapshot of what an object or a request holds, and masks its secrets."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from sys import modules
from typing import Any

from runreel.producers.origins.stack import is_project
from runreel.producers.redaction import credential_fields, masks
from runreel.producers.sdk import process
from runreel.schemas.values import snapshots
from runreel.schemas.values.snapshots import IsPlain
from runreel.schemas.values.standard import TAG

_ADD_NO_STATE = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol")
_FORMS_OF_TEXT = ("bytes", "bytearray", "UUID")


def plain_classes(package: str) -> IsPlain:
    """Give the test for classes that are the project's own, as are all of their bases."""
    return partial(_is_plain, package)


@lru_cache(1024)
def _is_plain(package: str, kind: type) -> bool:
    bases = [b for b in kind.__mro__ if f"{b.__module__}.{b.__name__}" not in _ADD_NO_STATE]
    return bool(bases) and all(_is_own(base.__module__, package) for base in bases)


def _is_own(module: str, package: str) -> bool:
    file = getattr(modules.get(module), "__file__", None)
    return module == package or (file is not None and is_project(module, file, package))


def trees_of(
    held: Mapping[str, Any],
    package: str,
    outside: Collection[object],
    on_refusal: Callable[[str, str], None],
    most_bytes: int,
) -> dict[str, Any]:
    """Give the tree of each value. One that is past a limit, or raises, is only described.

    `on_refusal` is given the name of each such value, and the reason.
    """
    settings, is_plain, trees = process.settings(), plain_classes(package), {}
    most = min(most_bytes, settings.max_payload_bytes)
    for name, value in held.items():
        try:
            trees[name] = snapshots.snapshot(value, is_plain, settings.max_depth, most, outside)
        except Exception as error:
            trees[name] = {TAG: "description", "v": f"<{type(value).__qualname__}>"}
            past = f"it is larger than {most:,} bytes, or nested too deeply"
            raised = f"reading it raised {type(error).__name__}"
            on_refusal(name, past if isinstance(error, ValueError) else raised)
    return trees


def masked(tree: Any, names: Collection[Any] = ()) -> Any:
    """Mask each text of a tree that lies under a name such as `token`, or under such `names`.

    This is stricter than the redaction that follows, which lets a short `token` pass.
    """
    if type(tree) is str:
        is_secret = any(type(name) is str and _names_a_secret(name, tree) for name in names)
        return masks.for_field(tree) if tree and is_secret else tree
    if type(tree) is list:
        return [masked(item, names) for item in tree]
    if type(tree) is not dict:
        return tree
    if TAG not in tree:
        return {name: masked(value, (*names, name)) for name, value in tree.items()}
    content = tree["v"]
    if tree[TAG] in _FORMS_OF_TEXT:
        hidden = masked(content, names)
        if hidden == content:
            return tree
        return hidden if tree[TAG] == "UUID" else tree | {"v": masks.BASE64}
    if type(content) is list and tree[TAG].lower().endswith(("dict", "counter", "proxy")):
        return tree | {"v": [[key, masked(value, (*names, key))] for key, value in content]}
    is_container = type(content) is dict or tree[TAG] in ("tuple", "set", "deque", "subclass")
    return tree | {"v": masked(content, names)} if is_container else tree


def _names_a_secret(name: str, text: str) -> bool:
    if credential_fields.kind_of(name):
        return True
    return credential_fields.is_secret(name.lower()) and credential_fields.is_random(text)
