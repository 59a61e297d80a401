// How much of each service replays, and what stands in the way.

import { h, later, pill } from "../parts/dom.js";
import { count } from "../parts/format.js";
import { address, ask, command, panel } from "./site.js";

const STATES = [
  ["whole", "with no known gap", "good", "Nothing is known to be missing from these recordings"],
  ["unwatched", "not watched", "fair", "Recorded with no watch, so a missing part would not show"],
  ["imported", "imported", "faint", "Traces and transcripts, whose answers a replay has to rebuild"],
  ["lacking", "with a gap", "warn", "These did or read something that the recording lacks"],
];

/** `filter` has the fleet page's `service` and `since`. */
export function coveragePanel({ service, since }) {
  const draw = ({ services, service_count: all }) => [
    services.map((each) => serviceRow(each, (where) => address("runs", { since, where }))),
    !services.length && h("p.foot", "No run has finished yet."),
    all > services.length && h("p.foot", `${count(all - services.length, "more service")}: choose one above.`),
    advice(services.filter((each) => !each.replayed.runs)),
  ];
  const note = h("span.facts", "by what the recordings lack, and by replays with unchanged code");
  return panel("How much replays", note, later(ask("coverage", { service, since }), draw));
}

function serviceRow({ service, states, replayed, obstacles, obstacle_count: all }, runs) {
  const present = STATES.filter(([state]) => states[state].runs);
  const part = ([state, , tone]) => h("i", { "data-tone": tone, style: { "flex-grow": states[state].runs } });
  const link = ([state, words, tone, title]) =>
    h(
      "a",
      { href: runs(states[state].where), title },
      h("i.dot", { "data-tone": tone }),
      `${count(states[state].runs)} ${words}`,
    );
  const obstacle = ({ what, remedy, where, runs: number }) =>
    h(
      "a.obstacle",
      { href: runs(where) },
      h("span.signature", what),
      h("strong", count(number, "run")),
      remedy && h("span.facts", remedy),
    );
  return h(
    "div.coverage",
    h("header", h("h3", service ?? "No service"), proven(replayed)),
    h("div.shares", present.map(part)),
    h("div.counts", present.map(link)),
    obstacles.map(obstacle),
    all > obstacles.length && h("p.facts", `And ${count(all - obstacles.length)} more, each in fewer runs.`),
  );
}

function proven({ runs, reproduced }) {
  if (!runs) return pill("Not verified", "faint");
  const words = `${count(reproduced)} of ${count(runs)} reproduced`;
  return pill(words, reproduced === runs ? "good" : "warn");
}

function advice(unverified) {
  if (!unverified.length) return null;
  const agent = unverified.every((each) => each.has_agent) ? "" : " --agent MODULE:FUNCTION";
  return h("div.foot.verify", "Only a replay shows that runs reproduce:", command(`runreel verify${agent}`));
}
