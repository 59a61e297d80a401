// The verdicts of each replay of a cohort, grouped by cause, and each proof.

import { h } from "../parts/dom.js";
import { count, dollars, dotted, moment, short } from "../parts/format.js";
import { proofLine, proofPanels } from "./proof.js";
import { address, ask, command, empty, panel } from "./site.js";
import { diffBlock } from "../parts/text.js";
import { replayPill, replayWords } from "./verdicts.js";

export async function replaysPage(query) {
  const found = await ask("replays", { id: query.id });
  const head = h("header.head", h("h1", "Replays"));
  const proofId = query.proof ?? (found.passes.length ? null : found.proofs[0]?.proof_id);
  if (proofId == null && !found.passes.length) {
    const advice =
      "A replay runs recorded runs through your code, with no model or tool call, and says whether a fix works. " +
      "Its verdicts will show here, and so will those of runreel prove.";
    return { title: "Replays", element: h("div.page", head, empty("No replays yet", advice, command(found.command))) };
  }
  const proof = proofId != null && (await ask("proof", { id: proofId }));
  const lists = h(
    "div",
    found.proofs.length > 0 && panel("Latest proofs", null, found.proofs.map((each) => proofLine(each, proofId))),
    found.passes.length > 0 &&
      panel("Latest replays", null, found.passes.map((each) => pass(each, !proof && found.shown))),
  );
  const shown = h("div", proof ? proofPanels(proof) : passPanels(found));
  return { title: proof ? "Proof" : "Replays", element: h("div.page", head, h("div.split.replays", shown, lists)) };
}

function passPanels({ shown, groups }) {
  const tally = (each) => h("a", { href: listOf(each) }, h("strong", count(each.runs)), replayPill(each));
  const left = shown.group_count - groups.length;
  const about = dotted(
    shown.code_version,
    `${moment(shown.replayed_at)} UTC`,
    shown.assumed > 0 && `${count(shown.assumed)} with assumed answers`,
    shown.rebuilt > 0 && `${count(shown.rebuilt)} rebuilt from imports`,
    shown.cost != null && `live calls cost ${dollars(shown.cost)}`,
  );
  const chance =
    `${count(shown.resampled, "fork")} asked the model again, and so may have ended well or badly by chance. ` +
    "The command runreel prove shows whether a change made the difference.";
  return [
    panel(
      `${tries(shown)} through ${shown.agent ?? "an agent"}`,
      h("span.facts", about),
      h("div.summary", h("code", shown.cohort), meter(shown, listOf), h("div.tally", shown.outcomes.map(tally))),
      shown.resampled > 0 && h("p.foot", chance),
    ),
    panel(
      "By cause",
      h("span.facts", "those that need a look come first"),
      groups.map((each) => group(each, shown)),
      left > 0 && h("p.foot", `and ${count(left, "more group")}`),
    ),
  ];
}

/** A fork is counted, and so listed, in place of the run that it came from. */
function listOf({ where }) {
  return address("runs", { where, forks: 1 });
}

function tries({ runs, forks, recorded }) {
  if (!forks) return count(runs, "run");
  const plain = runs > forks ? ` and ${count(runs - forks, "replay")}` : "";
  return `${count(forks, "fork")}${plain} of ${count(recorded, "run")}`;
}

function meter(replay, href) {
  const share = (each) => {
    const [words, tone] = replayWords(each);
    const marks = { title: `${count(each.runs)} ${words}`, "data-tone": tone, style: { "flex-grow": each.runs } };
    return h(href ? "a" : "span", { href: href?.(each), ...marks });
  };
  return h("div.meter", replay.outcomes.map(share));
}

function pass(replay, shown) {
  return h(
    "a.pass",
    {
      href: address("replays", { id: replay.replay_id }),
      "aria-current": replay.replay_id === shown.replay_id && "true",
    },
    h("b", replay.agent ?? "An agent"),
    h("span.facts", dotted(tries(replay), moment(replay.replayed_at, 16), replay.code_version)),
    meter(replay),
  );
}

function group(found, shown) {
  const { cause, sample } = found;
  const told = sample.divergence ?? (sample.reason !== cause ? sample.reason : null) ?? sample.error ?? sample.output;
  const compared = address("compare", { a: sample.run_id, replay: shown.replay_id, b: sample.fork_run_id });
  const other = sample.fork_run_id ? "one of its forks" : "its replay";
  return h(
    "div.group",
    h("header", replayPill(found), h("span.signature", cause), h("a", { href: listOf(found) }, tries(found))),
    told != null && (sample.divergence ? diffBlock(told.split("\n")) : h("pre", told)),
    h("a.facts", { href: compared }, `Compare ${short(sample.run_id)} with ${other} →`),
  );
}
