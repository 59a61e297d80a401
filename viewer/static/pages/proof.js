// A proof: whether a new version fails less than the old one, and all that this rests on.

import { h, pill } from "../parts/dom.js";
import { count, dollars, dotted, gist, moment, percent, short } from "../parts/format.js";
import { address, panel } from "./site.js";

const TONES = new Map([["better", "good"], ["worse", "bad"], ["regressed", "bad"]]);
const MARKS = new Map([["good", ["✓", "good"]], ["failed", ["✕", "bad"]]]);
const REACHES = [0.05, 0.1, 0.25, 0.5, 1]; // of the axis, on each side of zero

export function proofLine(proof, shownId) {
  const rates = proof.old_rate != null && `fails ${percent(proof.old_rate)} → ${percent(proof.new_rate)}`;
  return h(
    "a.pass",
    { href: address("replays", { proof: proof.proof_id }), "aria-current": proof.proof_id === shownId && "true" },
    h("span.title", proofPill(proof), h("b", proof.agent ?? "The agent")),
    h("span.facts", dotted(rates, count(proof.runs, "run"), moment(proof.proved_at, 16))),
  );
}

export function proofPanels(proof) {
  const list = (name) => address("runs", { where: proof.wheres[name], forks: 1 });
  const measured = [proof.cohort, proof.good].filter((each) => each.gain != null);
  const furthest = Math.max(...measured.flatMap(({ low, high, gain }) => [-low, high, Math.abs(gain)]));
  const reach = REACHES.find((each) => each >= furthest) ?? 1;
  const versions = `${proof.agent ?? "The agent"} (new) against ${proof.baseline} (old)`;
  const checked = proof.checked_by && `checked by ${proof.checked_by}`;
  return [
    h(
      "section.panel.proof",
      h(
        "header",
        h("div.title", proofPill(proof), h("h2", `${proof.meaning[0].toUpperCase()}${proof.meaning.slice(1)}.`)),
        h("span.facts", dotted(versions, checked, `${moment(proof.proved_at)} UTC`)),
      ),
      comparison("Runs that were to get better", proof.cohort, list("cohort"), reach, proof.condition),
      proof.good.runs > 0 && comparison("Good runs, which must not get worse", proof.good, list("good"), reach),
      h("p.foot.spent", spent(proof, list("forks"))),
    ),
    proof.regressions.length > 0 && panel("Good runs that do worse", null, proof.regressions.map(regression)),
    caveats(proof, list("left_out")),
    tried(proof),
  ];
}

function proofPill({ verdict }) {
  return pill(verdict, TONES.get(verdict) ?? "warn");
}

function comparison(title, compared, href, reach, condition) {
  const rate = (name, share) =>
    h(
      "div.fails",
      h("span", name),
      h("span.track", h("i", { style: { width: `${100 * share}%` } })),
      h("b", percent(share)),
    );
  return h(
    "div.group.comparison",
    h("header", h("h3", title), h("a", { href }, count(compared.runs, "run"))),
    condition != null && h("code.facts", condition),
    compared.gain == null
      ? h("p.absent", "No run has a decided outcome from both versions.")
      : h(
          "div.measures",
          h("div.both-rates", rate("Old fails", compared.old_rate), rate("New fails", compared.new_rate)),
          interval(compared, reach),
        ),
  );
}

/** The gain and its interval on an axis with zero in the middle. Only one that is clear of zero has a colour. */
function interval({ gain, low, high }, reach) {
  const at = (value) => `${50 + (50 * Math.max(-reach, Math.min(value, reach))) / reach}%`;
  const range = `95% interval ${points(low)} to ${points(high)}`;
  const tone = low > 0 ? "good" : high < 0 ? "bad" : "plain";
  return h(
    "div.interval",
    { "data-tone": tone },
    h("p", h("b", `Gain ${points(gain)} points`), " ", h("span.facts", range)),
    h(
      "div.plot",
      { role: "img", "aria-label": `${range}, which ${tone === "plain" ? "includes" : "does not include"} zero` },
      h("i.zero"),
      h("i.range", { style: { left: at(low), right: `calc(100% - ${at(high)})` } }),
      h("i.gain", { style: { left: at(gain) } }),
    ),
    h("div.ends", h("span", `−${reach * 100} worse`), h("span", "0"), h("span", `better +${reach * 100}`)),
  );
}

