"""Lists all that a program can use of the runreel that is imported, and compares two such lists.

A list maps each part's name to facts about it: `position`, `by_name`, `required`, `values` (how
many a flag takes) and `choices`, and for an argument its `owner`.
"""

import argparse
import contextlib
import dataclasses
import functools
import http.client
import inspect
import os
import pkgutil
import re
import socket
import sys
import typing
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

_TAKES = {"?": {0, 1}, "*": {0, 1, 2, 3}, "+": {1, 2, 3}, None: {1}}


def breaks(old, new):
    """What a program that was written against `old` could trip over in `new`."""
    found = []
    for name, was in old.items():
        if (now := new.get(name)) is None:
            found.append(f"{name} is gone")
            continue
        if was.get("position") not in (None, now.get("position")):
            found.append(f"{name} has moved")
        if was.get("by_name") and not now.get("by_name"):
            found.append(f"{name} cannot be given by name")
        if was.get("kind") != now.get("kind"):
            found.append(f"{name} is no longer a {was.get('kind')}")
        if now.get("required") and not was.get("required"):
            found.append(f"{name} is now required")
        if not {*was.get("values", ())} <= {*now.get("values", ())}:
            found.append(f"{name} takes another number of values")
        if now.get("choices"):
            lost = [each for each in was.get("choices") or ["any"] if each not in now["choices"]]
            found += [f"{name} no longer takes {each}" for each in lost]
    added = {name: now for name, now in new.items() if name not in old}
    needed = [name for name, now in added.items() if now.get("required") and now["owner"] in old]
    return found + [f"{name} is new and required" for name in needed]


def describe(pages):
    """`pages` is the text of a release's manual."""
    import runreel

    package = distribution("runreel")
    main = package.entry_points.select(group="console_scripts")["runreel"].load()
    plugin = package.entry_points.select(group="pytest11")["runreel"].load()
    paths = [f"runreel.{name}" for name in runreel.__all__] + _import_paths(pages)
    found = {f"extra {name}": {} for name in package.metadata.get_all("Provides-Extra")}
    for path in paths:
        with contextlib.suppress(ImportError, AttributeError):  # topics have such names too
            found |= of_object(path, pkgutil.resolve_name(path))
    with _stopped_at(argparse.ArgumentParser, "parse_args") as parsers:
        main([])
    found |= of_parser("runreel", parsers[0]) | _of_plugin(plugin) | _routes(main, pages)
    settings = _loaded("Settings")
    found |= {f"setting {field.name}": {} for field in dataclasses.fields(settings)}
    with contextlib.closing(_loaded("Site")(settings(home=Path.cwd()))) as site:
        return found | {f"ui GET /api/{question}": {} for question in site.questions}


def _import_paths(pages):
    paths = re.findall(r"\brunreel(?:\.[A-Za-z]\w*)+", pages)
    for module, names in re.findall(r"^from (runreel[\w.]*) import ([\w, ]+)$", pages, re.M):
        for name in names.replace(",", " ").split():
            used = re.findall(rf"\b{name}(\.\w+)\(", pages)
            paths += [f"{module}.{name}{attribute}" for attribute in ("", *used)]
    return sorted(set(paths))


def of_object(name, thing):
    """It, and the dataclasses that it hands out. Those go by their own names, wherever they are."""
    found = {}

    def add(name, thing):
        if name in found:
            return
        found[name] = {}
        if inspect.isclass(thing):
            add_class(name, thing)
        elif callable(thing):
            found[name] = {"kind": "coroutine" if inspect.iscoroutinefunction(thing) else "call"}
            found.update(_parameters(name, thing))
            follow(_hints(thing).get("return"))

    def add_class(name, kind):
        bases = [base for base in kind.__mro__[1:] if not base.__name__.startswith("_")]
        found.update({f"{name} as a {base.__name__}": {} for base in bases})
        if inspect.isfunction(kind.__init__):
            found.update(_parameters(name, kind))
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        for field in fields:
            if not field.name.startswith("_"):
                found[f"{name}.{field.name}"] = {}
                follow(_hints(kind).get(field.name))
        for member in dir(kind):
            value = inspect.getattr_static(kind, member)
            if member.startswith("_") or f"{name}.{member}" in found:
                continue
            if isinstance(value, property | functools.cached_property):
                found[f"{name}.{member}"] = {}
                follow(_hints(getattr(value, "fget", None) or value.func).get("return"))
            elif inspect.isfunction(getattr(kind, member)):
                add(f"{name}.{member}", getattr(kind, member))

    def follow(hint):
        if dataclasses.is_dataclass(hint):
            add(hint.__name__, hint)
        for part in typing.get_args(hint):
            follow(part)

    add(name, thing)
    return found


