"""Reports a replay to a model: what it shows, and what it does not. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runreel.cli.mcp_server.quoting import block, call, joined, quoted, word
from runreel.cli.mcp_server.server_options import ServerOptions
from runreel.cli.output.terminal import counted
from runreel.replayer.reports.remarks import remarks
from runreel.replayer.reports.verdict_counts import VerdictCounts
from runreel.sinks.rows import Row

_MEANINGS = {
    "reproduced": "the same calls and outcome as recorded, so a failed run still fails",
    "fixed": "it no longer fails, on the same recorded answers. Swallowing an error does that too, "
    "so judge the new output",
    "cleared": "it got past the failure, then made a call that was never recorded. How it would "
    "end is unknown, so this is not yet a proven fix",
    "regressed": "a good run now fails",
    "changed": "every call was answered and the outcome differs, which shows no fix",
    "diverged": "the code made a call that the recording cannot answer (- recorded, + now), which "
    "shows no fix. An edit to a prompt does this; only `runreel prove`, which costs money and so "
    "is for the user to run, can judge one",
    "unreplayable": "the recording cannot show whether it is fixed",
    "hung": "the code did not end in time",
    "crashed": "the process died",
}
_SEALS = {"kernel": "kernel", "python": "the Python guard alone", None: "none, as no code ran"}
_OPTIONS = ("--allow", "--baseline", "--changed", "--tolerate", "--json")
_TEXT, _DIVERGENCE, _SHOWN_RUNS = 300, 1500, 3


@dataclass(frozen=True)
class Sample:
    """The runs of one service that a call is to replay, and the cluster that they come from."""

    service: str | None
    agents: Sequence[str | None]
    """The names under which they were recorded."""
    run_ids: Sequence[str]
    good_ids: Sequence[str] = ()
    cluster: str | None = None
    cluster_size: int = 0
    skipped: int = 0


def report(
    sample: Sample,
    rows: Sequence[Row],
    replay_id: str,
    allow: Sequence[str],
    options: ServerOptions,
) -> Iterator[str]:
    """The counts, their limits, and then the runs. `rows` may end before the sample does."""
    asked, good = rows[: len(sample.run_ids)], rows[len(sample.run_ids) :]
    if sample.cluster:
        size = counted(sample.cluster_size, "run")
        yield f"Replayed {len(asked)} of the {size} in cluster {sample.cluster}: {_tally(asked)}."
        yield f"Good runs: {_tally(good)}." if good else "No good run was replayed beside them."
    else:
        yield f"Verdict: {_tally(asked).removeprefix('1 ')}."
    seals = dict.fromkeys(row["seal"] for row in rows if row["seal"]) or [None]
    agent = next((row["agent"] for row in rows if row["agent"]), None)
    yield joined(
        agent and f"Agent: {agent}",
        f"Seal: {', '.join(_SEALS[seal] for seal in seals)}",
        allow and "the setting `allow` does not apply here",
    )
    if left := len(sample.run_ids) + len(sample.good_ids) - len(rows):
        limit = f"{options.replay_seconds:g} s"
        yield f"The call's {limit} ran out, so {counted(left, 'run')} got no verdict."
    if (reached := sample.skipped + len(asked)) < sample.cluster_size:
        rest = call("replay", cluster=sample.cluster, skip=reached, limit=50, good=0)
        yield f"The cluster's next runs: {rest}"
    counts = VerdictCounts()
    for row in rows:
        counts.add(row)
    yield from (f"Caveat: {caveat}." for caveat in counts.caveats())
    for recorded in filter(None, sample.agents):
        if agent and _last_name(recorded) != _last_name(agent):
            yield (
                f"Caveat: recorded by the agent {word(recorded)}. A verdict means little unless "
                f"{agent} is a version of it."
            )
    told = [*_groups(asked, "run"), *_groups([r for r in good if not _is_as_before(r)], "good run")]
    yield from told
    yield from (f"{verdict} means: {_MEANINGS[verdict]}." for verdict in _explained(asked, good))
    if any(option in line for line in told for option in _OPTIONS):
        yield "Options such as --baseline belong to the command `runreel replay`, not to this tool."
    query = f"SELECT run_id, verdict, reason, output FROM replays WHERE replay_id = '{replay_id}'"
    yield f"Each run's row: {call('sql', query=query)}"


def _last_name(agent: str) -> str:
    return agent.replace(":", ".").rpartition(".")[2]


def _explained(asked: Sequence[Row], good: Sequence[Row]) -> list[str]:
    rows = [*asked, *(row for row in good if not _is_as_before(row))]
    return list(dict.fromkeys(row["verdict"] for row in rows))


def _is_as_before(row: Row) -> bool:
    return bool(row["verdict"] == "reproduced" and not row["failed"])


def _state(row: Row) -> str:
    """The verdict, and whether the run fails where the verdict alone would not tell."""
    if row["failed"] and row["verdict"] in ("reproduced", "changed", "diverged"):
        return f"{row['verdict']} ({'still fails' if row['was_failed'] else 'fails'})"
    return str(row["verdict"])


def _tally(rows: Sequence[Row]) -> str:
    return ", ".join(f"{n} {state}" for state, n in Counter(map(_state, rows)).most_common())


def _groups(rows: Sequence[Row], noun: str) -> Iterator[str]:
    """Runs that went alike are told once, but for new outputs, which the reader has to judge."""
    groups: dict[tuple[str, str | None], list[Row]] = defaultdict(list)
    for row in rows:
        groups[_state(row), row["cause"]].append(row)
    for (state, _), (first, *others) in groups.items():
        yield f"{noun} {word(first['run_id'])}: {state}"
        yield from _evidence(first)
        for row in others[: _SHOWN_RUNS - 1]:
            shows_output = row["output"] is not None and row["verdict"] != "reproduced"
            output = f", output {quoted(row['output'], _TEXT)}" if shows_output else ""
            yield f"  likewise {word(row['run_id'])}{output}"
        if more := others[_SHOWN_RUNS - 1 :]:
            yield f"  and {len(more)} more"


def _evidence(row: Row) -> Iterator[str]:
    reason, divergence = row["reason"], row["divergence"]
    if divergence:
        yield from block(divergence[:_DIVERGENCE])
        yield from [f"…(+{len(divergence) - _DIVERGENCE:,})"] * (len(divergence) > _DIVERGENCE)
    if reason and reason not in (divergence or ""):
        yield f"  reason {quoted(reason, 2 * _TEXT)}"
    for label, text in (("raised", row["error"]), ("output", row["output"])):
        if text is not None and not (label == "raised" and text in (reason or "")):
            yield f"  {label} {quoted(text, _TEXT)}"
    if row["changes"]:
        yield f"  differs from the recorded code in {quoted(', '.join(row['changes']), _TEXT)}"
    if row["checked"] and row["verdict"] == "fixed":
        yield "  the project's check accepts it"
    elif row["checked"] and row["failed"] and not row["was_failed"] and not reason:
        yield "  the project's check rejects it, as it was recorded too"
    yield from (f"  note {quoted(remark, _TEXT)}" for remark in remarks(row))