function points(share) {
  const text = Math.abs(100 * share).toFixed(1);
  return text === "0.0" ? text : `${share < 0 ? "−" : "+"}${text}`;
}

function spent(proof, href) {
  const { forks, stored_forks: stored } = proof;
  const cost =
    proof.cost_usd == null
      ? `The cost is not known; ${dollars(proof.charged_usd)} counted against the cap. `
      : ["It cost ", h("b", dollars(proof.cost_usd)), ". "];
  const kept = stored < forks && stored > 0 && [", of which ", h("a", { href }, `${count(stored)} went live`)];
  const made = stored === forks && forks > 0 ? h("a", { href }, count(forks, "fork")) : count(forks, "fork");
  const settled = proof.settled > 0 && `, and on ${count(proof.settled, "run")} that exact replay settled`;
  return [cost, "It rests on ", made, kept, settled, "."];
}

function regression({ run_id: id, old_failed: old, new_failed: now, times, undecided, meaning }) {
  const unsure = undecided ? `, with ${undecided} undecided` : "";
  return h(
    "p.group.regression",
    h("a", { href: address("run", { id }) }, h("code", short(id))),
    h("span", `The old version failed ${old} of ${times} and the new ${now}${unsure}, ${meaning}.`),
  );
}

function caveats({ warnings, undecided, left_out: leftOut }, href) {
  const total = (gaps) => gaps.reduce((sum, gap) => sum + gap.count, 0);
  const line = ({ count: many, version, reason }) =>
    h("li.facts", `${count(many)}${version ? ` of the ${version} version` : ""}: ${reason}`);
  const unsure = `${count(total(undecided), "trial")} showed nothing, and counted against the new version`;
  const items = [
    ...warnings.map((each) => h("li", each)),
    undecided.length > 0 && h("li", unsure, h("ul", undecided.map(line))),
    leftOut.length > 0 &&
      h("li", "Left out: ", h("a", { href }, count(total(leftOut), "run")), h("ul", leftOut.map(line))),
  ].filter(Boolean);
  return items.length > 0 && panel("What limits it", null, h("ul.caveats", items));
}

function tried({ tried: runs, tried_count: all }) {
  const mark = (run, trial) => {
    const [sign, tone] = MARKS.get(trial.outcome) ?? ["?", "plain"];
    const kind = trial.round ? `Fork, round ${trial.round}` : "Exact replay";
    const title = `${kind}: ${trial.outcome}${trial.reason ? `, ${trial.reason}` : ""}`;
    const href = run.is_stored && trial.fork_run_id && address("compare", { a: run.run_id, b: trial.fork_run_id });
    return h(href ? "a.trial" : "span.trial", { href: href || null, title, "data-tone": tone }, sign);
  };
  const row = (run) => {
    const named = [h("span", gist(run.input) || "No input"), h("code", short(run.run_id))];
    const marks = (version) => run.trials.filter((each) => each.version === version).map((each) => mark(run, each));
    return h(
      "div.tried",
      h(
        "div.named",
        run.is_stored ? h("a", { href: address("run", { id: run.run_id }) }, named) : h("span", "No longer stored"),
        !run.in_cohort && pill("good run"),
      ),
      h("div.trials", marks("old")),
      h("div.trials", marks("new")),
    );
  };
  return panel(
    "Each run",
    h("span.facts", "✓ good, ✕ failed, ? undecided. A filled mark is a fork, and opens beside its run."),
    h("div.tried.facts", h("span", "Run"), h("span", "Old"), h("span", "New")),
    runs.map(row),
    all > runs.length && h("p.foot", `and ${count(all - runs.length, "more run")}, in the table proof_trials`),
  );
}
