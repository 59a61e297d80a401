"""Appends the runs that come with their columns derived, and leaves all others to the merge. Pure.

Only a run that the tables know nothing of takes this way. Its events are cut out of its message as
bytes, and its steps become Arrow columns without ever being rows.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa

from runreel.schemas import codec
from runreel.schemas.events import Label
from runreel.schemas.messages import Assembled
from runreel.schemas.trajectory import Trajectory
from runreel.settings import RuleSettings
from runreel.sinks import merge, rows, tables
from runreel.stream import rows_header
from runreel.stream.trajectories import columns


@dataclass(frozen=True)
class Prepared:
    """A whole run's message, not decoded, with the columns that the stream job derived."""

    run_id: str
    value: bytes
    derived: rows_header.Derived

    @property
    def origins(self) -> set[str]:
        """The runs that it is a child or a fork of."""
        return set(self.derived.origins)


Arrived = Assembled | Prepared


def read(value: bytes, headers: rows_header.Headers | None, prices: Mapping[str, str]) -> Arrived:
    """A message of the runs topic, decoded only if it has no usable header. Raises Undecodable."""
    if derived := rows_header.read(headers, value, prices):
        return Prepared(derived.run["run_id"], value, derived)
    return codec.decode(value, Assembled)


def of(run: Trajectory, prices: Mapping[str, str]) -> Arrived:
    """A run that this process has flagged, as it would arrive from a stream job."""
    value = codec.encode(message := run.as_message())
    headers = rows_header.write(run, value, prices)
    return read(value, headers, prices) if headers else message


def changes(
    arrived: Sequence[Arrived], stored: merge.Stored, settings: RuleSettings
) -> dict[str, merge.Change]:
    """The changes that `merge.merge` would give if every message were decoded."""
    pieces = Counter(each.run_id for each in arrived)
    new: list[Prepared] = []
    others: list[Assembled] = []
    for each in arrived:
        if isinstance(each, Assembled):
            others.append(each)
        elif pieces[each.run_id] == 1 and _is_new(each, stored):
            new.append(each)
        else:
            others.append(codec.decode(each.value, Assembled))
    found = merge.merge(others, stored, settings)
    step_events: list[bytes] = []
    for each in new:
        events = codec.cut_events(each.value, each.derived.bounds)
        step_events += [events[place] for place in each.derived.step_events]
        own = [events[place] for place in each.derived.other_events]
        found["runs"].append.append(rows.with_events(each.derived.run, own))
    if step_events:
        found["steps"].columns = _steps([each for each in new if each.derived.steps], step_events)
    return found


def only_labelled(arrived: Sequence[Arrived]) -> set[str]:
    """The runs of which nothing but labels has arrived. No label changes a step."""
    others = {
        each.run_id
        for each in arrived
        if isinstance(each, Prepared) or not all(isinstance(e, Label) for e in each.events)
    }
    return {each.run_id for each in arrived} - others


def _is_new(run: Prepared, stored: merge.Stored) -> bool:
    """Whether no table knows the run, and it cannot descend from one that is erased."""
    if run.derived.origins and stored.get("erased"):
        return False
    return not any(run.run_id in of_table for of_table in stored.values())


def _steps(runs: Sequence[Prepared], events: list[bytes]) -> pa.Table:
    by_column = zip(*(run.derived.steps for run in runs), strict=True)
    flat = map(chain.from_iterable, by_column)
    listed: dict[str, Iterable[object]] = dict(zip(columns.OF_STEPS, flat, strict=True))
    listed["run_id"] = (run.run_id for run in runs for _ in run.derived.step_events)
    listed["event"] = events
    schema = tables.SCHEMAS["steps"]
    return pa.table(
        {name: pa.array(list(each), schema.field(name).type) for name, each in listed.items()}
    )
