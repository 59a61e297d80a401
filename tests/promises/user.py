"""What a user does with runreel, as a program that any version can run.

It reads one call a line, and answers with JSON. It goes through the command and the documented
names alone, so it needs no change when the code behind them moves.
"""

import contextlib
import dataclasses
import importlib
import io
import json
import os
import runpy
import sys
import traceback
from importlib.metadata import distribution
from pathlib import Path

import runreel

TABLES = ("runs", "steps", "replays", "pending_labels", "erased")


def imported_from():
    return str(Path(runreel.__file__).parent)


def command(*arguments, statuses=(0,), **variables):
    """What it prints."""
    main = distribution("runreel").entry_points.select(group="console_scripts")["runreel"].load()
    out, err = io.StringIO(), io.StringIO()
    with _set(variables), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(arguments))
    assert status in statuses, (arguments, status, out.getvalue(), err.getvalue())
    return out.getvalue()


def rows(name, *arguments, **options):
    printed = command(name, "--json", *arguments, **options)
    return [json.loads(line) for line in printed.splitlines()]


def sql(query):
    return to_arrow(sql=query)


def tables(**variables):
    """Every row of every table, by its key. Abridged events are restored."""
    from runreel.sinks.abridging import restored

    with _set(variables):
        found = {name: sql(f"from {name}") for name in TABLES}
    for run_id in {step["run_id"] for step in found["steps"]}:
        steps = [step for step in found["steps"] if step["run_id"] == run_id]
        for step, event in zip(steps, restored(steps), strict=True):
            step["event"] = event
    keys = ("run_id", "source", "seq", "replay_id", "fork_run_id")
    keyed = {
        name: {" ".join(str(row[key]) for key in keys if row.get(key)): row for row in held}
        for name, held in found.items()
    }
    assert all(len(keyed[name]) == len(found[name]) for name in TABLES), "a row is stored twice"
    return keyed


def to_arrow(*arguments, **named):
    return runreel.to_arrow(*arguments, **named).to_pylist(maps_as_pydicts="strict")


def trajectories(run_ids, **variables):
    importlib.import_module("fleet")  # its classes, for the typed values
    with _set(variables):
        runs = [runreel.reproduce(run_id) for run_id in run_ids]
    shown = ("events", "status", "labels", "tags", "unreplayable")
    return {
        run.run_id: {name: getattr(run, name) for name in shown}
        | {"input": repr(run.input), "output": repr(run.output)}
        | {"steps": [[s.kind, s.name, s.request, s.response, repr(s.result)] for s in run.steps]}
        for run in runs
    }


def replay(agents):
    """Replays each run through the function of fleet.py that is named for it."""
    code = importlib.import_module("fleet")
    code.executed.clear()
    results = [runreel.replay(run_id, getattr(code, name)) for run_id, name in agents.items()]
    assert code.executed == []
    return {
        result.run_id: {
            "verdict": result.verdict,
            "failed": result.failed,
            "output": repr(result.output),
            "exception": type(result.exception).__name__,
        }
        for result in results
    }


def label(values, name="success"):
    for run_id, value in values.items():
        runreel.label(run_id, name, value)
    assert runreel.flush()


def fleet(function, *arguments, **named):
    done = getattr(importlib.import_module("fleet"), function)(*arguments, **named)
    runreel.init()  # lets go of the spool's segment, and of the settings
    return done


def interface(pages):
    return runpy.run_path(str(Path(__file__).with_name("interface.py")))["describe"](pages)


@contextlib.contextmanager
def _set(variables):
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _plain(value):
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.hex() if isinstance(value, bytes) else str(value)


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    # The pipes are kept from the code under test, and from its child processes.
    calls, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for line in calls:
        function, arguments, named = json.loads(line)
        try:
            answer = [globals()[function](*arguments, **named), None]
        except (Exception, SystemExit):
            answer = [None, traceback.format_exc()]
        print(json.dumps(answer, default=_plain), file=answers, flush=True)
