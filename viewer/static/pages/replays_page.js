// The verdicts of each replay of a cohort, grouped by cause.

import { h } from "../parts/dom.js";
import { count, dollars, dotted, moment, short } from "../parts/format.js";
import { address, ask, command, empty, panel, verdictPill, verdictTone } from "./site.js";
import { diffBlock } from "../parts/text.js";

export async function replaysPage(query) {
  const found = await ask("replays", { id: query.id });
  const head = h("header.head", h("h1", "Replays"));
  if (!found.passes.length) {
    const advice = "A replay runs recorded runs through your code, with no model or tool call, and says whether a fix works. Its verdicts will show here.";
    const how = command("runreel replay --where failed --agent MODULE:FUNCTION");
    return { title: "Replays", element: h("div.page", head, empty("No replays yet", advice, how)) };
  }
  const { shown, groups } = found, wheres = new Map(found.wheres);
  const runsOf = (verdict) => address("runs", { where: wheres.get(verdict) });
  const tally = ([verdict, runs]) =>
    h("a", { href: runsOf(verdict) }, h("strong", count(runs)), verdictPill(verdict));
  const left = shown.group_count - groups.length;
  const inexact = dotted(shown.assumed > 0 && `${count(shown.assumed)} with assumed answers`, shown.rebuilt > 0 && `${count(shown.rebuilt)} rebuilt from imports`);
  const about = dotted(shown.code_version, `${moment(shown.replayed_at)} UTC`, inexact, shown.cost != null && `live calls cost ${dollars(shown.cost)}`);
  const element = h(
    "div.page",
    head,
    h(
      "div.split.replays",
      h(
        "div",
        panel(
          `${count(shown.runs, "run")} through ${shown.agent ?? "an agent"}`,
          h("span.facts", about),
          h("div.summary", h("code", shown.cohort), meter(shown, runsOf), h("div.tally", verdicts(shown).map(tally))),
        ),
        panel("By cause", h("span.facts", "those that need a look come first"), groups.map((each) => group(each, shown)), left > 0 && h("p.foot", `and ${count(left, "smaller group")}`)),
      ),
      panel("Latest replays", null, found.passes.map((each) => pass(each, shown))),
    ),
  );
  return { title: "Replays", element };
}

function verdicts(replay) {
  return Object.entries(replay.verdicts ?? {}).sort(([, a], [, b]) => b - a);
}

function meter(replay, href) {
  const share = ([verdict, runs]) =>
    h(href ? "a" : "span", { href: href?.(verdict), title: `${count(runs)} ${verdict}`, "data-tone": verdictTone(verdict), style: { "flex-grow": runs } });
  return h("div.meter", verdicts(replay).map(share));
}

function pass(replay, shown) {
  return h(
    "a.pass",
    { href: address("replays", { id: replay.replay_id }), "aria-current": replay.replay_id === shown.replay_id && "true" },
    h("b", replay.agent ?? "An agent"),
    h("span.facts", dotted(count(replay.runs, "run"), moment(replay.replayed_at, 16), replay.code_version)),
    meter(replay),
  );
}

function group({ verdict, cause, runs, sample, where }, shown) {
  const told = sample.divergence ?? (sample.reason !== cause ? sample.reason : null) ?? sample.error ?? sample.output;
  return h(
    "div.group",
    h("header", verdictPill(verdict), h("span.signature", cause), h("a", { href: address("runs", { where }) }, count(runs, "run"))),
    told != null && (sample.divergence ? diffBlock(told.split("\n")) : h("pre", told)),
    h("a.facts", { href: address("compare", { a: sample.run_id, replay: shown.replay_id }) }, `Compare ${short(sample.run_id)} with its replay →`),
  );
}
