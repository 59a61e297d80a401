"""`runreel verify`: checks that recent runs reproduce."""

from typing import TYPE_CHECKING, Any

from runreel.cli.options import Commands, Options, add_where, command, count, open_warehouse
from runreel.cli.output import terminal
from runreel.cli.replaying.seal_options import add_seal_options
from runreel.cli.replaying.stopping import unwinding_on_sigterm
from runreel.errors import RunreelError

if TYPE_CHECKING:
    from runreel.replayer.cohorts.verifying import Sample, Verified

_SAMPLE, _SHOWN_CAUSES = 20, 10


def register(commands: Commands) -> None:
    """Adds the command and its options to the parser."""
    parser = command(commands, "verify", verify, json=True)
    add_where(parser)
    parser.add_argument(
        "--agent",
        action="append",
        default=[],
        metavar="MODULE:FUNCTION",
        help="the code that recorded the runs; once for each agent",
    )
    parser.add_argument(
        "--limit", type=count, metavar="N", help=f"runs of each agent (default: {_SAMPLE})"
    )
    add_seal_options(parser)


@unwinding_on_sigterm()
def verify(options: Options) -> int:
    """Replay recent runs through unchanged code, and say what keeps any from reproducing."""
    from runreel.replayer.cohorts import verifying
    from runreel.replayer.cohorts.engines import Engine
    from runreel.replayer.plans import TIMEOUT_SECONDS, Plan

    warehouse = open_warehouse()
    settings, engine = warehouse.settings, Engine(options.workers, isolate=options.isolate)
    samples = list(verifying.samples(warehouse, options.where, options.limit or _SAMPLE))
    if not samples:
        raise RunreelError("there is no finished run to verify; run your agent first")
    outcomes = []
    for sample in samples:
        own = settings.for_service(sample.service).agent
        others = [each for each in samples if options.agent or each.service == sample.service]
        agent = verifying.code_for(sample, options.agent or ([own] if own else []), others)
        if agent is None:
            if not sample.is_nested:
                hint = sample.function or "MODULE:FUNCTION"
                terminal.note(f"{_name(sample)}: not verified; name its code with --agent {hint}")
            continue
        plan = Plan(settings, agent, None, options.timeout or TIMEOUT_SECONDS)
        verified = verifying.verify(warehouse, sample, plan.allowing(options.allow), engine)
        outcomes.append(verified.reproduced == verified.runs)
        if options.json:
            terminal.json_line(_row(sample, agent, verified))
        else:
            _print(sample, verified)
        for caveat in verified.caveats:
            terminal.note(f"runreel: {caveat}")
    if not outcomes:
        raise RunreelError("no agent was verified: give --agent, or the setting `agent`")
    return int(not all(outcomes))


def _name(sample: "Sample") -> str:
    return terminal.cell(f"{sample.service}/{sample.agent}")


def _print(sample: "Sample", verified: "Verified") -> None:
    share = f"{verified.reproduced * 100 // verified.runs}%"
    terminal.say(
        f"{_name(sample)}: {verified.reproduced:,} of {verified.runs:,} runs reproduce ({share})"
    )
    for finding in verified.findings[:_SHOWN_CAUSES]:
        cause, site, remedy = map(terminal.cell, finding.obstacle)
        runs = f"{len(finding.run_ids):,} run{'s' * (len(finding.run_ids) != 1)}"
        doubt = "" if finding.blocks else ", which is live, and reproduces only for now"
        terminal.say(
            f"  {runs}: {cause}{doubt} (such as {terminal.cell(finding.run_ids[-1][-12:])})"
        )
        terminal.say(f"    {site}: {remedy}" if site else f"    {remedy}")
    if more := len(verified.findings[_SHOWN_CAUSES:]):
        terminal.say(f"  and {more} more causes; --json prints them all")


def _row(sample: "Sample", agent: str, verified: "Verified") -> dict[str, Any]:
    return {
        "service": sample.service,
        "agent": sample.agent,
        "code": agent,
        "runs": verified.runs,
        "reproduced": verified.reproduced,
        "share": verified.reproduced / verified.runs,
        "causes": [
            {**each.obstacle._asdict(), "blocks": each.blocks, "run_ids": each.run_ids}
            for each in verified.findings
        ],
    }
