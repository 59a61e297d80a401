// The runs that meet a filter. The address holds the filter, so a cohort is a link.

import { toneOf } from "../run/conversation.js";
import { h, pill, problem } from "../parts/dom.js";
import { UNKNOWN, count, dollars, dotted, duration, gist, moment, outcome, percent, short } from "../parts/format.js";
import { address, ask, choicesOf, chooser, command, empty, go } from "./site.js";

const OUTCOMES = [["failed", "Failed"], ["good", "Good"], ["incomplete", "Incomplete"], ["unlabelled", "Not labelled"], ["fork", "Forks"]];
// These come from links, and have no field of their own.
const CHIPS = { cluster: "cluster", signature: "cause", since: "from", until: "before", conversation_id: "conversation", parent_run_id: "parent" };

export async function runsPage(query) {
  const { page, ...filter } = query;
  const found = await ask("runs", query).catch((error) => ({ error }));
  const form = filterForm(filter);
  const summary = found.count > 0 && dotted(count(found.count, "run"), `${count(found.failures)} failed (${percent(found.failures, found.count)})`);
  const body = found.error ? problem(found.error) : found.count ? results(found, filter) : nothing(filter);
  const element = h("div.page", h("header.head", h("h1", "Runs"), h("span.facts", summary)), form, body);
  const move = (by) => () => {
    const links = [...element.querySelectorAll("tbody a")];
    links[Math.max(links.indexOf(document.activeElement) + by, 0)]?.focus();
  };
  const keys = new Map([["j", move(1)], ["k", move(-1)], ["/", () => form.elements.q.focus()]]);
  return { title: "Runs", element, keys };
}

function filterForm(filter) {
  const kept = Object.keys(CHIPS).filter((name) => name in filter);
  const apply = (event) => {
    event.preventDefault();
    const given = [...new FormData(form)].filter(([, value]) => value !== "");
    go(address("runs", Object.fromEntries([...kept.map((name) => [name, filter[name]]), ...given])));
  };
  const chip = (name) =>
    h("a.chip", { href: address("runs", { ...filter, [name]: null }), title: "Remove this filter" }, h("small", CHIPS[name]), h("span", filter[name]), "×");
  const typed = { autocomplete: "off", spellcheck: "false" };
  const form = h(
    "form.filters",
    { onsubmit: apply, onchange: (event) => event.target.matches("select, [type=checkbox]") && apply(event) },
    h(
      "div",
      h("input.grow", { ...typed, name: "q", value: filter.q, placeholder: "Search inputs, outputs, errors and tags", "aria-label": "Search" }),
      h("label", h("input", { type: "checkbox", name: "steps", value: 1, checked: Boolean(filter.steps) }), "in steps too"),
      chooser("outcome", "Any outcome", filter.outcome, OUTCOMES),
      ["service", "version", "flag"].map((name) => chooser(name, `Any ${name}`, filter[name], choicesOf(name))),
    ),
    h(
      "div",
      h("label.sql.grow", "WHERE", h("input", { ...typed, name: "where", value: filter.where?.replace(/--.*\n|\n/g, " "), placeholder: "step_count > 20 AND tags['tenant'] = 'a'" })),
      h("button.primary", "Apply"),
    ),
    kept.length > 0 && h("div", kept.map(chip)),
  );
  return form;
}

function nothing(filter) {
  if (!Object.keys(filter).length) return empty("No runs yet", "Record an agent, or try an example fleet:", command("runreel demo --embedded"));
  return empty("No run meets this filter", h("a.button", { href: address("runs") }, "Clear the filter"));
}

function results(found, filter) {
  const cohort = new URLSearchParams(filter).toString() || null;
  const before = (found.page - 1) * found.page_size;
  const turn = (name, page, possible) =>
    h("a.button", { href: possible && address("runs", { ...filter, page: page > 1 && page }) }, name);
  const heads = ["", "Input", "Service", "Started (UTC)", "Took", "Steps", "Cost", "Run"];
  return [
    h("div.replay-it", h("span", "Replay these"), command(found.command)),
    h(
      "section.panel",
      h("table.runs", h("thead", h("tr", heads.map((name) => h("th", name)))), h("tbody", found.runs.map((run) => row(run, cohort)))),
    ),
    h(
      "nav.pager",
      h("span.facts", found.runs.length ? `${count(before + 1)}–${count(before + found.runs.length)} of ${count(found.count)}` : "Past the last run"),
      turn("← Newer", Math.min(found.page - 1, Math.ceil(found.count / found.page_size)), found.page > 1),
      turn("Older →", found.page + 1, before + found.page_size < found.count),
    ),
  ];
}

function row(run, cohort) {
  const flags = (run.flag_details ?? []).filter((flag) => !run.signature?.startsWith(`${flag.rule}:`));
  const label = run.labels?.success;
  const notes = [
    run.failed && run.signature && h("span.cause", run.signature),
    flags.map((flag) => pill(flag.rule, toneOf([flag]))),
    label != null && !(run.failed && run.signature?.startsWith("label:")) && pill(`success: ${label}`),
  ];
  const ms = run.started_at && run.ended_at ? new Date(run.ended_at) - new Date(run.started_at) : null;
  return h(
    "tr",
    h("td", pill(...outcome(run))),
    h("td", h("a", { href: address("run", { id: run.run_id, in: cohort }) }, gist(run.input) || h("i", run.agent ?? "No input")), h("div.notes", notes)),
    h("td", run.service ?? UNKNOWN, h("span.facts", run.version)),
    h("td", moment(run.started_at)),
    h("td", duration(ms) ?? UNKNOWN),
    h("td", count(run.step_count)),
    h("td", dollars(run.cost_usd)),
    h("td", h("code", short(run.run_id))),
  );
}
