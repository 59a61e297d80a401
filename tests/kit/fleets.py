"""Rows of `runs` for tests of the whole fleet, which need times and outcomes but no events."""

import datetime as dt
import uuid

from runreel.warehouse.api import open_warehouse
from tests.kit.commands import cli

_MINTED = "018bcfe5-6800-7000-8000-"  # on one day, so that a commit writes one file


def ran(version, hours_ago, good=0, bugs=None, service="shop", **columns):
    """Runs a second apart, the failed ones last. With `hours_ago` None they have no times."""
    signatures = [None] * good + [bug for bug, times in (bugs or {}).items() for _ in range(times)]
    began = dt.datetime.now(dt.UTC) - dt.timedelta(hours=hours_ago or 0)
    return [
        {"service": service, "version": version, "failed": bool(bug), "signature": bug}
        | {"started_at": None if hours_ago is None else began + dt.timedelta(seconds=at)}
        | {"status": "ok", "flag_details": [], "labels": {}, "tags": {}}
        | columns
        for at, bug in enumerate(signatures)
    ]


def add(*groups):
    rows = [
        row | {"run_id": f"{_MINTED}{uuid.uuid4().hex[-12:]}"} for group in groups for row in group
    ]
    open_warehouse().writer.append("runs", rows)


def listed(*arguments):
    """The rows of `runreel clusters`, in their order, by signature."""
    done = cli("clusters", "--json", *arguments)
    assert done.status == 0, done.err
    return {row["signature"]: row for row in done.rows}
