"""Learns a service's detector from its labelled runs, and stores it if it is good enough."""

import datetime as dt
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from runreel.errors import RunreelError
from runreel.sinks.rows import Row
from runreel.sinks.tables import SCHEMAS
from runreel.stream.detector.features import features
from runreel.stream.detector.scoring import path_of
from runreel.stream.detector.weights import Detector, to_json
from runreel.stream.detector.words import words
from runreel.warehouse.learning.examples import Example
from runreel.warehouse.learning.fitting import Quality, TooFewLabels, fit
from runreel.warehouse.reader import Warehouse, condition
from runreel.warehouse.sql.statements import literal

# A fork repeats its origin, and an incomplete run is never scored.
_USABLE = """
    lower(labels['success']) IN ('true', '1', '1.0', 'false', '0', '0.0')
    AND forked_from IS NULL AND status != 'incomplete'
"""
_PROGRESS_EVERY = 5000


@dataclass(frozen=True)
class Choice:
    """Which labelled runs to learn from, and which of them belong together."""

    where: str | None = None
    group: str | None = None
    limit: int | None = None


@dataclass(frozen=True)
class Learned:
    """A service's new detector, how good it is, and whether it was stored."""

    service: str
    detector: Detector
    quality: Quality
    path: Path
    stored: bool
    earlier: Path | None
    """Where the detector that the service had before is now. If that is `path`, it is in use."""
    judged: int = 0
    """How many of its runs had their label from a judge, and not from a person."""


def labelled_services(warehouse: Warehouse, service: str | None, where: str | None) -> list[str]:
    """The services with a run to learn from: all, or the one named. RunreelError for none."""
    sql = f"SELECT DISTINCT service FROM runs WHERE {_USABLE} AND {condition(where)} ORDER BY 1"
    found = [row["service"] for row in warehouse.rows(sql)]
    if service is None and found:
        return found
    if service is not None and service in found:
        return [service]
    whose = "" if service is None else f" of the service {service!r}"
    which = "" if where is None else " that meets the condition"
    advice = (
        f"these services have some: {', '.join(found)}"
        if found
        else "add labels with runreel.label(run_id, 'success', True or False)"
    )
    raise RunreelError(f"no complete run{whose}{which} has a `success` label; {advice}")


def learn(
    warehouse: Warehouse, service: str, choice: Choice, store: bool, say: Callable[[str], None]
) -> Learned:
    """Fit a service's detector, and with `store` put it to use unless it falls short.

    `say` hears of progress. Raises TooFewLabels.
    """
    rows = _chosen(warehouse, service, choice)
    detector, quality = fit(_examples(warehouse, service, rows, say))
    at = dt.datetime.now(dt.UTC).isoformat(timespec="seconds")
    detector = replace(detector, learned={"at": at, **asdict(choice), **asdict(quality)})
    path = path_of(service, warehouse.settings)
    store = store and not quality.shortfall
    try:
        earlier = path if path.exists() else None
        if store:
            if earlier:
                earlier = shutil.copyfile(path, path.with_name(f"{path.name}.previous"))
            _write(path, to_json(detector))
    except OSError as error:
        raise RunreelError(
            f"cannot store the detector at {path}: {error.strerror}; "
            "the `detectors` setting chooses the folder"
        ) from error
    return Learned(
        service, detector, quality, path, store, earlier, sum(row["judged"] for row in rows)
    )


def _chosen(warehouse: Warehouse, service: str, choice: Choice) -> list[Row]:
    named = "NULL" if choice.group is None else _column(choice.group)
    rows = warehouse.rows(f"""
        FROM (
            SELECT run_id, {named} IS NOT NULL AS has_group,
                   labels['success.judged_by'] IS NOT NULL AS judged,
                   md5(coalesce({named}::VARCHAR, conversation_id, input, run_id)) AS grouped
            FROM runs WHERE service = {literal(service)} AND {_USABLE} AND {condition(choice.where)}
            ORDER BY coalesce(started_at, stored_at) DESC, run_id DESC
            LIMIT {"ALL" if choice.limit is None else choice.limit}
        ) ORDER BY run_id
    """)
    if choice.group and rows and not any(row["has_group"] for row in rows):
        raise TooFewLabels(f"none of its labelled runs has {choice.group} to group by")
    return rows


def _examples(
    warehouse: Warehouse, service: str, rows: list[Row], say: Callable[[str], None]
) -> Iterator[Example]:
    runs = warehouse.trajectories(row["run_id"] for row in rows)
    for number, (row, run) in enumerate(zip(rows, runs, strict=True), 1):
        found = features(run)
        counts = {name: count for name, count in found.counts.items() if name not in found.by_tool}
        yield Example(counts, run.labelled_bad, row["grouped"], words(run))
        if number % _PROGRESS_EVERY == 0:
            say(f"{service}: read {number:,} of {len(rows):,} runs")


def _column(name: str) -> str:
    table, _, key = name.partition(".")
    if table in ("tags", "labels") and key:
        return f"{table}[{literal(key)}]"
    if name not in SCHEMAS["runs"].names:
        raise RunreelError(
            f"cannot group by {name!r}: it is not tags.NAME, labels.NAME or a column of runs"
        )
    return f'"{name}"'


def _write(path: Path, text: str) -> None:
    """Replace a file, so that a reader sees the old one or the new one, and never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.draft")
    try:
        with temporary.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