def _hints(thing):
    try:
        return typing.get_type_hints(thing)
    except NameError:  # a name that is imported only for the type checker
        return thing.__annotations__


def _parameters(owner, function):
    found = {}
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        by_position = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        by_name = each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)
        literal = typing.get_origin(each.annotation) is typing.Literal
        if not each.name.startswith("_"):
            found[f"{owner}({stars or each.name})"] = {
                "owner": owner,
                "position": at if by_position else None,
                "by_name": by_name,
                "required": each.default is each.empty and not stars,
                "choices": list(typing.get_args(each.annotation)) if literal else None,
            }
    return found


def of_parser(command, parser):
    found, position = {command: {}}, 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                found |= of_parser(f"{command} {name}", inner)
            continue
        position += not action.option_strings
        for name in action.option_strings or [f"argument {position}"]:
            found[f"{command} {name}"] = {
                "owner": command,
                "required": action.required and action.nargs not in ("?", "*"),
                "values": sorted(_TAKES.get(action.nargs, {action.nargs})),
                "choices": list(action.choices or ()) or None,
            }
    return found


def _of_plugin(plugin):
    parser, config = mock.Mock(), mock.Mock()
    parser.getgroup.return_value = parser
    plugin.pytest_addoption(parser)
    plugin.pytest_configure(config)
    names = [name for call in parser.addoption.call_args_list for name in call.args]
    names += [f"ini {call.args[0]}" for call in parser.addini.call_args_list]
    lines = [call.args for call in config.addinivalue_line.call_args_list]
    names += [f"{kind} {line.partition(':')[0]}" for kind, line in lines]
    return {f"pytest {name}": {} for name in names}


def _routes(main, pages):
    """Each server is started as a user would, and stopped when it has put its routes together."""
    from aiohttp import web

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    found = {}

    def ask_for_metrics():
        for path in set(re.findall(r"`(/[a-z]+)`", pages)):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", path)
                if connection.getresponse().status != 404:
                    found[f"metrics GET {path}"] = {}

    for arguments, look in [(["ui"], None), (["gateway", "--grpc-port", "0"], ask_for_metrics)]:
        with (
            mock.patch.dict(os.environ, RUNREEL_METRICS_ADDRESS=str(port)),
            _stopped_at(web.AppRunner, "setup", look) as runners,
        ):
            main([*arguments, "--port", "0"])
        for route in runners[0].app.router.routes():
            path = re.sub(r"\{\w+\}", "{}", route.resource.canonical)
            found[f"{arguments[0]} {route.method} {path}"] = {}
    return found


class _Stop(Exception):
    pass


@contextlib.contextmanager
def _stopped_at(kind, method, look=None):
    """Ends the block at the first call of a method. The list then holds the method's object."""
    seen = []

    def stop(self, *_):
        seen.append(self)
        if look:
            look()
        raise _Stop

    with mock.patch.object(kind, method, stop), contextlib.suppress(_Stop):
        yield seen


def _loaded(name):
    """A class of runreel's that no program imports, in whichever module it is now."""
    modules = [module for path, module in sys.modules.items() if path.startswith("runreel.")]
    found = [vars(module)[name] for module in modules if name in vars(module)]
    return next(each for each in found if each.__module__.startswith("runreel."))
