import random
import uuid

import pytest

from tests.kit.exports_of_others import ROOT
from tests.producers.importers.test_formats import read, runs, tokens


def chain(name, turns, sidechain=True, parent=None):
    """The lines of one agent, with a line of bookkeeping between each question and its answer."""
    lines = []
    for turn in range(turns):
        used = {"input_tokens": 10, "output_tokens": 1}
        reply = {"role": "assistant", "id": f"{name}{turn}", "content": name, "usage": used}
        for fields in (
            {"type": "user", "message": {"role": "user", "content": f"Ask {name}"}},
            {"type": "system", "content": "A hook ran"},
            {"type": "assistant", "message": reply},
        ):
            own = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{name}{len(lines)}"))
            place = {"sessionId": ROOT, "uuid": own, "parentUuid": parent}
            lines.append(place | {"isSidechain": sidechain} | fields)
            parent = own
    return lines


def interleaved(*chains):
    turns = list(map(iter, chains))
    order = [number for number, lines in enumerate(chains) for _ in lines]
    random.Random(1).shuffle(order)
    return [next(turns[number]) for number in order]


def summary(found):
    return sorted((run.input, run.output, run.started.parent_run_id, tokens(run)) for run in found)


MAIN = chain("main", 1, sidechain=False)
THREE = [
    ("Ask a", "a", ROOT, (20, 2)),
    ("Ask b", "b", ROOT, (30, 3)),
    ("Ask main", "main", None, (10, 1)),
]


@pytest.mark.parametrize("parent", [None, MAIN[-1]["uuid"], "a line that was cut off"])
def test_subagents_with_no_id_are_told_apart_by_their_parents(parent):
    log = interleaved(MAIN, chain("a", 2, parent=parent), chain("b", 3, parent=parent))
    found = runs(log)
    assert summary(found) == THREE
    assert {run.run_id for run in runs(log, log)} == {run.run_id for run in found}
    assert summary(runs(log[:7], log[7:])) == THREE


def test_a_compacted_subagent_stays_one_run():
    lines = chain("a", 2)
    lines[4] |= {"parentUuid": None, "logicalParentUuid": lines[3]["uuid"]}
    assert summary(runs(lines)) == THREE[:1]


def test_subagents_with_an_id_are_told_apart_by_it():
    a, b = (
        [line | {"agentId": name, "parentUuid": None} for line in chain(name, turns)]
        for name, turns in (("a", 2), ("b", 3))
    )
    assert summary(runs(interleaved(MAIN, a, b))) == THREE


def test_lines_whose_parents_form_a_circle_are_named():
    lines = chain("a", 1)
    lines[0]["parentUuid"] = lines[-1]["uuid"]
    assert [fault.line for fault in read(lines)] == [1, 2, 3]
