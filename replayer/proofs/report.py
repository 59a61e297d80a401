"""Words a proof, for a terminal or as Markdown. Pure."""

import re
from collections.abc import Callable, Iterator, Sequence

from runreel.replayer.proofs.proof import Comparison, Gap, Proof, ProofVerdict, Regression

_SHOWN, _LONGEST_REASON, _FEWEST_RUNS = 10, 200, 5
MEANINGS: dict[ProofVerdict, str] = {
    "better": "the new version fails less, beyond chance, and no regression was shown",
    "unproven": "the new version is not shown to fail less, beyond chance",
    "worse": "the new version fails more, beyond chance",
    "regressed": "the new version fails more on runs that were good",
    "undecided": "the new version may be better, but that depends on what stayed undecided",
    "incomplete": "the proof stopped before its end",
}
EVIDENCE = {
    "exact": "on the same recorded answers",
    "alone": "beyond chance",
    "together": "beyond chance together with the others",
    "undecided": "which may hide a regression",
}
_HEADINGS = ("", "Runs", "Old fails", "New fails", "Gain", "95% interval")
_Quote = Callable[[str], str]


def as_text(proof: Proof) -> str:
    """Lay a proof out in plain text. The caller must still escape control characters."""
    rows = [_HEADINGS, *_rows(proof)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
    parts = [f"{proof.verdict}: {MEANINGS[proof.verdict]}", "\n".join(table)]
    parts += ["\n  ".join([f"{title}:", *lines]) for title, lines in _lists(proof, _one_line)]
    return "\n\n".join([*parts, "\n".join(_notes(proof, _one_line))])


def as_markdown(proof: Proof) -> str:
    """Lay a proof out as a pull request's comment. Recorded text appears only as code."""
    rows = [_HEADINGS, ("---", *["---:"] * (len(_HEADINGS) - 1)), *_rows(proof)]
    meaning = MEANINGS[proof.verdict]
    parts = [f"### runreel prove: {proof.verdict}", f"{meaning[0].upper()}{meaning[1:]}."]
    parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    parts += ["\n- ".join([f"**{title}**\n", *lines]) for title, lines in _lists(proof, _code)]
    return "\n\n".join([*parts, " ".join(_notes(proof, _code))])


def _rows(proof: Proof) -> list[tuple[str, ...]]:
    return [("Cohort", *_cells(proof.cohort)), ("Good runs", *_cells(proof.good))]


def _cells(compared: Comparison) -> tuple[str, ...]:
    if compared.old_rate is None or compared.new_rate is None or compared.gain is None:
        return f"{compared.runs:,}", "-", "-", "-", "-"
    rates = f"{compared.old_rate:.1%}", f"{compared.new_rate:.1%}"
    interval = f"{compared.low * 100:+z.1f} to {compared.high * 100:+z.1f}"
    return f"{compared.runs:,}", *rates, f"{compared.gain * 100:+z.1f} points", interval


def _lists(proof: Proof, quote: _Quote) -> Iterator[tuple[str, Sequence[str]]]:
    for title, lines in (
        ("Good runs that do worse", [_regression(each, quote) for each in proof.regressions]),
        (
            "Undecided, and counted against the new version",
            [_gap(g, quote) for g in proof.undecided],
        ),
        ("Left out", [_gap(gap, quote) for gap in proof.left_out]),
    ):
        if lines:
            more = [f"and {len(lines) - _SHOWN:,} more"] if lines[_SHOWN:] else []
            yield title, [*lines[:_SHOWN], *more]


def _regression(found: Regression, quote: _Quote) -> str:
    failures = f"old failed {found.old_failed} of {found.times}, new {found.new_failed}"
    undecided = f", with {found.undecided} undecided" if found.undecided else ""
    return f"{quote(found.run_id)}: {failures}{undecided}, {EVIDENCE[found.evidence]}"


def _gap(gap: Gap, quote: _Quote) -> str:
    what = (
        f"{gap.count:,} of the {gap.version} version" if gap.version else _counted(gap.count, "run")
    )
    return f"{what}: {quote(gap.reason)}"


def warnings(proof: Proof) -> Iterator[str]:
    """Yield the sentences that limit what the verdict shows."""
    if proof.stopped:
        yield f"It stopped because {proof.stopped}. The same command with --resume goes on."
    if proof.cohort.runs < _FEWEST_RUNS:
        yield f"It takes at least {_FEWEST_RUNS} runs to rule out chance."
    if not proof.good.runs:
        yield "No good run was tried, so a regression could not show."
    yield from proof.caveats


def _notes(proof: Proof, quote: _Quote) -> Iterator[str]:
    yield from warnings(proof)
    cost = (
        f"an unknown amount, of which ${proof.charged_usd:.3g} counted against the cap"
        if proof.cost_usd is None
        else f"${proof.cost_usd:.3g}"
    )
    settled, forks = _counted(proof.settled, "run"), _counted(proof.forks, "fork")
    yield f"Exact replay settled {settled}. {forks} cost {cost}."
    if proof.borrowing_forks:
        yield f"{_counted(proof.borrowing_forks, 'fork')} borrowed an answer from another run."
    if proof.cut_off:
        yield f"{proof.cut_off:,} more were cut off by a rate limit, the cap or an interruption."
    yield f"The proof's id is {quote(proof.proof_id)}."


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line[:_LONGEST_REASON] + "…" * (len(line) > _LONGEST_REASON)


def _code(text: str) -> str:
    line = _one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if len(fence) > 1 else f"`{line}`"
